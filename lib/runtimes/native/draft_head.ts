// Runs a model's own head for multi-token prediction. Its entry in the cache at a position comes from
// that position's token and from what the model's head read one position earlier, so it is cut and
// forked with the model's own layers.
import { modelSpec } from "../../model/transformer.ts";
import { type Ask, REWIND_TOKENS } from "../engine.ts";
import type { Matrix } from "./matrix.ts";
import { type Operation, product, type Rows } from "./operations.ts";
import { sliceNorms } from "./slices.ts";
import type { Parts, Sublayers } from "./sublayers.ts";

const KEPT_ROWS = REWIND_TOKENS + 1;

export class NativeDraftHead {
  readonly #joined: Rows;
  readonly #output: Rows;
  readonly #norms: ((rows: Rows, tokens: number) => void)[];
  readonly #project: Operation;
  readonly #attend: (tokens: number) => void;
  readonly #mix: (tokens: number) => void;
  readonly #outputNorm: Operation;
  /** For each sequence: what the model's head read at its latest positions. */
  readonly #hidden = new Map<number, Map<number, Float32Array>>();

  constructor(
    private readonly parts: Parts,
    private readonly sublayers: Sublayers,
    private readonly embedding: Matrix,
  ) {
    const { workspace, weights, shape, shape: { width } } = parts;
    const spec = modelSpec(shape).draftHead!;
    [this.#joined, this.#output] = [sublayers.rows(2 * width), sublayers.rows(width)];
    this.#norms = [spec.embeddingNorm, spec.hiddenNorm].map((norm, half) =>
      sliceNorms(workspace, { rowWidth: 2 * width, first: half * width }, sublayers.normOf(norm))
    );
    this.#project = product(workspace, [weights.matrix(spec.projection)]);
    [this.#attend, this.#mix] = spec.sublayers.map((sublayer) => sublayers.plan(sublayer));
    this.#outputNorm = sublayers.norm(spec.outputNorm);
  }

  /** Caches the tokens of the current pass, given what the model's head would read for each. */
  follow(tokens: readonly number[], hidden: Rows): void {
    const { cache: { sequences, positions }, shape: { width } } = this.parts;
    const earlier = tokens.map((_, at) => {
      const own = this.#hidden.getOrInsertComputed(sequences[at], () => new Map());
      if (!positions[at]) own.clear();
      own.delete(positions[at]);
      own.set(positions[at], hidden.slice(at * width, (at + 1) * width));
      const before = own.get(positions[at] - 1);
      // A map keeps its order, so this is the one written longest ago.
      if (own.size > KEPT_ROWS) own.delete(own.keys().next().value!);
      return before;
    });
    this.#enter(tokens, earlier);
  }

  fork(from: number, to: number, tokens: number): void {
    const row = this.#hidden.get(from)?.get(tokens - 1);
    this.#hidden.set(to, new Map(row && [[tokens - 1, row]]));
  }

  /** Gives a row for each ask, from which the model's head scores the token after the ask's last. */
  guess(asks: readonly Ask[]): Rows {
    const { cache, shape: { width } } = this.parts;
    const lengths = asks.map(({ sequence }) => cache.length(sequence));
    const rows = asks.map(({ sequence }, at) => this.#hidden.get(sequence)?.get(lengths[at] - 1));
    for (let step = 0; asks.some(({ tokens }) => step < tokens.length); step++) {
      const open = [...asks.keys()].filter((at) => step < asks[at].tokens.length);
      open.forEach((at, index) => cache.append(asks[at].sequence, index));
      this.sublayers.rotate(open.length);
      this.#enter(open.map((at) => asks[at].tokens[step]), open.map((at) => rows[at]));
      this.#mix(open.length);
      this.#outputNorm(this.sublayers.residual, this.#output, open.length);
      open.forEach((at, index) =>
        rows[at] = this.#output.slice(index * width, (index + 1) * width)
      );
    }
    asks.forEach(({ sequence }, at) => {
      cache.truncate(sequence, lengths[at]);
      this.#output.set(rows[at]!, at * width);
    });
    return this.#output;
  }

  /** A row that is no longer known counts as zeros, which can only make guesses worse. */
  #enter(tokens: readonly number[], earlier: (Float32Array | undefined)[]): void {
    const [joined, { width }] = [this.#joined, this.parts.shape];
    tokens.forEach((id, at) => {
      const [start, row] = [2 * at * width, earlier[at]];
      this.embedding.readRow(id, joined.subarray(start));
      if (row) joined.set(row, start + width);
      else joined.fill(0, start + width, start + 2 * width);
    });
    for (const normalize of this.#norms) normalize(joined, tokens.length);
    this.#project(joined, this.sublayers.residual, tokens.length);
    this.#attend(tokens.length);
  }
}
