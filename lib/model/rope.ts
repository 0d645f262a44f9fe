/** Rotary positions. Of the channels that rotate, `i` pairs with `i + half`, as in Transformers. */
export interface Rope {
  theta: number;
  /** Divides the frequency of each pair, as every kind of scaling does. */
  frequencyDivisors?: number[];
  /** Only so many of a head's first channels rotate. Default: all. */
  width?: number;
  /** Multiplies every cosine and sine. */
  magnitude?: number;
  /** LongRoPE: other divisors for an engine whose context is longer than `aboveTokens`. */
  long?: { aboveTokens: number; frequencyDivisors: number[] };
  /** What `frequencyDivisors` were made from, since GGUF stores YaRN in this form. */
  yarn?: Yarn;
}

export interface Yarn {
  factor: number;
  originalTokens: number;
}

/**
 * YaRN (Peng et al. 2023) keeps the pairs that turn more than `fastTurns` times in the original
 * context, slows by `factor` those that turn less than `slowTurns` times, and blends between.
 */
export function yarnDivisors(
  theta: number,
  width: number,
  { factor, originalTokens }: Yarn,
  [fastTurns, slowTurns] = [32, 1],
): number[] {
  const pairWith = (turns: number) =>
    width / 2 * Math.log(originalTokens / (2 * Math.PI * turns)) / Math.log(theta);
  const first = Math.max(0, Math.floor(pairWith(fastTurns)));
  const last = Math.min(width - 1, Math.ceil(pairWith(slowTurns)));
  return Array.from({ length: width / 2 }, (_, pair) => {
    const slowed = Math.min(1, Math.max(0, (pair - first) / Math.max(1e-3, last - first)));
    return 1 / (1 - slowed + slowed / factor);
  });
}

export function yarnMagnitude(factor: number, strength = 1): number {
  return 1 + 0.1 * strength * Math.log(Math.max(1, factor));
}

/** The cosine and sine of each pair that rotates, as `[positions, pairs]`. */
export function ropeTables(
  { theta, width, magnitude = 1, long, ...short }: Rope,
  headWidth: number,
  positions: ArrayLike<number>,
  contextTokens = 0,
): { cos: Float32Array; sin: Float32Array } {
  const { frequencyDivisors } = long && contextTokens > long.aboveTokens ? long : short;
  const pairs = (width ?? headWidth) / 2;
  const cos = new Float32Array(positions.length * pairs);
  const sin = new Float32Array(cos.length);
  for (let pair = 0; pair < pairs; pair++) {
    const frequency = theta ** (-pair / pairs) / (frequencyDivisors?.[pair] ?? 1);
    for (let i = 0; i < positions.length; i++) {
      cos[i * pairs + pair] = magnitude * Math.cos(positions[i] * frequency);
      sin[i * pairs + pair] = magnitude * Math.sin(positions[i] * frequency);
    }
  }
  return { cos, sin };
}
