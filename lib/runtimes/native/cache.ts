// The key-value cache, in pages of `PAGE_TOKENS` positions. A page takes memory from its first use
// on, and sequences with a common prefix share pages until one of them writes.
import type { FullSettings } from "../engine.ts";
import { type ATTENTION, CACHE_TYPES, PAGE_TOKENS, PASS_TOKENS } from "./abi.ts";
import { check, isCount } from "./matrix.ts";
import { offset, type Workspace } from "./workspace.ts";

export interface HeadShape {
  kvHeads: number;
  headWidth: number;
}

export interface LayerCache extends HeadShape {
  fields: Parameters<typeof ATTENTION.fill>[0];
}

export type CacheSettings = Required<
  Pick<FullSettings, "sequences" | "context_tokens" | "cache_type">
>;

export class PagedCache {
  readonly layers: LayerCache[];
  readonly pageBytes: number;
  /** With every sequence full. */
  readonly mostBytes: number;
  /** Of each token of the current pass. */
  readonly positions = new Int32Array(PASS_TOKENS);
  readonly #pageStarts = new Int32Array(PASS_TOKENS);
  readonly #memory: Deno.PointerObject;
  readonly #contextTokens: number;
  readonly #pagesEach: number;
  /** `[sequence, page]` */
  readonly #pages: Int32Array;
  readonly #lengths: number[];
  /** For each page that was ever used: how many sequences hold it. */
  readonly #users: number[] = [];
  readonly #unused: number[] = [];

  constructor(workspace: Workspace, shapes: readonly HeadShape[], settings: CacheSettings) {
    const type = CACHE_TYPES[settings.cache_type];
    let pageBytes = 0;
    const starts = shapes.map(({ kvHeads, headWidth }) => {
      const start = pageBytes;
      pageBytes += kvHeads * workspace.library.head_page_bytes(type, headWidth);
      return start;
    });
    this.pageBytes = pageBytes;
    this.#contextTokens = settings.context_tokens;
    this.#pagesEach = pageCount(settings.context_tokens);
    this.#pages = new Int32Array(settings.sequences * this.#pagesEach);
    this.#lengths = Array(settings.sequences).fill(0);
    this.mostBytes = this.#pages.length * pageBytes;
    this.#memory = workspace.allocate(this.mostBytes);
    const common = {
      cache_type: type,
      page_bytes: pageBytes,
      positions: workspace.hold(this.positions),
      page_starts: workspace.hold(this.#pageStarts),
      pages: workspace.hold(this.#pages),
    };
    this.layers = shapes.map(({ kvHeads, headWidth }, layer) => (
      { kvHeads, headWidth, fields: { ...common, cache: offset(this.#memory, starts[layer]) } }
    ));
  }

  /** The most pages that have been in use at once. */
  get touchedPages(): number {
    return this.#users.length;
  }

  length(sequence: number): number {
    const length = this.#lengths[sequence];
    if (length !== undefined) return length;
    throw new RangeError(`Sequence ${sequence} is not below ${this.#lengths.length}`);
  }

  /** Makes the sequence's next position token `index` of the pass. */
  append(sequence: number, index: number): void {
    const position = this.length(sequence);
    check(position < this.#contextTokens && isCount(index + 1, PASS_TOKENS), "one more token");
    const start = sequence * this.#pagesEach;
    const place = start + Math.floor(position / PAGE_TOKENS);
    if (position % PAGE_TOKENS === 0) this.#pages[place] = this.#take();
    else if (this.#users[this.#pages[place]] > 1) {
      const shared = this.#pages[place];
      this.#users[shared]--;
      this.#bytesOf(this.#pages[place] = this.#take()).set(this.#bytesOf(shared));
    }
    this.positions[index] = position;
    this.#pageStarts[index] = start;
    this.#lengths[sequence]++;
  }

  truncate(sequence: number, tokens: number): void {
    if (tokens >= this.length(sequence)) return;
    for (const page of this.#pagesOf(sequence).subarray(pageCount(tokens))) {
      if (--this.#users[page] === 0) this.#unused.push(page);
    }
    this.#lengths[sequence] = tokens;
  }

  fork(from: number, to: number, tokens: number): void {
    const pages = this.#pagesOf(from).slice(0, pageCount(tokens));
    this.length(to);
    for (const page of pages) this.#users[page]++;
    this.truncate(to, 0);
    this.#pages.set(pages, to * this.#pagesEach);
    this.#lengths[to] = tokens;
  }

  #pagesOf(sequence: number): Int32Array {
    const start = sequence * this.#pagesEach;
    return this.#pages.subarray(start, start + pageCount(this.length(sequence)));
  }

  #take(): number {
    const page = this.#unused.pop() ?? this.#users.length;
    this.#users[page] = 1;
    return page;
  }

  #bytesOf(page: number): Uint8Array {
    const start = offset(this.#memory, page * this.pageBytes);
    return new Uint8Array(Deno.UnsafePointerView.getArrayBuffer(start, this.pageBytes));
  }
}

function pageCount(tokens: number): number {
  return Math.ceil(tokens / PAGE_TOKENS);
}
