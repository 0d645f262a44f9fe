// Finds the header and the rows of a CSV file as people save it. csv-parse splits the cells.
import { CsvError, parse } from "csv-parse/sync";
import { InputError } from "./errors.ts";

const DELIMITERS = [",", ";", "\t", "|"];
const MAX_TITLE_LINES = 20;
const MAX_HEADER_CHARACTERS = 2 ** 15;
const LENIENT = { ltrim: true, relax_quotes: true, relax_column_count: true };

export interface CsvRow {
  /** Where it starts in its file. */
  line: number;
  cells: string[];
}

export interface CsvOptions {
  /** The header is the line with the most of these. What stands above it is a title. */
  isHeading(cell: string): boolean;
  maxRows: number;
}

/** Cells are trimmed. Empty rows, repeats of the header and a closing code fence are left out. */
export function parseCsv(
  text: string,
  source: string,
  { isHeading, maxRows }: CsvOptions,
): { header: CsvRow; rows: CsvRow[]; delimiter: string } {
  const breaks = text.matchAll(/"[^"]*"|\n(?=[^\n])/g).filter(([mark]) => mark === "\n");
  refuseMoreRows(breaks, maxRows, source);
  const top = text.split("\n", MAX_TITLE_LINES);
  const { index, delimiter } = findHeader(top, isHeading);
  const body = text.slice(top.slice(0, index).join("\n").length + Math.min(index, 1));
  const rows: CsvRow[] = [];
  let [line, header, headings] = [index + 1, undefined as CsvRow | undefined, ""];
  const badQuote = () =>
    new InputError(
      `${source} line ${line} opens a quote that its row does not close: write a cell's own ` +
        `quotes twice, inside a pair of quotes. If the cell does span lines, use JSON Lines`,
    );
  const take = ({ record, raw }: { record: string[]; raw: string }) => {
    const lines = raw.replace(/\n$/, "").split("\n");
    if (lines.length > 1 && swallowsRows(lines, delimiter, top[index])) throw badQuote();
    // csv-parse leaves its quotes on a cell that has spaces after them.
    const cells = record.map((cell) => cell.replace(/^"(.*)" +$/s, "$1").trim());
    const width = cells.findLastIndex(Boolean) + 1;
    const whole = cells.slice(0, width).join("\n").toLowerCase();
    if (width && !header) [header, headings] = [{ line, cells: cells.slice(0, width) }, whole];
    else if (header && width > header.cells.length) {
      throw new InputError(
        `${source} line ${line} has more cells than the header: put quotes round a value that ` +
          `holds "${delimiter}"`,
      );
    } else if (width && whole !== headings && whole !== "```") rows.push({ line, cells });
    // A lone quote, as in 15", hides rows from the first count.
    if (rows.length > maxRows) throw tooManyRows(maxRows, source);
    line += lines.length;
    return null;
  };
  try {
    parse(body, { ...LENIENT, delimiter, raw: true, on_record: take as never });
  } catch (error) {
    throw error instanceof CsvError ? badQuote() : error;
  }
  return { header: header ?? { line, cells: [] }, rows, delimiter };
}

/** Counts before anything is parsed, so that too long a file costs little. */
export function refuseMoreRows(rows: IteratorObject<unknown>, limit: number, source: string): void {
  if (!rows.drop(limit).next().done) throw tooManyRows(limit, source);
}

function tooManyRows(limit: number, source: string): InputError {
  return new InputError(`${source} has more than ${limit.toLocaleString("en")} rows: give fewer`);
}

function findHeader(lines: string[], isHeading: CsvOptions["isHeading"]) {
  const first = Math.max(0, lines.findIndex((line) => line.trim()));
  const candidates = DELIMITERS.flatMap((delimiter) => {
    const filled = lines.map((line) => cellsOf(line, delimiter).filter((cell) => cell.trim()));
    return filled.flatMap((cells, index) => {
      const known = cells.filter((cell) => isHeading(cell.trim())).length;
      // One heading alone may be a word in the data, unless the lines above are no rows.
      const above = filled.slice(0, index);
      const isUnderTitle = known > 1 || known && above.every(({ length }) => length < cells.length);
      return index === first || isUnderTitle
        ? { index, delimiter, known, width: cells.length }
        : [];
    });
  });
  const [best] = candidates.sort((a, b) =>
    b.known - a.known || (a.known ? a.index - b.index : 0) || b.width - a.width
  );
  return best;
}

function cellsOf(line: string, delimiter: string): string[] {
  return parse(line.slice(0, MAX_HEADER_CHARACTERS), {
    ...LENIENT,
    delimiter,
    skip_records_with_error: true,
  })[0] ?? [];
}

/**
 * Whether a record of several lines came of a stray quote. Two of them make valid CSV, so the sign
 * is that each line is a whole row, parted as the header is and not as prose or a number is.
 */
function swallowsRows(lines: string[], delimiter: string, headerLine: string): boolean {
  const raw = lines.join("\n");
  try {
    parse(raw, { delimiter, trim: true });
  } catch {
    return true;
  }
  const parting = headerLine.includes(`${delimiter} `)
    ? `${delimiter} `
    : new RegExp(`(?!(?<=\\d),\\d{3}\\b)${RegExp.escape(delimiter)}(?! )`);
  const width = headerLine.split(parting).length;
  return !raw.includes('""') && lines.filter(Boolean).every((line) => {
    const cells = line.split(parting);
    return cells.length === width && cells.filter(Boolean).length > 1;
  });
}
