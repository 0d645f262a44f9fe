import type { Rope } from "./transformer.ts";

/** The cosine and sine that turn each pair of a head, as `[positions, headWidth / 2]`. */
export function ropeTables(
  { theta, frequencyDivisors }: Rope,
  headWidth: number,
  positions: ArrayLike<number>,
): { cos: Float32Array; sin: Float32Array } {
  const pairs = headWidth / 2;
  const cos = new Float32Array(positions.length * pairs);
  const sin = new Float32Array(cos.length);
  for (let pair = 0; pair < pairs; pair++) {
    const frequency = theta ** (-pair / pairs) / (frequencyDivisors?.[pair] ?? 1);
    for (let i = 0; i < positions.length; i++) {
      cos[i * pairs + pair] = Math.cos(positions[i] * frequency);
      sin[i * pairs + pair] = Math.sin(positions[i] * frequency);
    }
  }
  return { cos, sin };
}
