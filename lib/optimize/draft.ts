// Makes drafts for a choice, and keeps the one with which it is measured to decode fastest.
import { note } from "../base/progress.ts";
import { formatBytes } from "../base/units.ts";
import { PruningError } from "../compress/prune/plan.ts";
import { describeSpeculation, timeSpeculation } from "../measure/speculation.ts";
import { describeRecipe } from "../variant/recipe.ts";
import { resolveDraft, withCutHead } from "../variant/draft.ts";
import { resolveTarget } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";
import { describeCapacity, withMeasuredCapacity } from "./capacity.ts";
import { compressionSettingsOf } from "./inputs.ts";
import type { OptimizeRequest } from "./options.ts";
import type { Outcome, Result } from "./result.ts";
import { servingOf } from "./serving.ts";
import { describeReplayed, TrafficRunner, type UserTraffic } from "./traffic.ts";

const FORMS = [{ precision: "q8" }, { precision: "q5" }, { precision: "q4" }];
const PRUNED_FORM = { precision: "q4", prune: 0.2 };
/** The share of the vocabulary that a cut head keeps. */
const CUT_HEAD_SHARE = 1 / 3;
/** A smaller gain is within the noise of the timing, and not worth a draft's memory. */
const LEAST_SPEEDUP = 1.1;
/** Below this size a step is not bound by its weights, so a copy with fewer bits saves little. */
const LEAST_SELF_DRAFTED_BYTES = 256 * 2 ** 20;
/** A copy of the model that is larger than this share of the choice cannot pay. */
const MAX_SELF_DRAFT_SHARE = 0.6;
const SELF_DRAFT = { precision: "q4", bitsPerWeight: 4.6 };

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

/** Adds the best of the named drafts to a result. With none named, one of its own if that pays. */
export async function withDraft(
  result: Result,
  named?: readonly Variant[],
  hasTime = true,
  time = timeSpeculation,
): Promise<Result> {
  const { choice, limits: { max_memory_bytes = Infinity } } = result;
  if (!choice?.measured || !(named || hasTime)) return result;
  const variant = await resolveTarget(choice.path!);
  const roomBytes = max_memory_bytes - choice.measured.peak_memory_bytes;
  const drafts = (named ?? await selfDrafts(result, choice, variant, roomBytes))
    .filter(({ bytes }) => bytes <= roomBytes);
  if (drafts.length) note(`Timing ${drafts.length === 1 ? "a draft" : `${drafts.length} drafts`}`);
  // A workload's context may be shorter than the chats.
  const settings = { ...choice.settings, context_tokens: 512, sequences: 1 };
  const timings = drafts.length ? await time({ variant, settings, drafts }) : [];
  const [best] = timings.map((timing, index) => {
    const { path, model, runtime, precision, prune, bytes, head_tokens } = drafts[index];
    return { path, model, runtime, precision, prune, bytes, head_tokens, ...timing };
  }).filter(({ memory_bytes }) => memory_bytes <= roomBytes).sort((a, b) => b.speedup - a.speedup);

  if (!best) {
    const warning = `No draft fits in the ${formatBytes(roomBytes)} that the choice leaves of ` +
      "--max-memory, so it has none.";
    return named ? { ...result, warnings: [...result.warnings, warning] } : result;
  }
  const cut = best.head_tokens ? `, with its head cut to ${best.head_tokens} tokens,` : "";
  const about = `${best.model} ${describeRecipe(best)}${cut}`;
  const pays = best.speedup >= LEAST_SPEEDUP;
  if (!pays && !named) {
    const reason = `A draft did not pay: ${about} gave ${describeSpeculation(best)}.`;
    return { ...result, reasons: [...result.reasons, reason] };
  }
  const reason = `${about} drafts for it, in ${formatBytes(best.memory_bytes)} more: ` +
    `${describeSpeculation(best)}.`;
  const warning = "The draft gains little or nothing here. The server uses it only while it pays.";
  return {
    ...result,
    draft: best,
    reasons: [...result.reasons, reason],
    warnings: [...result.warnings, ...pays ? [] : [warning]],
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

/** The smallest form of the choice's model that the search built, or else a new one in 4 bits. */
async function selfDrafts(
  { variants, objective, workload }: Result,
  choice: Outcome,
  { bytes, bits_per_weight, method }: Variant,
  roomBytes: number,
): Promise<Variant[]> {
  if (objective === "memory" || workload.concurrency > 1) return [];
  if (bytes < LEAST_SELF_DRAFTED_BYTES) return [];
  const maxBytes = Math.min(MAX_SELF_DRAFT_SHARE * bytes, roomBytes);
  const [built] = variants.filter((each) => each.model === choice.model && each.bytes <= maxBytes)
    .sort((a, b) => a.bytes - b.bytes);
  if (built) return [await resolveTarget(built.path!)];
  const { precision, bitsPerWeight } = SELF_DRAFT;
  if (bytes * bitsPerWeight / bits_per_weight > maxBytes) return [];
  // A file that came ready has no checkpoint to compile.
  const draft = method === "given" ? undefined : await resolveDraft(choice.model, { precision });
  return draft && draft.bytes <= maxBytes ? [draft] : [];
}
