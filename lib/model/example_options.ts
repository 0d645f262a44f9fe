// The options that say how to read a file of examples. Several jobs share them.
import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { parseExactJson } from "../base/exact_json.ts";
import { readJson, readText } from "../base/files.ts";
import { NAME, option } from "../base/options.ts";
import { userPath } from "../base/paths.ts";
import type { ExampleOptions } from "./examples.ts";

export const EXAMPLE_OPTIONS = {
  system: option(z.string("It must be text"), "<text>", "the system prompt of rows that have none"),
  system_file: option(NAME, "<file>", "the same, from a file"),
  input_column: option(NAME, "<list>", "the columns or keys that make up the user's message"),
  answer_columns: option(z.array(NAME).min(1), "<list>", "those that hold the right answer", {
    separator: ",",
  }),
};

/** For a job that also has a model answer them. */
export const TASK_OPTIONS = {
  ...EXAMPLE_OPTIONS,
  schema: option(NAME, "<file>", "a JSON Schema that the answers must keep to"),
};

export async function exampleOptionsOf(
  options: z.output<z.ZodObject<typeof EXAMPLE_OPTIONS>>,
): Promise<ExampleOptions> {
  const { system, system_file: file } = options;
  if (system !== undefined && file) {
    throw new InputError("Give --system or --system-file, not both");
  }
  return {
    system: file ? (await readText(userPath(file))).trim() : system,
    inputColumn: options.input_column,
    answerColumns: options.answer_columns,
  };
}

/** The JSON Schema in a file, with its numbers and the order of its keys as they are written. */
export async function readSchema(path?: string): Promise<unknown> {
  return path && await readJson(userPath(path), undefined, parseExactJson);
}
