// Which page holds each stretch of each sequence, for the layers that have the same window.
import { REWIND_TOKENS } from "../engine.ts";
import { PAGE_TOKENS } from "./abi.ts";
import type { Pages } from "./pages.ts";

export class PageTable {
  /** `[sequence, sequencePages]`, with 0 where there is no page. */
  readonly numbers: Int32Array;

  constructor(
    readonly pages: Pages,
    sequences: number,
    readonly sequencePages: number,
    private readonly windowTokens: number,
  ) {
    this.numbers = new Int32Array(sequences * sequencePages);
  }

  /** The first `tokens` tokens' pages. */
  row(sequence: number, tokens: number): Int32Array {
    const start = sequence * this.sequencePages;
    return this.numbers.subarray(start, start + pageCount(tokens));
  }

  /** Makes sure that a position has a page of the sequence's own. */
  open(sequence: number, position: number): void {
    const place = sequence * this.sequencePages + Math.floor(position / PAGE_TOKENS);
    const page = this.numbers[place];
    this.numbers[place] = page ? this.pages.own(page) : this.pages.take();
  }

  /** Frees what the window has left behind at a length, but for what the marked lengths need. */
  slide(sequence: number, length: number, marks: readonly number[]): void {
    const row = this.row(sequence, length);
    for (let at = this.#firstSeen(length - REWIND_TOKENS) - 1; at >= 0; at--) {
      if (!row[at] || marks.some((mark) => at >= this.#firstSeen(mark) && at < pageCount(mark))) {
        continue;
      }
      this.pages.release(row[at]);
      row[at] = 0;
    }
  }

  keepable(sequence: number, tokens: number): number {
    const row = this.row(sequence, tokens);
    for (let at = row.length - 1; at >= this.#firstSeen(tokens); at--) {
      if (!row[at]) tokens = at * PAGE_TOKENS;
    }
    return tokens;
  }

  truncate(sequence: number, length: number, tokens: number): void {
    const dropped = this.row(sequence, length).subarray(pageCount(tokens));
    for (const page of dropped) if (page) this.pages.release(page);
    dropped.fill(0);
  }

  /** `to` must be empty. */
  fork(from: number, to: number, tokens: number): void {
    const row = this.row(from, tokens);
    for (const page of row) if (page) this.pages.share(page);
    this.row(to, tokens).set(row);
  }

  /** The first page that the token at a position attends to. */
  #firstSeen(position: number): number {
    return Math.floor(Math.max(0, position + 1 - this.windowTokens) / PAGE_TOKENS);
  }
}

export function pageCount(tokens: number): number {
  return Math.ceil(tokens / PAGE_TOKENS);
}
