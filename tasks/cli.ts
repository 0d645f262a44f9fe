import { Command, InvalidArgumentError } from "commander";
import { writeTextAtomically } from "../lib/base/atomic.ts";
import { messageOf } from "../lib/base/errors.ts";
import { userPath } from "../lib/base/paths.ts";
import { parseBytes, parseShare } from "../lib/base/units.ts";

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
  if (flags.out) {
    await writeTextAtomically(userPath(flags.out), JSON.stringify(result, null, 2) + "\n");
  }
  print(flags, result, asText);
}

/** Aligned columns: the first `leftColumns` to the left, the others to the right. */
export function table(rows: readonly (readonly string[])[], leftColumns = 1): string {
  const widths = rows[0].map((_, column) => Math.max(...rows.map((row) => row[column].length)));
  const pad = (cell: string, column: number) =>
    column < leftColumns ? cell.padEnd(widths[column]) : cell.padStart(widths[column]);
  return rows.map((row) => row.map(pad).join("  ").trimEnd()).join("\n");
}

/** Makes a library parser fit for a flag, so that its error names the flag. */
export function flagParser<T>(parse: (text: string) => T): (text: string) => T {
  return (text) => {
    try {
      return parse(text);
    } catch (error) {
      throw new InvalidArgumentError(messageOf(error));
    }
  };
}

export function wholeNumber(min = 1, max = 2 ** 31): (text: string) => number {
  return (text) => {
    if (/^\s*\d+\s*$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    const range = max === 2 ** 31 ? `of at least ${min}` : `from ${min} to ${max}`;
    throw new InvalidArgumentError(`It must be a whole number ${range}`);
  };
}

export function positiveNumber(text: string): number {
  if (Number(text) > 0 && Number(text) < Infinity) return Number(text);
  throw new InvalidArgumentError("It must be a number above 0, like 7.5");
}

export const bytes = flagParser(parseBytes);
export const share = flagParser(parseShare);
