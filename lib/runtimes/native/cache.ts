// The key-value cache, in pages of `PAGE_TOKENS` positions. All sequences take theirs from one
// pool, and those with a common prefix share pages until one of them writes.
import { sum } from "../../math/stats.ts";
import { type Engine, type FullSettings, MAX_MARKS, REWIND_TOKENS } from "../engine.ts";
import { CACHE_TYPES, PAGE_TOKENS, PASS_TOKENS } from "./abi.ts";
import type { Library } from "./library.ts";
import { check, isCount } from "./matrix.ts";
import { pageCount, PageTable } from "./page_table.ts";
import { Pages, strideOf } from "./pages.ts";
import { offset, type Workspace } from "./workspace.ts";

export interface HeadShape {
  kvHeads: number;
  headWidth: number;
  /** A token attends to this many tokens at most, itself included. */
  windowTokens?: number;
}

export interface LayerCache extends HeadShape {
  contextTokens: number;
  /** Of the kernels' `Attention`. */
  fields: Record<string, number | Deno.PointerValue>;
}

export type CacheSettings =
  & Required<Pick<FullSettings, "sequences" | "context_tokens" | "cache_type">>
  & Pick<FullSettings, "cache_tokens">;

/** What some layers remember of each sequence. It is cut and forked only at keepable lengths. */
export type SequenceState = Required<Pick<Engine, "keepable" | "truncate" | "fork">>;

/** The layers of one window lie in the same pages. */
function poolsOf(library: Library, shapes: readonly HeadShape[], settings: CacheSettings) {
  const { sequences, context_tokens, cache_tokens = Infinity } = settings;
  const byWindow = Map.groupBy(shapes.keys(), (layer) => {
    const { windowTokens = Infinity } = shapes[layer];
    check(windowTokens === Infinity || isCount(windowTokens, Infinity), "such a window");
    return windowTokens < context_tokens ? windowTokens : Infinity;
  });
  return [...byWindow].map(([windowTokens, layers]) => {
    const layerBytes = layers.map((layer) =>
      shapes[layer].kvHeads *
      library.head_page_bytes(CACHE_TYPES[settings.cache_type], shapes[layer].headWidth)
    );
    const sliding = (1 + MAX_MARKS) * (pageCount(windowTokens) + 1) +
      pageCount(REWIND_TOKENS + PASS_TOKENS) + 1;
    const count = Math.min(
      sequences * Math.min(sliding, pageCount(context_tokens)),
      // Each sequence's last page may be nearly empty.
      pageCount(cache_tokens) + sequences,
    );
    return { windowTokens, layers, layerBytes, count };
  });
}

/** The most memory that a cache takes. */
export function cacheBytes(
  library: Library,
  shapes: readonly HeadShape[],
  settings: CacheSettings,
): number {
  return sum(
    poolsOf(library, shapes, settings).map((pool) => pool.count * strideOf(sum(pool.layerBytes))),
  );
}

export class PagedCache implements SequenceState {
  readonly layers: LayerCache[] = [];
  /** Of each token of the current pass. */
  readonly positions = new Int32Array(PASS_TOKENS);
  readonly sequences = new Int32Array(PASS_TOKENS);
  readonly #tables: PageTable[];
  readonly #contextTokens: number;
  readonly #lengths: number[];
  readonly #marks: (readonly number[])[];

  constructor(workspace: Workspace, shapes: readonly HeadShape[], settings: CacheSettings) {
    const { sequences, context_tokens: contextTokens } = settings;
    this.#contextTokens = contextTokens;
    this.#lengths = Array(sequences).fill(0);
    this.#marks = Array(sequences).fill([]);
    this.#tables = poolsOf(workspace.library, shapes, settings).map((pool) => {
      const pages = new Pages(workspace, sum(pool.layerBytes), pool.count);
      const table = new PageTable(pages, sequences, pageCount(contextTokens), pool.windowTokens);
      pool.layers.forEach((layer, index) => {
        const fields = {
          cache: offset(pages.memory, sum(pool.layerBytes.slice(0, index))),
          cache_type: CACHE_TYPES[settings.cache_type],
          page_bytes: pages.strideBytes,
          sequence_pages: table.sequencePages,
          positions: workspace.hold(this.positions),
          sequences: workspace.hold(this.sequences),
          pages: workspace.hold(table.numbers),
        };
        this.layers[layer] = { ...shapes[layer], contextTokens, fields };
      });
      return table;
    });
  }

  /** The pages that take memory now. */
  get residentPages(): number {
    return sum(this.#tables.map(({ pages }) => pages.resident));
  }

  length(sequence: number): number {
    const length = this.#lengths[sequence];
    if (length !== undefined) return length;
    throw new RangeError(`Sequence ${sequence} is not below ${this.#lengths.length}`);
  }

  /** Makes the sequence's next position token `index` of the pass. Its tokens must be neighbours. */
  append(sequence: number, index: number): void {
    const position = this.length(sequence);
    check(position < this.#contextTokens && isCount(index + 1, PASS_TOKENS), "one more token");
    const isFirst = !index || this.sequences[index - 1] !== sequence;
    for (const table of this.#tables) {
      if (isFirst) table.slide(sequence, position, this.#marks[sequence]);
      if (isFirst || position % PAGE_TOKENS === 0) table.open(sequence, position);
    }
    this.positions[index] = position;
    this.sequences[index] = sequence;
    this.#lengths[sequence]++;
  }

  /** Leaves only these tokens in the pass, which are in rising order, for layers that only read. */
  narrow(indices: readonly number[]): void {
    for (const each of [this.positions, this.sequences]) each.set(indices.map((at) => each[at]));
  }

  mark(sequence: number, lengths: readonly number[]): void {
    this.length(sequence);
    check(lengths.length <= MAX_MARKS, `more than ${MAX_MARKS} marks`);
    this.#marks[sequence] = [...lengths];
  }

  marks(sequence: number): readonly number[] {
    return this.#marks[sequence];
  }

  keepable(sequence: number, tokens: number): number {
    return keepableByAll(this.#tables, sequence, Math.min(tokens, this.length(sequence)));
  }

  truncate(sequence: number, tokens: number): void {
    const length = this.length(sequence);
    if (!tokens) this.#marks[sequence] = [];
    if (tokens >= length) return;
    for (const table of this.#tables) table.truncate(sequence, length, tokens);
    this.#lengths[sequence] = tokens;
  }

  /** They must differ. */
  fork(from: number, to: number, tokens: number): void {
    this.truncate(to, 0);
    for (const table of this.#tables) table.fork(from, to, tokens);
    this.#lengths[to] = tokens;
  }

  rest(): void {
    for (const { pages } of this.#tables) pages.rest();
  }
}

/** The greatest length up to `tokens` that all of them can keep. */
export function keepableByAll(
  states: readonly Pick<SequenceState, "keepable">[],
  sequence: number,
  tokens: number,
): number {
  for (;;) {
    const least = Math.min(tokens, ...states.map((state) => state.keepable(sequence, tokens)));
    if (least === tokens) return tokens;
    tokens = least;
  }
}
