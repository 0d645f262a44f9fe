// The spans of a message as a semi-Markov model: a span scores its start, its end and each piece in
// it. Sums and maxima over all spans, or all lists of spans, take time in line with the message.
import type { Matrix } from "../math/matrix.ts";
import type { Piece } from "./reading.ts";

/** A token's scores for one type of span. The last two are for edges inside the token. */
const [START, END, WITHIN, INNER_START, INNER_END] = [0, 1, 2, 3, 4];
export const SPAN_COLUMNS = 5;
/** Few rows cannot teach that values are mostly whole words. */
const MID_WORD_PENALTY = 4;

export interface Span {
  /** Its first and its last piece. */
  first: number;
  last: number;
  frame: number;
}

export function logAdd(a: number, b: number): number {
  const high = Math.max(a, b);
  return high === -Infinity ? high : high + Math.log1p(Math.exp(-Math.abs(a - b)));
}

export class SpanLattice {
  /** By frame and piece. A span's score is its first piece's `opens` and its last one's `closes`. */
  readonly #opens: Float64Array[] = [];
  readonly #closes: Float64Array[] = [];

  /** `scores` has a row for each token, and this field's columns start at `column`. */
  constructor(
    private readonly pieces: readonly Piece[],
    private readonly scores: Matrix,
    private readonly column: number,
    private readonly frames: number,
  ) {
    for (let frame = 0; frame < frames; frame++) {
      const [opens, closes] = [new Float64Array(pieces.length), new Float64Array(pieces.length)];
      let within = 0;
      pieces.forEach((piece, at) => {
        const [start, inside, end] = this.#placesOf(piece, frame);
        opens[at] = scores.values[start] - within - MID_WORD_PENALTY * +piece.startsMidWord;
        within += scores.values[inside];
        closes[at] = scores.values[end] + within - MID_WORD_PENALTY * +piece.endsMidWord;
      });
      this.#opens.push(opens);
      this.#closes.push(closes);
    }
  }

  #placesOf({ token, isFirst, isLast }: Piece, frame: number): number[] {
    const at = token * this.scores.columns + this.column + frame * SPAN_COLUMNS;
    return [at + (isFirst ? START : INNER_START), at + WITHIN, at + (isLast ? END : INNER_END)];
  }

  score({ first, last, frame }: Span): number {
    return this.#opens[frame][first] + this.#closes[frame][last];
  }

  /** The log of the summed weights of all spans, or of all lists of them, the empty one too. */
  logTotal(isList: boolean): number {
    return sweep(this.#opens, this.#closes, isList).closed.at(-1)!;
  }

  /** Adds `weight` times the gradient of a span's score. */
  addSpan(gradient: Float32Array, { first, last, frame }: Span, weight: number): void {
    for (let at = first; at <= last; at++) {
      const [start, inside, end] = this.#placesOf(this.pieces[at], frame);
      if (at === first) gradient[start] += weight;
      gradient[inside] += weight;
      if (at === last) gradient[end] += weight;
    }
  }

  /** The same for every span at once, each by its probability under the divisor `logTotal`. */
  addAll(gradient: Float32Array, isList: boolean, logTotal: number, weight: number): void {
    const reversed = (rows: Float64Array[]) => rows.map((row) => row.toReversed());
    const forth = sweep(this.#opens, this.#closes, isList);
    const back = sweep(reversed(this.#closes), reversed(this.#opens), isList);
    for (let frame = 0; frame < this.frames; frame++) {
      let within = 0;
      this.pieces.forEach((piece, at, { length }) => {
        const mirror = length - 1 - at;
        const [before, after] = isList ? [forth.closed[at], back.closed[mirror]] : [0, 0];
        const starts = before + this.#opens[frame][at] + back.open[frame][mirror];
        const ends = forth.open[frame][at] + this.#closes[frame][at] + after;
        const [start, inside, end] = this.#placesOf(piece, frame);
        const [starting, ending] = [starts, ends].map((log) => weight * Math.exp(log - logTotal));
        gradient[start] += starting;
        gradient[inside] += within += starting;
        gradient[end] += ending;
        within -= ending;
      });
    }
  }

  /** The best span that ends with each piece, and the best that starts with each. */
  candidates(): Span[] {
    const [[opens], [closes], spans] = [this.#opens, this.#closes, [] as Span[]];
    for (let last = 0, first = 0; last < opens.length; last++) {
      if (opens[last] > opens[first]) first = last;
      spans.push({ first, last, frame: 0 });
    }
    for (let first = opens.length - 1, last = first; first >= 0; first--) {
      if (closes[first] > closes[last]) last = first;
      if (spans[last].first !== first) spans.push({ first, last, frame: 0 });
    }
    return spans;
  }

  /** By Viterbi's algorithm. */
  bestList(): Span[] {
    const open = this.#opens.map(() => ({ score: -Infinity, first: 0 }));
    const endings: (Span | undefined)[] = [];
    let best = 0;
    for (let last = 0; last < this.pieces.length; last++) {
      const before = best;
      open.forEach((own, frame) => {
        const score = before + this.#opens[frame][last];
        if (score > own.score) Object.assign(own, { score, first: last });
        if (own.score + this.#closes[frame][last] <= best) return;
        best = own.score + this.#closes[frame][last];
        endings[last] = { first: own.first, last, frame };
      });
    }
    const list = [];
    for (let at = endings.length - 1; at >= 0; at = (endings[at]?.first ?? at) - 1) {
      if (endings[at]) list.push(endings[at]!);
    }
    return list.reverse();
  }
}

/** Log weights of the ways to be in a span at each piece, and to be out of all before each. */
function sweep(opens: Float64Array[], closes: Float64Array[], isList: boolean) {
  const length = opens[0].length;
  const open = opens.map(() => new Float64Array(length));
  const closed = new Float64Array(length + 1).fill(isList ? 0 : -Infinity);
  for (let at = 0; at < length; at++) {
    closed[at + 1] = closed[at];
    open.forEach((own, frame) => {
      own[at] = logAdd(at ? own[at - 1] : -Infinity, (isList ? closed[at] : 0) + opens[frame][at]);
      closed[at + 1] = logAdd(closed[at + 1], own[at] + closes[frame][at]);
    });
  }
  return { open, closed };
}
