import { seededRandom } from "../base/random.ts";
import { gumbelMax, gumbelNoise, hash } from "./gumbel.ts";
import type { Sampling } from "./protocol.ts";
import { logPartition, selectAbove, selectTop, topTokens } from "./selection.ts";

/** Finite, so that a banned token can still be taken when a grammar allows no other. */
const BAN = 1e6;
/** How many of the likeliest tokens a draw is held against, to say how clear it was. */
const RIVALS = 6;

/** One sequence's sampling controls. A draw depends only on its logits, the seed and its position. */
export class Sampler {
  readonly #key: number;
  readonly #bias: [number, number][];
  readonly #bans: number[][];
  readonly #seen: Set<number>;
  readonly #spared: Set<number>;
  readonly #generated = new Map<number, number>();

  constructor(
    private readonly controls: Sampling,
    private readonly prompt: readonly number[],
    private readonly stopIds: readonly number[],
  ) {
    const { seed, logitBias = {}, repetitionPenalty = 1, penaltySparesPrompt } = controls;
    const { badWords = [], suppressTokens = [] } = controls;
    this.#key = (seed === undefined ? Math.random : seededRandom(seed))() * 2 ** 32 | 0;
    this.#bias = Object.entries(logitBias).map(([id, bias]) => [Number(id), bias]);
    // In Transformers too, an end token is no bad word.
    this.#bans = badWords.filter((ids) => ids.length > 1 || !stopIds.includes(ids[0]))
      .concat(suppressTokens.map((id) => [id]));
    this.#seen = new Set(repetitionPenalty === 1 ? [] : prompt);
    this.#spared = new Set(penaltySparesPrompt ? prompt : []);
  }

  /** How many of a row's largest logits decide a draw. Undefined if any of them might. */
  get decidingLogits(): number | undefined {
    const { temperature = 1, topK = 0, noRepeatNgramSize, sequenceBias = [] } = this.controls;
    const { beginSuppressTokens = [] } = this.controls;
    const lists = [sequenceBias, beginSuppressTokens, this.#bias, this.#bans];
    if (this.#penalizes || noRepeatNgramSize || lists.some(({ length }) => length)) {
      return undefined;
    }
    const { ignoreEos, minTokens, minLength } = this.controls;
    const kept = temperature === 0 ? 1 : Math.max(0, topK);
    return kept
      ? kept + (ignoreEos || minTokens || minLength ? this.stopIds.length : 0)
      : undefined;
  }

  get #penalizes(): boolean {
    const { repetitionPenalty = 1, presencePenalty, frequencyPenalty } = this.controls;
    return repetitionPenalty !== 1 || !!presencePenalty || !!frequencyPenalty;
  }

