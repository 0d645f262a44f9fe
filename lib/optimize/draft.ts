// Makes drafts for a choice, and keeps the one with which it is measured to decode fastest.
import { formatBytes } from "../base/units.ts";
import { PruningError } from "../compress/prune/plan.ts";
import { describeSpeculation, type SpeculationTiming } from "../measure/speculation.ts";
import { describeDraft, resolveDraft, withCutHead } from "../variant/draft.ts";
import type { Variant } from "../variant/variant.ts";
import { describeCapacity, withMeasuredCapacity } from "./capacity.ts";
import { compressionSettingsOf } from "./inputs.ts";
import type { OptimizeRequest } from "./options.ts";
import type { Result } from "./result.ts";
import { servingOf } from "./serving.ts";
import { describeReplayed, TrafficRunner, type UserTraffic } from "./traffic.ts";

const FORMS = [{ precision: "q8" }, { precision: "q5" }, { precision: "q4" }];
const PRUNED_FORM = { precision: "q4", prune: 0.2 };
/** The share of the vocabulary that a cut head keeps. */
const CUT_HEAD_SHARE = 1 / 3;
/** A smaller gain is within the noise of the timing, and not worth a draft's memory. */
const LEAST_SPEEDUP = 1.1;

/** The forms of the model that `--draft` names. A compiled variant or a GGUF file has one. */
export async function buildDrafts(request: OptimizeRequest): Promise<Variant[] | undefined> {
  if (!request.draft) return undefined;
  const [model, settings] = [request.draft, compressionSettingsOf(request)];
  const drafts: Variant[] = [];
  for (const form of FORMS) drafts.push(await resolveDraft(model, { ...form, ...settings }));
  const smallest = drafts.at(-1)!;
  if (smallest.id === drafts[0].id) return [smallest];
  if (smallest.layout) {
    const tokens = Math.ceil(CUT_HEAD_SHARE * smallest.layout.shape.vocabSize);
    drafts.push(await withCutHead(smallest, tokens));
  }
  // Pruning without calibration loses far more than it saves.
  if (smallest.method !== "calibrated") return drafts;
  try {
    return [...drafts, await resolveDraft(model, { ...PRUNED_FORM, ...settings })];
  } catch (error) {
    if (error instanceof PruningError) return drafts;
    throw error;
  }
}

/** What a draft has to keep to. */
export interface DraftRules {
  /** The user named it, so it stays though it gains little. */
  isNamed: boolean;
  roomBytes: number;
  /** For a token of text that drafts badly. */
  maxMs: number;
}

export type DraftVerdict = Pick<Result, "draft" | "reasons" | "warnings">;

/** The fastest of the drafts that keeps to the rules, if it pays, and the words for that. */
export function bestDraft(
  drafts: readonly Variant[],
  timings: readonly SpeculationTiming[],
  { isNamed, roomBytes, maxMs }: DraftRules,
): DraftVerdict {
  const none = (why: string, matters = isNamed) =>
    matters ? { reasons: [], warnings: [why] } : { reasons: [why], warnings: [] };
  const fitting = timings.map((timing, index) => ({ variant: drafts[index], timing }))
    .filter(({ timing }) => timing.memory_bytes <= roomBytes)
    .sort((a, b) => b.timing.speedup - a.timing.speedup);
  if (!fitting.length) {
    if (!isNamed && !drafts.length) return { reasons: [], warnings: [] };
    return none(
      `No draft fits in the ${formatBytes(roomBytes)} that the choice leaves of --max-memory, ` +
        "so it has none.",
    );
  }
  const best = fitting.find(({ timing }) => timing.hard_text_ms_per_token! <= maxMs);
  if (!best) {
    return none(
      "The draft is left out: on text that drafts badly it takes " +
        `${fitting[0].timing.hard_text_ms_per_token} ms a token, too near to --max-latency-ms.`,
    );
  }
  const { variant, timing } = best;
  const about = describeDraft(variant);
  const pays = timing.speedup >= LEAST_SPEEDUP;
  if (!pays && !isNamed) {
    return none(`A draft did not pay: ${about} gave ${describeSpeculation(timing)}.`);
  }
  const { path, model, runtime, precision, prune, method, bytes } = variant;
  const facts = {
    head_tokens: variant.head_tokens,
    drafts_for: variant.drafts_for,
    trained: variant.trained,
  };
  const warning = "The draft gains little or nothing here. The server uses it only while it pays.";
  return {
    draft: { path, model, runtime, precision, prune, method, bytes, ...facts, ...timing },
    reasons: [
      `${about} drafts for it, in ${formatBytes(timing.memory_bytes)} more: ` +
      `${describeSpeculation(timing)}. On text that drafts badly it takes ` +
      `${timing.hard_text_ms_per_token!.toFixed(2)} ms.`,
    ],
    warnings: pays ? [] : [warning],
  };
}

/** The choice's memory was measured without its draft, so that stays only if the two fit together. */
export async function withFittingDraft(result: Result, leastTokens: number): Promise<Result> {
  const fitted = await withMeasuredCapacity(result, leastTokens);
  const capacity = fitted.choice!.capacity!;
  if (capacity.memory_bytes <= result.limits.max_memory_bytes!) {
    return {
      ...fitted,
      reasons: [...result.reasons, `The draft fits. ${describeCapacity(capacity)}`],
    };
  }
  const { draft: _, ...plain } = result;
  const reason = `The draft is left out, as the server takes ${
    formatBytes(capacity.memory_bytes)
  } with it.`;
  return { ...plain, reasons: [...result.reasons, reason] };
}

/** The choice's p95 was proved without its draft, so that stays only if it lowers the bound. */
export async function withProvedDraft(result: Result, traffic: UserTraffic): Promise<Result> {
  const { draft, ...plain } = result;
  const choice = result.choice!;
  const serving = { ...servingOf(result), speculation: true };
  const replay = await new TrafficRunner(traffic)
    .prove({ path: choice.path!, serving, draft: draft!.path }, choice.drift!);
  const pays = (replay.p95_bound_ms ?? Infinity) <= (choice.replay!.p95_bound_ms ?? Infinity);
  const verdict = pays
    ? "The draft is kept."
    : "The draft is left out, as it does not lower the p95.";
  const reasons = [...result.reasons, `${verdict} ${describeReplayed(replay)}`];
  return pays ? { ...result, choice: { ...choice, replay }, reasons } : { ...plain, reasons };
}
