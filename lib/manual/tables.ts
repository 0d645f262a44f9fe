// Makes the manual's tables of flags and keys from the definitions that the product runs on.
import type { Command } from "commander";
import { execFileSync } from "node:child_process";
import type { z } from "zod";
import { shippedPath } from "../base/paths.ts";

export interface Definitions {
  command(name: string): Promise<Command>;
  schema(file: string, name: string): Promise<z.ZodObject>;
  source(file: string): string;
}

/**
 * A table stands between `<!-- end -->` and one of `<!-- flags: COMMAND… -->`,
 * `<!-- keys: FILE SCHEMA -->` and `<!-- result: FILE#DECLARATION… -->`.
 */
const TABLE = /^(<!-- (flags|keys|result): (.+) -->)\n[^]*?^<!-- end -->/gm;

/** The page with each of its tables made afresh. A flag gets a row only where it first comes. */
export async function withFreshTables(page: string, definitions: Definitions): Promise<string> {
  const explainedBy = new Map<string, string>();
  const tables: string[] = [];
  for (const [, , kind, list] of page.matchAll(TABLE)) {
    const names = list.split(" ");
    tables.push(
      kind === "keys"
        ? keyTable(await definitions.schema(names[0], names[1]))
        : kind === "result"
        ? resultTable(names, definitions)
        : flagTable(await Promise.all(names.map(definitions.command)), explainedBy),
    );
  }
  if (!tables.length) return page;
  return formatted(
    page.replace(TABLE, (_, mark) => `${mark}\n\n${tables.shift()}\n\n<!-- end -->`),
  );
}

function flagTable(commands: Command[], explainedBy: Map<string, string>): string {
  const rows: string[][] = [];
  const remarks: string[] = [];
  for (const command of commands.flatMap((own) => [own, ...own.commands])) {
    const name = command.name();
    const prefix = commands.length === 1 && command === commands[0] ? "" : `${name} `;
    const repeats: { flag: string; owner: string }[] = [];
    for (const option of command.options.filter(({ long }) => long !== "--json")) {
      const help = command.createHelp().optionDescription(option);
      const owner = explainedBy.get(option.flags + help);
      if (owner) repeats.push({ flag: code(option.long!), owner });
      else rows.push([code(prefix + option.flags), prose(help)]);
      explainedBy.set(option.flags + help, owner ?? name);
    }
    const groups = [...Map.groupBy(repeats, ({ owner }) => owner)].map(([owner, flags]) =>
      `${flags.map(({ flag }) => flag).join(", ")}, as ${code(owner)} does`
    );
    if (groups.length) remarks.push(`${code(name)} also takes ${groups.join("; and ")}.`);
  }
  return `${table("Flag", rows)}\n\n${remarks.join(" ")}`.trim();
}

function keyTable({ shape }: z.ZodObject): string {
  const rows = Object.entries(shape).map(([key, { description }]) => {
    if (!description) throw new Error(`The manual lists ${key}, so its schema must describe it`);
    return [code(key), prose(description)];
  });
  return table("Field", rows);
}

/** A key is listed if it has a doc comment, which is then what a reader of the code sees too. */
function resultTable(declarations: string[], { source }: Definitions): string {
  const rows = new Map<string, string>();
  for (const [file, name] of declarations.map((each) => each.split("#"))) {
    const text = new RegExp(`^export \\w+ ${name}\\b[^]*?^};?$`, "m").exec(source(file))?.[0] ?? "";
    const keys = [...text.matchAll(/\/\*\*([^]*?)\*\/\s+(\w+)\??:/g)];
    if (!keys.length) {
      throw new Error(`The manual lists ${name} of ${file}, which describes no key`);
    }
    for (const [, comment, key] of keys) {
      rows.getOrInsert(key, comment.replace(/\s*\n\s*\*?\s*/g, " ").trim().replace(/\.$/, ""));
    }
  }
  return table("JSON key", [...rows].map(([key, meaning]) => [code(key), meaning]));
}

function table(heading: string, rows: string[][]): string {
  return [[heading, "Meaning"], ["-", "-"], ...rows]
    .map((row) => `| ${row.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`).join("\n");
}

function code(text: string): string {
  return `\`${text}\``;
}

function prose(help: string): string {
  return help.replace(/--[a-z][a-z\d-]*/g, code).replace(/"([\w.]+)"/g, (_, word) => code(word));
}

/** As `deno fmt` would leave it, so that the formatter and this file never undo each other. */
function formatted(input: string): string {
  const args = ["fmt", `--config=${shippedPath("deno.json")}`, "--ext=md", "-"];
  return execFileSync(Deno.execPath(), args, { input, encoding: "utf8" });
}
