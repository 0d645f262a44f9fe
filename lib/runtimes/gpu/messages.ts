// What a GPU's process is asked, and what it answers.
import type { Engine, EngineSettings, Feed, GpuUse } from "../engine.ts";
import type { Gpu } from "../llama_cpp/gpus.ts";

export type Cut =
  | { truncate: Parameters<Engine["truncate"]> }
  | { fork: Parameters<Engine["fork"]> };

export type Sizes = Pick<
  Engine,
  "vocabSize" | "contextTokens" | "sequences" | "stepTokens" | "gpuShare"
>;

export interface LoadRequest {
  path: string;
  settings: EngineSettings;
  /** Each step leaves its logits at the start of this file. A pipe would be many times slower. */
  logitsPath: string;
}

export type GpuRequest =
  | { list: true }
  | { load: LoadRequest }
  /** The cuts since the last step come first. */
  | { cuts: Cut[]; feeds: readonly Feed[] };

export interface GpuReply {
  gpus?: Gpu[];
  sizes?: Sizes;
  gpu?: GpuUse;
}
