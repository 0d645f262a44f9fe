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

export type ToEngine =
  | { load: HostSpec | EmbedderSpec }
  | { submit: number; request: HostRequest }
  | { cancel: number }
  | { end: true };

export type FromEngine =
  | { ready: HostInfo }
  | SentError
  | { report: HostReport; cpuMs: number };
