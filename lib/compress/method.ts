import { InputError } from "../base/errors.ts";
import type { ExampleOptions } from "../model/examples.ts";

/** Part of every cache key. Raise it when the same inputs come to give other weights. */
export const ALGORITHM_VERSION = 3;
/** The same for the calibrated method alone, so that other variants keep their ids. */
export const CALIBRATION_VERSION = 6;
/** And for the statistics that are gathered through llama.cpp. */
export const GGUF_CALIBRATION_VERSION = 3;

/** Above this, calibration takes minutes on a CPU, and gathers only what a recipe needs. */
export const LARGE_MODEL_PARAMETERS = 1e9;

export const DEFAULT_CALIBRATION_TOKENS = 8192;

/** The backward pass costs three forward ones, so it reads only the start of the text. */
export function gradientTokens(calibrationTokens: number): number {
  return Math.min(2048, calibrationTokens);
}

/**
 * `calibrated` runs text through the model, and compensates and repairs with what it sees.
 * `quick` searches scales and prunes by weight size. `nearest` only rounds: it is the baseline.
 */
export const METHODS = ["calibrated", "quick", "nearest"] as const;
export type Method = typeof METHODS[number];

/** How to compress, as opposed to what to make. */
export interface CompressionSettings {
  /** Default: `calibrated`. */
  method?: Method;
  /** The path of prose or chats. Default: the text that ships with Lathe. */
  calibration?: string;
  calibrationTokens?: number;
  /** How to read those chats. */
  examples?: ExampleOptions;
}

export function methodFor({ method = "calibrated", calibration }: CompressionSettings): Method {
  if (!METHODS.includes(method)) {
    throw new InputError(`There is no method "${method}": use ${METHODS.join(", ")}`);
  }
  if (method !== "calibrated" && calibration !== undefined) {
    throw new InputError(`--method ${method} reads no text: leave out --calibration`);
  }
  return method;
}
