// Times a variant with and without drafts, on chats, in a process of its own.
import { RequestChannel } from "../base/channel.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import type { Variant } from "../variant/variant.ts";

export interface SpeculationRequest {
  variant: Variant;
  settings: EngineSettings;
  drafts: readonly Variant[];
}

/** For one greedy client. The times are those of decoding, drafts included. */
export interface SpeculationTiming {
  tokens_per_step: number;
  /** The share of drafted tokens that proved right. */
  acceptance: number;
  ms_per_token: number;
  plain_ms_per_token: number;
  speedup: number;
  /** What the draft adds to the process. */
  memory_bytes: number;
}

/** A timing for each draft. They take turns with plain decoding, chat by chat. */
export async function timeSpeculation(request: SpeculationRequest): Promise<SpeculationTiming[]> {
  await using child = new RequestChannel<SpeculationRequest, { timings: SpeculationTiming[] }>(
    import.meta.resolve("./speculation_child.ts"),
    `Cannot measure speculation on ${request.variant.model}`,
  );
  return (await child.ask(request)).timings;
}

export function describeSpeculation(timing: SpeculationTiming): string {
  return `${timing.tokens_per_step.toFixed(2)} tokens a step, and ${
    timing.ms_per_token.toFixed(2)
  } ms a token against ${timing.plain_ms_per_token.toFixed(2)} without`;
}
