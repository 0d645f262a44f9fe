// Sums over rows of logits. They are plain JavaScript, since scoring must work with no C compiler.
import { indices, type Matrix, rowRange } from "./matrix.ts";

const [STEPS, LEAST] = [64, -40];
const POWERS = Float64Array.from({ length: 1 - LEAST * STEPS }, (_, at) => Math.exp(-at / STEPS));

/** For x ≤ 0, and good to 1e-8. `Math.exp` would take longer than the model that is scored. */
function exp(x: number): number {
  if (x < LEAST) return 0;
  const at = -x * STEPS | 0, rest = x + at / STEPS;
  return POWERS[at] * (1 + rest * (1 + rest * (1 / 2 + rest / 6)));
}

/** Which logit is the greatest, and the log of the softmax's divisor. */
export function logSumExp(logits: Float32Array): { best: number; logTotal: number } {
  let [best, peak, total] = [0, logits[0], 0];
  for (let i = 1; i < logits.length; i++) if (logits[i] > peak) peak = logits[best = i];
  for (let i = 0; i < logits.length; i++) total += exp(logits[i] - peak);
  return { best, logTotal: peak + Math.log(total) };
}

/** For each row: the KL from the softmax of `baseline` to that of `logits`, in nats. */
export function klDivergences(baseline: Float32Array, logits: Matrix): number[] {
  return indices(0, logits.rows).map((row) => {
    const [p, q] = [{ ...logits, values: baseline }, logits]
      .map((of) => rowRange(of, row, row + 1).values);
    const [ofP, ofQ] = [logSumExp(p).logTotal, logSumExp(q).logTotal];
    let kl = 0;
    for (let i = 0; i < p.length; i++) {
      if (!(p[i] - ofP < LEAST)) kl += exp(p[i] - ofP) * (p[i] - ofP - q[i] + ofQ);
    }
    return Math.max(0, kl);
  });
}
