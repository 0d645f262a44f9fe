import { InputError } from "../base/errors.ts";
import type { ExampleOptions } from "../model/examples.ts";

/** Part of every cache key. Raise it when the same inputs come to give other weights. */
export const ALGORITHM_VERSION = 4;
/** The same for the calibrated method alone, so that other variants keep their ids. */
export const CALIBRATION_VERSION = 8;

/** Above this, calibration takes minutes on a CPU, and gathers only what a recipe needs. */
export const LARGE_MODEL_PARAMETERS = 1e9;

export const DEFAULT_CALIBRATION_TOKENS = 8192;

/** A large model reads half as much of the built-in text, which saves minutes. */
export function calibrationTokensFor(settings: CompressionSettings, parameters: number): number {
  const halves = parameters > LARGE_MODEL_PARAMETERS && settings.calibration === undefined;
  return settings.calibrationTokens ?? DEFAULT_CALIBRATION_TOKENS / (halves ? 2 : 1);
}

/** What the stock method reads, of the built-in text. */
export const IMPORTANCE_TOKENS = 2048;

/** The backward pass costs three forward ones, so it reads only the start of the text. */
export function gradientTokens(calibrationTokens: number): number {
  return Math.min(2048, calibrationTokens);
}

/**
 * `calibrated` runs text through the model, and compensates and repairs with what it sees.
 * `quick` searches scales and prunes by weight size. `nearest` only rounds: it is the baseline.
 */
export const METHODS = ["calibrated", "quick", "nearest"] as const;
/** `stock` is llama-quantize with an importance matrix, and nothing of Lathe's own. */
export type Method = typeof METHODS[number] | "stock";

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

export function methodFor(settings: CompressionSettings): Method {
  const { method = "calibrated" } = settings;
  if (method !== "stock" && !METHODS.includes(method)) {
    throw new InputError(`There is no method "${method}": use ${METHODS.join(", ")} or stock`);
  }
  if (method !== "calibrated") refuseCalibration(settings, `--method ${method} does not calibrate`);
  return method;
}

/** For where no calibration will run: an option that asks for it would be ignored. */
export function refuseCalibration(settings: CompressionSettings, reason: string): void {
  const flags = [
    settings.calibration !== undefined && "--calibration",
    settings.calibrationTokens !== undefined && "--calibration-tokens",
    settings.method === "calibrated" && "--method calibrated",
  ].filter(Boolean);
  if (flags.length) throw new InputError(`${reason}: leave out ${flags.join(" and ")}`);
}
