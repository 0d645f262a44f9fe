import { InputError } from "../base/errors.ts";
import { modelSpec, parameterCount, type Shape } from "../model/transformer.ts";

/** Part of every cache key. Raise it when the same inputs come to give other weights. */
export const ALGORITHM_VERSION = 3;

/** Above this, calibration takes so long on a CPU that it has to be asked for. */
export const LARGE_MODEL_PARAMETERS = 1e9;

export const DEFAULT_CALIBRATION_TOKENS = 8192;

/**
 * `calibrated` runs text through the model, and compensates and repairs with what it sees.
 * `quick` searches scales and prunes by weight size. `nearest` only rounds: it is the baseline.
 */
export const METHODS = ["calibrated", "quick", "nearest"] as const;
export type Method = typeof METHODS[number];

/** How to compress, as opposed to what to make. */
export interface CompressionSettings {
  /** Default: `calibrated`, but `quick` above a billion parameters unless `calibration` is given. */
  method?: Method;
  /** The path of a text file. Default: the text that ships with Lathe. */
  calibration?: string;
  calibrationTokens?: number;
}

export function methodFor(shape: Shape, { method, calibration }: CompressionSettings): Method {
  if (method === undefined) {
    return calibration !== undefined || parameterCount(shape) <= LARGE_MODEL_PARAMETERS
      ? "calibrated"
      : "quick";
  }
  if (!METHODS.includes(method)) {
    throw new InputError(`There is no method "${method}": use ${METHODS.join(", ")}`);
  }
  if (method !== "calibrated" && calibration !== undefined) {
    throw new InputError(`--method ${method} reads no text: leave out --calibration`);
  }
  return method;
}

/** The matrix arithmetic of one calibrated variant. Pruning runs the model three times over. */
export function calibrationFlops(
  shape: Shape,
  prunes: boolean,
  tokens = DEFAULT_CALIBRATION_TOKENS,
): number {
  const widths = modelSpec(shape).sublayers.flatMap((
    { hiddenWidth },
  ) => [shape.width, hiddenWidth]);
  const sumOfPowers = (power: number) => widths.reduce((sum, width) => sum + width ** power, 0);
  const pass = tokens * (2 * parameterCount(shape, "matrix") + 1.2 * sumOfPowers(2));
  return prunes ? 3.5 * pass + 10 * sumOfPowers(3) : pass + sumOfPowers(3);
}
