// Every runtime, under the name that flags, manifests and stored rows give it.
import { z } from "zod";
import type { EngineSettings } from "./engine.ts";
import { GGUF } from "./gguf/runtime.ts";
import { ONNX } from "./onnx/runtime.ts";

export const RUNTIMES = { onnx: ONNX, gguf: GGUF };

export type RuntimeName = keyof typeof RUNTIMES;
export const RUNTIME_NAMES = Object.keys(RUNTIMES) as RuntimeName[];
export const RUNTIME_NAME = z.enum(RUNTIME_NAMES);

/** The engine of a stored timing or choice. */
export function engineOf(runtime: RuntimeName, { engine }: Partial<EngineSettings>): string {
  return engine ?? RUNTIMES[runtime].firstEngine;
}
