// Sums over rows of logits. They are plain JavaScript, since scoring must work with no C compiler.
import { indices, type Matrix, rowRange } from "./matrix.ts";

const [STEPS, LEAST] = [64, -40];
const POWERS = Float64Array.from({ length: 1 - LEAST * STEPS }, (_, at) => Math.exp(-at / STEPS));

/** For x ≤ 0, and good to 1e-8. `Math.exp` would take longer than the model that is scored. */
function exp(x: number): number {
  if (x < LEAST) return 0;
  const at = -x * STEPS | 0, rest = x + at * (1 / STEPS);
  return POWERS[at] * (1 + rest * (1 + rest * (1 / 2 + rest * (1 / 6))));
}

/** Which logit is the greatest, and the log of the softmax's divisor. */
export function logSumExp(logits: Float32Array): { best: number; logTotal: number } {
  let best = 0, peak = logits[0], total = 0;
  for (let i = 1; i < logits.length; i++) if (logits[i] > peak) peak = logits[best = i];
  for (let i = 0; i < logits.length; i++) total += exp(logits[i] - peak);
  return { best, logTotal: peak + Math.log(total) };
}

/** From the softmax of `baseline` to that of `logits`, whose `logTotal` is given, in nats. */
export function klDivergence(
  baseline: Float32Array,
  logits: Float32Array,
  logTotal: number,
): number {
  let peak = -Infinity, total = 0, gaps = 0;
  for (let i = 0; i < baseline.length; i++) if (baseline[i] > peak) peak = baseline[i];
  for (let i = 0; i < baseline.length; i++) {
    const own = baseline[i] - peak;
    if (own < LEAST) continue;
    const weight = exp(own);
    total += weight;
    gaps += weight * (own - logits[i]);
  }
  return Math.max(0, gaps / total - Math.log(total) + logTotal);
}

/** For each row. */
export function klDivergences(baseline: Float32Array, logits: Matrix): number[] {
  return indices(0, logits.rows).map((row) => {
    const [p, q] = [{ ...logits, values: baseline }, logits]
      .map((of) => rowRange(of, row, row + 1).values);
    return klDivergence(p, q, logSumExp(q).logTotal);
  });
}
