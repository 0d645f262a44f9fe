// What the server and a model's process say to each other.
import type { SentError } from "../../base/channel.ts";
import type { Variant } from "../../variant/variant.ts";
import type { EngineSettings } from "../../runtimes/engine.ts";
import type { EmbedderTarget } from "../../embed/target.ts";
import type { HostInfo, HostOptions, HostReport, HostRequest } from "./host.ts";

export interface HostSpec extends Pick<HostOptions, "slots" | "speculate"> {
  variant: Variant;
  draft?: Variant;
  /** Starts no process to tokenize long prompts, keeps few grammars, and collects garbage early. */
  memoryLimited?: boolean;
  settings: EngineSettings;
}

export interface EmbedderSpec {
  target: EmbedderTarget;
  settings: EngineSettings;
}

/** The GPU failed, and the model or its draft goes on with the CPU. */
export interface Fallback {
  cause: string;
  /** What runs the model from now on. Absent if only the draft has moved. */
  engine?: string;
}

export type ToEngine =
  | { load: HostSpec | EmbedderSpec }
  | { submit: number; request: HostRequest }
  | { cancel: number }
  | { end: true };

export type FromEngine =
  | { ready: HostInfo }
  | { fallback: Fallback }
  | SentError
  | { report: HostReport; cpuMs: number };
