// How long compressing takes. Work is counted in the operations of a matrix product that take as long.
import type { Speeds } from "../host/profile.ts";
import { sum } from "../math/stats.ts";
import { modelSpec, parameterCount, type Shape } from "../model/transformer.ts";
import { DEFAULT_CALIBRATION_TOKENS, gradientTokens } from "./method.ts";

/** To write a weight as it is, rounded by ggml, or rounded with compensation. */
export const OPERATIONS_PER_WEIGHT = { copied: 4600, rounded: 18000, compensated: 24000 };
/** Norms, attention and sums of moments, for each value that a matrix reads. */
const OPERATIONS_PER_ACTIVATION = 6600;

/** Products run on 16-bit integers, which are faster than floats and slower than bytes. */
export function workSeconds(
  operations: number,
  { gflops, int8_gops }: Speeds,
): number {
  return operations / (1e9 * Math.min(1.4 * gflops, 0.77 * int8_gops));
}

function sumOfSiteWidths(shape: Shape, power = 1): number {
  const { sublayers } = modelSpec(shape);
  return sum(sublayers.map(({ hiddenWidth }) => shape.width ** power + hiddenWidth ** power));
}

export function forwardOperations(shape: Shape, tokens: number): number {
  return tokens *
    (2 * parameterCount(shape, "matrix") + OPERATIONS_PER_ACTIVATION * sumOfSiteWidths(shape));
}

/** Both passes, and the prediction of each tensor's loss. */
export function calibrationOperations(shape: Shape, tokens = DEFAULT_CALIBRATION_TOKENS): number {
  return forwardOperations(shape, tokens + 3 * gradientTokens(tokens)) +
    tokens * sumOfSiteWidths(shape, 2) + sumOfSiteWidths(shape, 3);
}

/** Ranking, and a repair, which runs the whole and the cut model side by side. */
export function pruningOperations(shape: Shape, tokens = DEFAULT_CALIBRATION_TOKENS): number {
  return forwardOperations(shape, 2 * tokens) + 2 * tokens * sumOfSiteWidths(shape, 2) +
    10 * sumOfSiteWidths(shape, 3);
}

/** Through llama.cpp, at half the speed. Gram matrices add half, and the probes 4000 tokens. */
export function ggufCalibrationOperations(
  parameters: number,
  tokens = DEFAULT_CALIBRATION_TOKENS,
): number {
  return 4 * parameters * (1.5 * tokens + 4000);
}
