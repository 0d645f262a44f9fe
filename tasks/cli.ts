import { Command } from "commander";
import { existsSync } from "node:fs";
import { writeTextAtomically } from "../lib/base/atomic.ts";
import { readJson } from "../lib/base/files.ts";
import * as options from "../lib/base/options.ts";
import { userPath } from "../lib/base/paths.ts";
import { thisHost } from "../lib/host/identity.ts";
import { flagParser } from "./flags.ts";

/** The exit code for a budget that nothing meets. */
export const LIMIT_MISSED = 3;

/** A command with what every one of them has: `--json`, and an example in its help. */
export function command(name: string, description: string, example: string): Command {
  return new Command(name)
    .description(description)
    .option("--json", "print one JSON document on stdout, and nothing else")
    .addHelpText("after", `\nExample:\n  lathe ${example}`);
}

/** Prints a result as JSON or, through `asText`, for people. */
export function print<T>(
  flags: { json?: boolean },
  result: T,
  asText: (result: T) => string,
): void {
  console.log(flags.json ? JSON.stringify(result, null, 2) : asText(result));
}

/** A benchmark's command. Its action gives the result to `publish`. */
export function benchCommand(name: string, description: string, example: string): Command {
  return command(name, description, example).option(
    "--out <file>",
    "also write the result there as JSON",
  );
}

export async function publish<T>(
  flags: { json?: boolean; out?: string },
  result: T,
  asText: (result: T) => string,
): Promise<void> {
  print(flags, await saveResult(flags, result), asText);
}

/** Adds the format and this host to a benchmark's result, unless it names its own. */
export async function saveResult<T>(flags: { out?: string }, result: T): Promise<T> {
  const whole = { format: 1, hardware: thisHost(), ...result };
  if (flags.out) {
    await writeTextAtomically(userPath(flags.out), JSON.stringify(whole, null, 2) + "\n");
  }
  return whole;
}

/** What the `--out` file holds already, if only one part of a benchmark is to run again. */
export async function keptParts({ only, out }: { only?: string; out?: string }): Promise<object> {
  return only && out && existsSync(userPath(out)) ? await readJson(userPath(out)) as object : {};
}

/** Adds the rows that the `--out` file has for other inputs, so a long benchmark can run in parts. */
export async function withKeptRows<Row>(
  { out }: { out?: string },
  list: string,
  key: keyof Row,
  rows: Row[],
): Promise<Row[]> {
  const kept = await keptParts({ only: list, out }) as { hardware?: { key: string } };
  const earlier = kept.hardware?.key === thisHost().key ? Reflect.get(kept, list) as Row[] : [];
  return [...new Map([...earlier, ...rows].map((row) => [row[key], row])).values()];
}

/** Aligned columns: the first `leftColumns` to the left, the others to the right. */
export function table(rows: readonly (readonly string[])[], leftColumns = 1): string {
  const widths = rows[0].map((_, column) => Math.max(...rows.map((row) => row[column].length)));
  const pad = (cell: string, column: number) =>
    column < leftColumns ? cell.padEnd(widths[column]) : cell.padStart(widths[column]);
  return rows.map((row) => row.map(pad).join("  ").trimEnd()).join("\n");
}

/** As `table`, with the keys as headings. A record that lacks a key has a blank there. */
export function recordTable(records: Record<string, unknown>[], leftColumns?: number): string {
  const headings = [...new Set(records.flatMap(Object.keys))];
  const rows = records.map((record) => headings.map((key) => String(record[key] ?? "")));
  return table([headings, ...rows], leftColumns);
}

/** For a flag of a command that has no schema, such as a benchmark. */
export function wholeNumber(min?: number, max?: number): (text: string) => number {
  return flagParser(options.wholeNumber(min, max));
}
