// The Gumbel-max trick: add noise to each logit, and the largest sum is an exact sample. The noise
// is a function of a key and a token, so two models that share a key mostly draw the same token.
import { mixBits } from "../base/random.ts";
import { nextAbove } from "./selection.ts";

/** A block's largest noise is drawn first, so that most of its tokens need none of their own. */
const BLOCK_TOKENS = 128;

/** The noise is minus the logarithm of an exponential waiting time. */
export function gumbelNoise(key: number, id: number): number {
  const block = Math.floor(id / BLOCK_TOKENS);
  const isFirst = id % BLOCK_TOKENS === hash(key, -2 * block - 2) % BLOCK_TOKENS;
  // Waiting has no memory: after the block's first arrival, each other token starts afresh.
  return -Math.log(firstArrival(key, block) + (isFirst ? 0 : exponential(key, id)));
}

/** Undefined if no logit is above minus infinity. */
export function gumbelMax(
  logits: Float32Array,
  temperature: number,
  key: number,
): number | undefined {
  let winner;
  let best = -Infinity;
  for (let start = 0; start < logits.length; start += BLOCK_TOKENS) {
    const end = Math.min(start + BLOCK_TOKENS, logits.length);
    const mostNoise = -temperature * Math.log(firstArrival(key, start / BLOCK_TOKENS));
    for (let id = start; (id = nextAbove(logits, id, end, best - mostNoise)) < end; id++) {
      const score = logits[id] + temperature * gumbelNoise(key, id);
      if (score > best) [winner, best] = [id, score];
    }
  }
  return winner;
}

function firstArrival(key: number, block: number): number {
  return exponential(key, -2 * block - 1) / BLOCK_TOKENS;
}

function exponential(key: number, index: number): number {
  return -Math.log((hash(key, index) + 0.5) / 2 ** 32);
}

export function hash(key: number, index: number): number {
  return mixBits(key ^ mixBits(Math.imul(index, 0x9e3779b9) + 1 | 0)) >>> 0;
}
