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