  /** Applies penalties, bias and bans in place. `tokens` is the prompt and the output so far. */
  adjust(logits: Float32Array, tokens: readonly number[]): void {
    const { noRepeatNgramSize, banSparesPrompt, minTokens, minLength = 0 } = this.controls;
    const { sequenceBias = [], beginSuppressTokens = [], ignoreEos } = this.controls;
    const start = this.prompt.length;
    for (const [ids, bias] of sequenceBias) if (leadsTo(tokens, ids)) logits[ids.at(-1)!] += bias;
    this.#penalize(logits, tokens);
    for (const [id, bias] of this.#bias) logits[id] += bias <= -100 ? -BAN : bias;
    for (const ids of this.#bans) if (leadsTo(tokens, ids)) ban(logits, ids.at(-1)!);
    if (tokens.length === start) { for (const id of beginSuppressTokens) ban(logits, id); }
    if (ignoreEos || tokens.length < (minTokens === undefined ? minLength : start + minTokens)) {
      for (const id of this.stopIds) logits[id] -= 2 * BAN;
    }
    if (noRepeatNgramSize) {
      banRepeats(logits, tokens, noRepeatNgramSize, banSparesPrompt ? start : 0);
    }
  }

  #penalize(logits: Float32Array, tokens: readonly number[]): void {
    const { repetitionPenalty = 1, presencePenalty = 0, frequencyPenalty = 0 } = this.controls;
    if (!this.#penalizes) return;
    const { penaltyWindow = -1 } = this.controls;
    const recent = penaltyWindow < 0 ? undefined : new Map<number, number>();
    for (const id of recent ? tokens.slice(Math.max(0, tokens.length - penaltyWindow)) : []) {
      recent!.set(id, (recent!.get(id) ?? 0) + 1);
    }
    for (const id of recent?.keys() ?? this.#seen) {
      if (this.#spared.has(id)) continue;
      logits[id] *= logits[id] > 0 ? 1 / repetitionPenalty : repetitionPenalty;
    }
    for (const [id, count] of recent ?? this.#generated) {
      logits[id] -= presencePenalty + count * frequencyPenalty;
    }
  }

  record(token: number): void {
    this.#seen.add(token);
    this.#generated.set(token, (this.#generated.get(token) ?? 0) + 1);
  }

  /**
   * Temperature, then top-k, top-p and min-p. Undefined if no logit is above minus infinity.
   * @param fits Tests a token against a grammar, and sets its logit to minus infinity if it fails.
   * The cuts are then made among the tokens that fit, but the caller must test the one it gets.
   */
  draw(
    logits: Float32Array,
    position: number,
    fits?: (token: number) => boolean,
  ): number | undefined {
    const { temperature = 1, topK = 0, topP = 1, minP = 0 } = this.controls;
    if (temperature === 0) return selectTop(logits, 1)[0];
    if (fits && (topK > 0 || topP < 1 || minP)) return this.#drawFitting(logits, position, fits);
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

  /**
   * Tests are dear, so it tests ever more of the likeliest tokens, until the untested rest cannot
   * change the draw whether they all fit or none does.
   */
  #drawFitting(
    logits: Float32Array,
    position: number,
    test: (token: number) => boolean,
  ): number | undefined {
    const { temperature = 1, topK = 0, topP = 1, minP = 0 } = this.controls;
    const limit = topK > 0 ? topK : Infinity;
    const passed = new Set<number>();
    const fits = (id: number) =>
      passed.has(id) || (logits[id] > -Infinity && test(id) && passed.add(id));
    let uncutWinner;
    do uncutWinner = gumbelMax(logits, temperature, hash(this.#key, position) | 0); while (
      uncutWinner !== undefined && !fits(uncutWinner)
    );
    if (uncutWinner === undefined) return undefined;

    for (let width = 1;; width *= 2) {
      const ranked = topTokens(logits, width);
      const top = ranked.filter(fits).slice(0, limit);
      if (!top.length) continue;
      const best = logits[top[0]];
      const weights = top.map((id) => Math.exp((logits[id] - best) / temperature));
      const keptOf = (total: number) => {
        let [count, before] = [1, weights[0]];
        while (weights[count] >= minP && (topP >= 1 || before < topP * total)) {
          before += weights[count++];
        }
        return top.slice(0, count);
      };
      const tested = weights.reduce((sum, weight) => sum + weight);
      const surelyKept = keptOf(tested);
      if (surelyKept.includes(uncutWinner)) return uncutWinner;
      const winner = this.#winner(logits, surelyKept, position);
      if (ranked.length < width || top.length === limit) return winner;
      if (surelyKept.length === top.length) continue;
      const untested = limit < Infinity
        ? (limit - top.length) * weights.at(-1)!
        : Math.exp(logPartition(logits, temperature) - best / temperature) - tested;
      const possiblyKept = keptOf(tested + Math.max(0, untested));
      if (possiblyKept.length === top.length) continue;
      if (this.#winner(logits, possiblyKept, position) === winner) return winner;
    }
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

function ban(logits: Float32Array, id: number): void {
  if (logits[id] > -BAN / 2) logits[id] -= BAN;
}

/** Whether `tokens` end with all but the last of `ids`. */
function leadsTo(tokens: readonly number[], ids: readonly number[]): boolean {
  const start = tokens.length - ids.length + 1;
  return ids.every((id, at) => at === ids.length - 1 || tokens[start + at] === id);
}

/** An n-gram within the first `sparedTokens` may recur any number of times. */
function banRepeats(
  logits: Float32Array,
  tokens: readonly number[],
  size: number,
  sparedTokens: number,
): void {
  const tail = tokens.length - size + 1;
  const spared = new Set<number>();
  for (let start = 0; start < tail; start++) {
    let same = 0;
    while (same < size - 1 && tokens[start + same] === tokens[tail + same]) same++;
    if (same < size - 1) continue;
    const next = tokens[start + same];
    if (start + size <= sparedTokens) spared.add(next);
    else if (!spared.has(next)) ban(logits, next);
  }
}
