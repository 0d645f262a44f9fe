// Times variants with and without drafts, on chats, in a process of their own.
import { RequestChannel } from "../base/channel.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import type { Variant } from "../variant/variant.ts";

export interface ChatEntrant {
  variant: Variant;
  settings: EngineSettings;
  drafts: readonly Variant[];
  /** Whether it still guesses ahead without a draft, as a server does. */
  speculates?: boolean;
}

/** For one greedy client. The times are those of decoding, guesses included. */
export interface ChatTiming {
  tokens_per_step: number;
  ms_per_token: number;
}

export interface SpeculationTiming extends ChatTiming {
  /** The share of drafted tokens that proved right. */
  acceptance: number;
  /** Without the draft. */
  plain_ms_per_token: number;
  speedup: number;
  /** On random text, which no draft can guess. Absent from what the first releases stored. */
  hard_text_ms_per_token?: number;
  /** What the draft adds to the process. */
  memory_bytes: number;
}

export interface ChatTimings {
  alone: ChatTiming;
  /** For each draft. */
  drafted: SpeculationTiming[];
}

/** All are in memory at once, and take turns chat by chat. */
export async function timeChats(entrants: readonly ChatEntrant[]): Promise<ChatTimings[]> {
  await using child = new RequestChannel<readonly ChatEntrant[], ChatTimings[]>(
    import.meta.resolve("./speculation_child.ts"),
    `Cannot time chats on ${entrants[0].variant.model}`,
  );
  return await child.ask(entrants);
}

export async function timeSpeculation(entrant: ChatEntrant): Promise<SpeculationTiming[]> {
  return (await timeChats([entrant]))[0].drafted;
}

export function describeSpeculation(timing: SpeculationTiming): string {
  return `${timing.tokens_per_step.toFixed(2)} tokens a step, and ${
    timing.ms_per_token.toFixed(2)
  } ms a token against ${timing.plain_ms_per_token.toFixed(2)} without`;
}
