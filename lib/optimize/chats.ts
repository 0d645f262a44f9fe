// The last round: the best finalists and the stock file answer chats as a server would, with drafts.
import { note } from "../base/progress.ts";
import { availableMemoryBytes } from "../host/limits.ts";
import { sum } from "../math/stats.ts";
import type { Drift } from "../measure/drift.ts";
import { type ChatTiming, timeChats } from "../measure/speculation.ts";
import { shareGpus } from "../variant/device.ts";
import type { Variant } from "../variant/variant.ts";
import { bestDraft, type DraftVerdict } from "./draft.ts";
import { findDrafts } from "./draft_search.ts";
import type { OptimizeRequest } from "./options.ts";
import type { Trial } from "./trials.ts";

/** A workload's context may be shorter than the chats. */
const CHAT_SETTINGS = { context_tokens: 512, sequences: 1 };

/** How a variant does on chats: without a draft, and with the best that it may have. */
export interface Chatted extends DraftVerdict {
  chat: ChatTiming;
}

export interface ChatRound {
  request: OptimizeRequest;
  /** Those that may be chosen, the leader first. */
  contenders: Trial[];
  stock?: Trial;
  built: Variant[];
  drift: Drift;
  /** For making a draft. */
  seconds: number;
}

/** Empty where chats could neither change the choice nor say anything of its gain. */
export async function holdChats(round: ChatRound): Promise<Map<Trial, Chatted>> {
  const { request, contenders, stock, built, drift } = round;
  const { max_memory_bytes = Infinity, max_latency_ms = Infinity } = request.budget.limits;
  const roomOf = ({ timing }: Trial) => max_memory_bytes - timing.peak_memory_bytes;
  const drafts = new Map<Trial, Variant[]>();
  for (const trial of contenders) {
    // The leader's drafts suit any form of its model. Another model gets no time for its own.
    const room = { bytes: roomOf(trial), seconds: drafts.size ? 0 : round.seconds, built };
    const isKin = trial.variant.model === contenders[0].variant.model;
    const found = isKin && drafts.get(contenders[0]) ||
      await findDrafts(request, trial.variant, room);
    drafts.set(trial, found.filter(({ bytes }) => bytes <= room.bytes));
  }
  const field = await fitting([...new Set([contenders[0], stock ?? [], ...contenders].flat())]);
  // One client's chats say nothing of many clients, or of the user's own requests.
  const isTelling = field.length > 1 && request.workload.concurrency === 1 && !request.requests;
  const hasDrafts = request.draft || drafts.get(contenders[0])!.length;
  if (!isTelling && !hasDrafts) return new Map();

  note(`Timing chats${hasDrafts ? ", with drafts" : ""}`);
  const entrants = (isTelling ? field : field.slice(0, 1)).map((trial) => ({
    variant: trial.variant,
    settings: { ...trial.tuning.settings, ...CHAT_SETTINGS },
    drafts: drafts.get(trial) ?? [],
    speculates: true,
  }));
  return new Map((await timeChats(entrants)).map(({ alone, drafted }, at) => {
    const verdict = bestDraft(entrants[at].drafts, drafted, {
      isNamed: !!request.draft,
      roomBytes: roomOf(field[at]),
      maxMs: max_latency_ms / (1 + drift.decode),
    });
    return [field[at], { chat: alone, ...verdict }];
  }));
}

/** The first, and as many after it as there is memory for. */
async function fitting(trials: Trial[]): Promise<Trial[]> {
  const bytes = sum(trials.map(({ timing }) => timing.peak_memory_bytes));
  const runs = trials.map(({ variant, tuning: { settings } }) => ({ variant, settings }));
  const fits = bytes <= 0.8 * availableMemoryBytes() && await shareGpus(runs);
  return fits || trials.length === 1 ? trials : await fitting(trials.slice(0, -1));
}
