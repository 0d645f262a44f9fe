// The program that converts a cached checkpoint, or reads a new GGUF file through, for on_demand.ts.
// Either would hold up the server's answers, and leave its process larger.
import { answerRequests } from "../../base/channel.ts";
import { findEmbedder } from "../../embed/target.ts";
import type { EngineSettings } from "../../runtimes/engine.ts";
import { resolveTarget } from "../../variant/target.ts";

export interface PrepareRequest {
  target: string;
  settings?: Partial<EngineSettings>;
}

// A request for a model must never start a download.
Deno.env.set("HF_HUB_OFFLINE", "1");
await answerRequests<PrepareRequest>(async ({ target, settings }) =>
  (await findEmbedder(target) ?? await resolveTarget(target, settings)).path
);
