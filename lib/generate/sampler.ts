import { seededRandom } from "../base/random.ts";
import type { Sampling } from "./protocol.ts";

/** Finite, so that a banned token can still be taken when a grammar allows no other. */
const BAN = 1e6;
/** A token less likely than e⁻²⁵ of the best is never drawn, which spares most exponentials. */
const LEAST_LOG_WEIGHT = -25;

// One scratch space serves all requests, since a draw never waits.
let ids = new Int32Array(0);
let weights = new Float64Array(0);

/** One sequence's sampling controls and random numbers. Nothing here sorts the vocabulary. */
export class Sampler {
  readonly #random: () => number;
  readonly #bias: [number, number][];
  readonly #seen: Set<number>;
  readonly #generated = new Map<number, number>();

  constructor(
    private readonly controls: Sampling,
    private readonly prompt: readonly number[],
    private readonly stopIds: readonly number[],
  ) {
    this.#random = seededRandom(controls.seed ?? Math.floor(Math.random() * 2 ** 53));
    this.#bias = Object.entries(controls.logitBias ?? {}).map(([id, bias]) => [Number(id), bias]);
    this.#seen = new Set(prompt);
  }

  /** Applies penalties, bias and bans in place. `tokens` is the prompt and the output so far. */
  adjust(logits: Float32Array, tokens: readonly number[]): void {
    const { repetitionPenalty = 1, presencePenalty = 0, frequencyPenalty = 0 } = this.controls;
    const { noRepeatNgramSize = 0, minTokens = 0, ignoreEos } = this.controls;
    if (repetitionPenalty !== 1) {
      for (const id of this.#seen) {
        logits[id] *= logits[id] > 0 ? 1 / repetitionPenalty : repetitionPenalty;
      }
    }
    if (presencePenalty || frequencyPenalty) {
      for (const [id, count] of this.#generated) {
        logits[id] -= presencePenalty + count * frequencyPenalty;
      }
    }
    for (const [id, bias] of this.#bias) logits[id] += bias <= -100 ? -BAN : bias;
    if (ignoreEos || tokens.length - this.prompt.length < minTokens) {
      for (const id of this.stopIds) logits[id] -= 2 * BAN;
    }
    if (noRepeatNgramSize) banRepeats(logits, tokens, noRepeatNgramSize);
  }

  record(token: number): void {
    this.#seen.add(token);
    this.#generated.set(token, (this.#generated.get(token) ?? 0) + 1);
  }

  /** Temperature, then top-k, top-p and min-p. Undefined if no logit is above minus infinity. */
  draw(logits: Float32Array): number | undefined {
    const { temperature = 1, topK = 0, topP = 1, minP = 0 } = this.controls;
    const limit = temperature === 0 ? 1 : topK > 0 && topK < logits.length ? topK : 0;
    let count = selectTop(logits, limit || 1);
    if (count === 0) return undefined;
    if (limit === 1) return ids[0];
    let best = -Infinity;
    for (let i = 0; i < count; i++) best = Math.max(best, weights[i]);
    if (best === Infinity) return logits.indexOf(Infinity);
    if (!limit) count = selectAbove(logits, best + LEAST_LOG_WEIGHT * temperature);
    return drawWeighted(count, best, temperature, topP, minP, this.#random);
  }
}

function banRepeats(logits: Float32Array, tokens: readonly number[], size: number): void {
  const tail = tokens.length - size + 1;
  for (let start = 0; start < tail; start++) {
    let same = 0;
    while (same < size - 1 && tokens[start + same] === tokens[tail + same]) same++;
    const next = tokens[start + same];
    if (same === size - 1 && logits[next] > -BAN / 2) logits[next] -= BAN;
  }
}

/** Leaves the `limit` largest logits in the scratch space, as a heap with the least on top. */
function selectTop(logits: Float32Array, limit: number): number {
  if (ids.length < logits.length) {
    ids = new Int32Array(logits.length);
    weights = new Float64Array(logits.length);
  }
  weights.fill(-Infinity, 0, limit);
  for (let id = 0; (id = nextAbove(logits, id, weights[0])) < logits.length; id++) {
    replaceLeast(limit, id, logits[id]);
  }
  let count = 0;
  for (let i = 0; i < limit; i++) {
    if (weights[i] === -Infinity) continue;
    ids[count] = ids[i];
    weights[count++] = weights[i];
  }
  // The heap's order follows near-ties among all logits. A fixed order keeps a seed's draws stable.
  ids.subarray(0, count).sort();
  for (let i = 0; i < count; i++) weights[i] = logits[ids[i]];
  return count;
}

/** Nearly all of sampling's time is spent here, so it is unrolled and calls nothing. */
function nextAbove(logits: Float32Array, from: number, least: number): number {
  const { length } = logits;
  let id = from;
  for (; id < length - 7; id += 8) {
    if (logits[id] > least || logits[id + 1] > least || logits[id + 2] > least) break;
    if (logits[id + 3] > least || logits[id + 4] > least || logits[id + 5] > least) break;
    if (logits[id + 6] > least || logits[id + 7] > least) break;
  }
  while (id < length && !(logits[id] > least)) id++;
  return id;
}

function replaceLeast(size: number, id: number, value: number): void {
  let at = 0;
  for (let child = 1; child < size; child = 2 * at + 1) {
    if (child + 1 < size && weights[child + 1] < weights[child]) child++;
    if (weights[child] >= value) break;
    weights[at] = weights[child];
    ids[at] = ids[child];
    at = child;
  }
  weights[at] = value;
  ids[at] = id;
}

function selectAbove(logits: Float32Array, least: number): number {
  const [chosen, values] = [ids, weights];
  let count = 0;
  for (let id = 0; id < logits.length; id++) {
    if (!(logits[id] >= least)) continue;
    chosen[count] = id;
    values[count++] = logits[id];
  }
  return count;
}

/**
 * Top-p by rejection: a drawn token is in the nucleus if the likelier ones weigh less than the
 * nucleus does. If it is not, neither is any token behind it, so each retry has fewer candidates.
 */
function drawWeighted(
  count: number,
  best: number,
  temperature: number,
  topP: number,
  minP: number,
  random: () => number,
): number {
  const [chosen, values] = [ids, weights];
  let mass = 0;
  for (let i = 0; i < count; i++) mass += values[i] = Math.exp((values[i] - best) / temperature);
  const nucleus = topP * mass;
  while (true) {
    let pick = 0;
    for (let left = random() * mass; pick < count - 1 && (left -= values[pick]) >= 0;) pick++;
    const [id, weight] = [chosen[pick], values[pick]];
    if (topP >= 1 && weight >= minP) return id;
    let ahead = 0;
    mass = 0;
    for (let i = 0; i < count; i++) {
      if (values[i] < weight || (values[i] === weight && i >= pick)) continue;
      chosen[ahead] = chosen[i];
      mass += values[ahead++] = values[i];
    }
    if (ahead === 0 || (mass < nucleus && weight >= minP)) return id;
    count = ahead;
  }
}

/** The model's own distribution: what to take from a logit to get its log probability. */
export function logPartition(logits: Float32Array): number {
  selectTop(logits, 1);
  const best = weights[0];
  let sum = 0;
  for (let id = 0; id < logits.length; id++) {
    if (logits[id] - best > LEAST_LOG_WEIGHT) sum += Math.exp(logits[id] - best);
  }
  return best + Math.log(sum);
}

/** The likeliest tokens, best first. */
export function topTokens(logits: Float32Array, limit: number): number[] {
  const count = limit && selectTop(logits, limit);
  return [...ids.subarray(0, count)].sort((a, b) => logits[b] - logits[a]);
}
