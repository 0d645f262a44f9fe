import { stringify } from "csv-stringify/sync";
import { type Markup, markup, withoutMath } from "./markup.ts";

interface Ranged {
  value: number;
  interval: readonly number[];
}

/** A number is in the unit that its heading names. */
export type Cell = string | number | boolean | Ranged | null | undefined;
export type Plain = string | number | null;

/** A value with its interval, both multiplied by `scale`. */
export function ranged(
  value?: number | null,
  interval?: readonly number[] | null,
  scale = 1,
): Cell {
  if (typeof value !== "number") return null;
  return interval
    ? { value: value * scale, interval: interval.map((end) => end * scale) }
    : value * scale;
}

export const percent = (share?: number | null, interval?: readonly number[] | null): Cell =>
  ranged(share, interval, 100);
export const mebibytes = (bytes?: number | null, interval?: readonly number[] | null): Cell =>
  ranged(bytes, interval, 2 ** -20);

/** Three significant digits, but never fewer than the whole part has. */
export function figure(value: number): string {
  if (!Number.isFinite(value)) return "–";
  const size = Math.abs(value);
  // What is left when a model is compared with itself.
  if (size < 1e-10) return "0";
  if (size >= 100 || Number.isInteger(value)) return Math.round(value).toLocaleString("en-US");
  return size < 1e-4 ? value.toExponential(1) : value.toPrecision(3);
}

/** Shows itself in a page and in a notebook, and exports as CSV. */
export class Table {
  readonly #headings: string[];

  /** @param rows Cells by their headings. A column that is empty in every row is left out. */
  constructor(readonly title: string, readonly rows: readonly Record<string, Cell>[]) {
    this.#headings = [...new Set(rows.flatMap(Object.keys))]
      .filter((heading) => rows.some((row) => (row[heading] ?? "") !== ""));
  }

  /** Unrounded, with the ends of each interval in columns of their own. */
  records(): Record<string, Plain>[] {
    const columns = this.#headings.flatMap((heading) => {
      const ends = this.rows.some((row) => isRanged(row[heading])) ? ["low", "high"] : [];
      return [{ heading, end: -1, name: heading }]
        .concat(ends.map((word, end) => ({ heading, end, name: `${heading} ${word}` })));
    });
    return this.rows.map((row) =>
      Object.fromEntries(columns.map(({ heading, end, name }) => {
        const cell = row[heading];
        return [name, plain(end < 0 ? cell : isRanged(cell) ? cell.interval[end] : null)];
      }))
    );
  }

  /** A spreadsheet runs no text of it as a formula. */
  csv(): string {
    const records = this.records();
    return stringify([Object.keys(records[0] ?? {}), ...records.map(Object.values)], {
      bom: true,
      escape_formulas: true,
      record_delimiter: "\r\n",
      quoted_match: /[\r\n;\t]/,
      cast: { number: (value) => ({ value: `${+value.toPrecision(12)}`, escape_formulas: false }) },
    });
  }

  get fileName(): string {
    return `${this.title.toLowerCase().match(/[a-z0-9]+/g)?.join("_") ?? "table"}.csv`;
  }

  markup(): Markup {
    if (!this.rows.length) return markup``;
    const link = `data:text/csv;charset=utf-8,${encodeURIComponent(this.csv().toWellFormed())}`;
    return markup`<figure class="table"><figcaption>${this.title} <a download="${this.fileName}" href="${link}">CSV</a></figcaption>
${this.grid()}</figure>`;
  }

  /** Only the columns whose headings are given, in that order. */
  pick(...headings: string[]): Table {
    const pick = (row: Record<string, Cell>) => headings.map((heading) => [heading, row[heading]]);
    return new Table(this.title, this.rows.map((row) => Object.fromEntries(pick(row))));
  }

  [Symbol.for("Jupyter.display")](): Record<string, string> {
    return { "text/html": withoutMath(`${this.grid()}`), "text/plain": this.toString() };
  }

  toString(): string {
    const lines = [
      this.#headings,
      ...this.rows.map((row) => this.#headings.map((heading) => textOf(row[heading]))),
    ];
    const widths = this.#headings.map((_, at) => Math.max(...lines.map((line) => line[at].length)));
    return lines.map((line) => line.map((cell, at) => cell.padEnd(widths[at])).join("  ").trimEnd())
      .join("\n");
  }

  grid(): Markup {
    const kinds = this.#headings.map((heading) =>
      this.rows.some((row) => typeof plain(row[heading]) === "string") ? "text" : "number"
    );
    const head = this.#headings.map((heading, at) =>
      markup`<th scope="col" class="${kinds[at]}">${heading}</th>`
    );
    const body = this.rows.map((row) => {
      const cells = this.#headings.map((heading, at) => {
        const cell = row[heading];
        const range = isRanged(cell) && new Set(cell.interval.map(figure)).size > 1 &&
          markup` <small>${cell.interval.map(figure).join(" to ")}</small>`;
        return markup`<td class="${kinds[at]}">${textOf(cell)}${range}</td>`;
      });
      return markup`<tr>${cells}</tr>\n`;
    });
    return markup`<table><thead><tr>${head}</tr></thead><tbody>\n${body}</tbody></table>`;
  }
}

/** A table of two columns, for one thing with many properties. */
export function facts(title: string, values: Record<string, Cell>): Table {
  const rows = Object.entries(values).filter(([, cell]) => plain(cell) !== null);
  return new Table(title, rows.map(([Property, Value]) => ({ Property, Value })));
}

function isRanged(cell: Cell): cell is Ranged {
  return typeof cell === "object" && cell !== null;
}

function plain(cell: Cell): Plain {
  if (isRanged(cell)) return plain(cell.value);
  if (typeof cell === "boolean") return cell ? "yes" : "no";
  return typeof cell === "number" && !Number.isFinite(cell) ? null : cell ?? null;
}

function textOf(cell: Cell): string {
  const value = plain(cell);
  return typeof value === "number" ? figure(value) : value ?? "–";
}
