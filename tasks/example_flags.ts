import { type Command, Option, type OptionValues } from "commander";
import { readText } from "../lib/base/files.ts";
import { userPath } from "../lib/base/paths.ts";
import type { ExampleOptions } from "../lib/model/examples.ts";

/** How to read a file of prompts. */
export function addExampleFlags(command: Command): Command {
  return command
    .option("--system <text>", "the system prompt of rows that have none")
    .addOption(new Option("--system-file <file>", "the same, from a file").conflicts("system"))
    .option("--input-column <name>", "the columns or keys that make up the user's message");
}

/** The same, for a command that also judges the answers. */
export function addTaskFlags(command: Command): Command {
  return addExampleFlags(command)
    .option(
      "--answer-columns <list>",
      "in a CSV file (default: expected or label, else all others)",
      (text) => text.split(","),
    )
    .option("--schema <file>", "a JSON Schema that the answers must keep to");
}

export async function exampleOptionsFrom(flags: OptionValues): Promise<ExampleOptions> {
  const { system, systemFile, inputColumn, answerColumns } = flags;
  return {
    system: systemFile === undefined ? system : (await readText(userPath(systemFile))).trim(),
    inputColumn,
    answerColumns,
  };
}
