import { seededRandom } from "../base/random.ts";
import { gumbelMax, gumbelNoise, hash } from "./gumbel.ts";
import type { Sampling } from "./protocol.ts";
import { logPartition, selectAbove, selectTop } from "./selection.ts";

/** Finite, so that a banned token can still be taken when a grammar allows no other. */
const BAN = 1e6;
/** How many of the likeliest tokens a draw is held against, to say how clear it was. */
const RIVALS = 6;

/** One sequence's sampling controls. A draw depends only on its logits, the seed and its position. */
export class Sampler {
  readonly #key: number;
  readonly #bias: [number, number][];
  readonly #seen: Set<number>;
  readonly #generated = new Map<number, number>();

  constructor(
    private readonly controls: Sampling,
    private readonly prompt: readonly number[],
    private readonly stopIds: readonly number[],
  ) {
    const { seed, logitBias = {}, repetitionPenalty = 1 } = controls;
    this.#key = (seed === undefined ? Math.random : seededRandom(seed))() * 2 ** 32 | 0;
    this.#bias = Object.entries(logitBias).map(([id, bias]) => [Number(id), bias]);
    this.#seen = new Set(repetitionPenalty === 1 ? [] : prompt);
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
  draw(logits: Float32Array, position: number): number | undefined {
    const { temperature = 1, topK = 0, topP = 1, minP = 0 } = this.controls;
    if (temperature === 0) return selectTop(logits, 1)[0];
    const top = topK > 0 && topK < logits.length ? selectTop(logits, topK) : undefined;
    let token = top
      ? this.#winner(logits, top, position)
      : gumbelMax(logits, temperature, hash(this.#key, position) | 0);
    if (token === undefined || (topP >= 1 && !minP)) return token;

    // By rejection: if the winner is cut, so is all behind it, and the race is among those ahead.
    let ahead = top ?? selectAbove(logits, logits[token]);
    const best = ahead.reduce((most, id) => Math.max(most, logits[id]), -Infinity);
    const weight = (id: number) => Math.exp((logits[id] - best) / temperature);
    const mass = (ids: number[]) => ids.reduce((sum, id) => sum + weight(id), 0);
    let total = top && mass(top);
    const isInNucleus = (own: number, before: number) =>
      topP >= 1 || before < topP * (before + own) ||
      before < topP * (total ??= Math.exp(logPartition(logits, temperature) - best / temperature));
    while (true) {
      const least = logits[token];
      ahead = ahead.filter((id) => logits[id] > least);
      if (!ahead.length) return token;
      if (weight(token) >= minP && isInNucleus(weight(token), mass(ahead))) return token;
      token = this.#winner(logits, ahead, position)!;
    }
  }

  /** How clearly a drawn token won, from 0 to 1: its share of a softmax over the noisy logits. */
  confidence(logits: Float32Array, position: number, token: number): number {
    const own = this.#score(logits, position, token);
    const rivals = selectTop(logits, RIVALS).filter((id) => id !== token);
    return 1 /
      rivals.reduce((sum, id) => sum + Math.exp(this.#score(logits, position, id) - own), 1);
  }

  #winner(logits: Float32Array, ids: readonly number[], position: number): number | undefined {
    let winner;
    let best = -Infinity;
    for (const id of ids) {
      const score = this.#score(logits, position, id);
      if (score > best) [winner, best] = [id, score];
    }
    return winner;
  }

  #score(logits: Float32Array, position: number, id: number): number {
    const { temperature = 1 } = this.controls;
    return logits[id] + temperature * gumbelNoise(hash(this.#key, position) | 0, id);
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
