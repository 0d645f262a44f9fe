// Reads a table of named columns, with numbers as any locale writes them.
import { parseCsv } from "./csv.ts";
import { InputError } from "./errors.ts";
import { readText } from "./files.ts";
import { likeliestName } from "./options.ts";
import { warnOnce } from "./progress.ts";

export const MAX_TABLE_BYTES = 2 * 2 ** 20;
const MAX_TABLE_ROWS = 5000;
const NO_VALUE = /^(|[-–—]|#?n\/?a|null|none|nan)$/i;

export interface Column {
  type: "text" | "number";
  required?: true;
  /** Other headings for it. Letter case, spaces and punctuation never matter. */
  aliases?: readonly string[];
}

type Value<C extends Column> =
  | (C["type"] extends "number" ? number : string)
  | (C["required"] extends true ? never : undefined);

/** `place` is the file and line, for messages. */
export type TableRow<Columns extends Record<string, Column>> =
  & { [Key in keyof Columns]: Value<Columns[Key]> }
  & { place: string };

export async function readTable<const Columns extends Record<string, Column>>(
  path: string,
  columns: Columns,
): Promise<TableRow<Columns>[]> {
  return parseTable(await readText(path, MAX_TABLE_BYTES), columns, path);
}

/**
 * A column that is not asked for is named: in an error if it looks like a slip for a figure that is
 * missing, and else through `onUnknown`. `source` names the text.
 */
export function parseTable<const Columns extends Record<string, Column>>(
  text: string,
  columns: Columns,
  source: string,
  onUnknown: (message: string) => void = warnOnce,
): TableRow<Columns>[] {
  const names = Object.keys(columns);
  const spellings = (key: string) => [key, ...columns[key].aliases ?? []];
  const plain = (name: string) => name.toLowerCase().replace(/[^\p{L}\p{N}€£¥]/gu, "");
  const keyOf = (heading: string) =>
    names.find((key) => spellings(key).some((name) => plain(name) === plain(heading)));
  const { header: { cells: header }, rows, delimiter } = parseCsv(
    text.replace(/^#(?![,;\t|]).*/gm, ""),
    source,
    { isHeading: (cell) => !!keyOf(cell), maxRows: MAX_TABLE_ROWS },
  );
  const keys = header.map(keyOf);
  const twice = keys.find((key, index) => key && keys.indexOf(key) !== index);
  if (twice) throw new InputError(`${source} has two columns for ${twice}: remove one`);
  const absent = names.filter((key) => !keys.includes(key));
  const wanted = absent.filter((key) => columns[key].required || columns[key].type === "number")
    .flatMap(spellings);
  const unknown = header.filter((heading, index) => heading && !keys[index]);
  for (const heading of unknown) {
    // fp32 is no slip for fp8.
    const digits = (name: string) => name.replace(/\D/g, "");
    const meant = likeliestName(heading, wanted.filter((name) => digits(name) === digits(heading)));
    if (!meant) continue;
    throw new InputError(
      `${source} has the unknown column "${heading}": rename it to ${meant}, or remove it`,
    );
  }
  const choices = `its columns can be ${names.join(", ")}`;
  const missing = absent.filter((key) => columns[key].required);
  if (missing.length) {
    throw new InputError(`${source} has no header with ${missing.join(" and ")}; ${choices}`);
  }
  if (unknown.length) onUnknown(`Not read from ${source}: "${unknown.join('", "')}"; ${choices}`);
  const numeric = keys.flatMap((key, index) => key && columns[key].type === "number" ? index : []);
  const marks = new Set(rows.flatMap(({ cells }) => numeric.map((i) => decimalMark(cells[i]))));
  const shown = [".", ","].filter((mark) => marks.has(mark));
  const mark = shown.length === 1 ? shown[0] : undefined;
  return rows.map(({ cells, line }) => {
    const place = `${source} line ${line}`;
    const row: Record<string, unknown> = { place };
    for (const [key, { type, required }] of Object.entries(columns)) {
      const cell = cells[keys.indexOf(key)] ?? "";
      if (NO_VALUE.test(cell)) {
        if (required) throw new InputError(`${place} has no ${key}`);
      } else if (type === "text") row[key] = cell;
      else row[key] = parseNumber(cell, mark, delimiter, `${place}: ${key} "${cell.slice(0, 40)}"`);
    }
    return row as TableRow<Columns>;
  });
}

/** Without a dollar sign, and without spaces or apostrophes between thousands. */
function bareNumber(cell: string): string {
  return cell.replace(/^(US\$|\$|USD)\s*|\s*(\$|USD)$/gi, "").replace(
    /(?<=\d)[\s'’](?=\d{3}\b)/g,
    "",
  );
}

const SPELLINGS: Record<string, RegExp> = {
  ".": /^[+-]?(\d+|[1-9]\d{0,2}(,\d{3})+|(?=\.\d))(\.\d*)?(e[+-]?\d+)?$/i,
  ",": /^[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+|(?=,\d))(,\d*)?(e[+-]?\d+)?$/i,
};

function possibleMarks(cell: string): string[] {
  return [".", ","].filter((mark) => SPELLINGS[mark].test(bareNumber(cell)));
}

/** The decimal mark, if this cell can be read in only one way. */
function decimalMark(cell = ""): string | undefined {
  const marks = possibleMarks(cell);
  return marks.length === 1 ? marks[0] : undefined;
}

/** `1,234` and `1.234` are read as the file's other numbers are, or not at all. */
function parseNumber(
  cell: string,
  fileMark: string | undefined,
  delimiter: string,
  what: string,
): number {
  const readAs = (mark: string) =>
    Number(bareNumber(cell).replaceAll(mark === "." ? "," : ".", "").replace(",", "."));
  const values = possibleMarks(cell).map(readAs);
  if (!values.length || !values.every(Number.isFinite)) {
    throw new InputError(`${what} is not a number: write it like 2.49, with no unit`);
  }
  if (new Set(values).size === 1) return values[0];
  if (fileMark) return readAs(fileMark);
  if (delimiter === "," && !cell.includes(",")) return readAs(".");
  const [small, large] = values.sort((a, b) => a - b);
  throw new InputError(`${what} is ambiguous: write ${small.toFixed(4)} or ${large}`);
}
