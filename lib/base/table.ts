import { parse } from "csv-parse/sync";
import { InputError, messageOf } from "./errors.ts";
import { readText } from "./files.ts";

export const MAX_TABLE_BYTES = 2 * 2 ** 20;
const MAX_TITLE_LINES = 20;
const DELIMITERS = [",", ";", "\t", "|"];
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

/** Reads a CSV file as spreadsheets save it. Columns that are not asked for are ignored. */
export async function readTable<const Columns extends Record<string, Column>>(
  path: string,
  columns: Columns,
): Promise<TableRow<Columns>[]> {
  return parseTable(await readText(path, MAX_TABLE_BYTES), columns, path);
}

/** @param source Names the text in errors. */
export function parseTable<const Columns extends Record<string, Column>>(
  text: string,
  columns: Columns,
  source: string,
): TableRow<Columns>[] {
  const lines = text.split("\n");
  const { headerLine, delimiter, header } = findHeader(lines, columns, source);
  const keys = header.map((heading) => keyOf(heading, columns));
  const twice = keys.find((key, index) => key && keys.indexOf(key) !== index);
  if (twice) throw new InputError(`${source} has two columns for ${twice}: remove one`);
  let records;
  try {
    // Empty lines take the place of the title, so that line numbers stay those of the file.
    records = split(lines.fill("", 0, headerLine + 1).join("\n"), delimiter);
  } catch (error) {
    throw new InputError(`Cannot read ${source} as CSV: ${messageOf(error)}`);
  }
  records = records.filter(({ cells }) => cells.join() !== header.join());
  const numeric = keys.flatMap((key, index) => key && columns[key].type === "number" ? index : []);
  const marks = new Set(records.flatMap(({ cells }) => numeric.map((i) => decimalMark(cells[i]))));
  const shown = [".", ","].filter((mark) => marks.has(mark));
  const mark = shown.length === 1 ? shown[0] : undefined;
  const width = header.findLastIndex(Boolean) + 1;
  return records.map(({ cells, line }) => {
    const place = `${source} line ${line}`;
    if (
      cells.slice(header.length).some(Boolean) || (delimiter === "," && /^\d+$/.test(cells[width]))
    ) {
      throw new InputError(
        `${place} has more cells than the header: put quotes round a value that holds "${delimiter}"`,
      );
    }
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

function findHeader(lines: string[], columns: Record<string, Column>, source: string) {
  const required = Object.keys(columns).filter((key) => columns[key].required);
  let missing = required;
  for (const [headerLine, line] of lines.slice(0, MAX_TITLE_LINES).entries()) {
    for (const delimiter of DELIMITERS) {
      let header: string[];
      try {
        header = split(line, delimiter)[0]?.cells ?? [];
      } catch {
        continue; // A title, or a header split at the wrong character, may leave a quote open.
      }
      const keys = header.map((heading) => keyOf(heading, columns));
      const absent = required.filter((key) => !keys.includes(key));
      if (!absent.length && keys.filter(Boolean).length > 1) {
        return { headerLine, delimiter, header };
      }
      if (absent.length && absent.length < missing.length) missing = absent;
    }
  }
  throw new InputError(
    `${source} has no header with ${missing.join(" and ")}; its columns can be ` +
      Object.keys(columns).join(", "),
  );
}

function split(text: string, delimiter: string): { cells: string[]; line: number }[] {
  const records = parse(text, {
    delimiter,
    info: true,
    trim: true,
    comment: "#",
    comment_no_infix: true,
    relax_quotes: true,
    relax_column_count: true,
    skip_empty_lines: true,
  }) as unknown as { record: string[]; info: { lines: number } }[];
  return records
    .map(({ record, info }) => ({ cells: record.map((cell) => cell.trim()), line: info.lines }))
    .filter(({ cells }) => cells.some(Boolean));
}

function keyOf(heading: string, columns: Record<string, Column>): string | undefined {
  const plain = (name: string) => name.toLowerCase().replace(/[^\p{L}\p{N}€£¥]/gu, "");
  return Object.keys(columns).find((key) =>
    [key, ...columns[key].aliases ?? []].some((name) => plain(name) === plain(heading))
  );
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
