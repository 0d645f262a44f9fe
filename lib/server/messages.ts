// What the server and a model's process say to each other.
import type { SentError } from "../base/channel.ts";
import type { Variant } from "../variant/variant.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import type { GenerationRequest, Report } from "../generate/protocol.ts";
import type { HostInfo, HostOptions } from "./host.ts";

export interface HostSpec extends Pick<HostOptions, "slots" | "speculate"> {
  variant: Variant;
  draft?: Variant;
  settings: EngineSettings;
}

export type ToEngine =
  | { load: HostSpec }
  | { submit: number; request: GenerationRequest }
  | { cancel: number }
  | { end: true };

export type FromEngine =
  | { ready: HostInfo }
  | SentError
  | { report: Report; cpuMs: number };
