// The slots and the context that a variant is served with, and the memory that the server then takes.
import { note } from "../base/progress.ts";
import { formatBytes } from "../base/units.ts";
import type { Workload } from "../measure/workload.ts";
import type { Layout } from "../model/weights.ts";
import type { Predictor } from "../policy/predictor.ts";
import { DEFAULT_CONTEXT_TOKENS, type EngineSettings } from "../runtimes/engine.ts";
import { headCopyBytes } from "../runtimes/native/head_copy.ts";
import type { Recipe } from "../variant/variant.ts";
import { type Figures, misses, ranked } from "./budget.ts";
import type { Budget, Capacity, Limits, Result } from "./result.ts";
import { serverMemoryBytes } from "./server_memory.ts";
import { servingOf, slotsOf } from "./serving.ts";
import type { Setup } from "./traffic.ts";

/** A server with less room is of little use for a chat, so a smaller variant is taken instead. */
const LEAST_CONTEXT_TOKENS = 1024;
const CONTEXT_STEP_TOKENS = 512;
/** About what a server takes beyond a process that only runs the model. Measurements correct it. */
const SERVER_BYTES = 280 * 2 ** 20;

export interface ContextRange {
  least: number;
  most: number;
}

/** A variant with its settings, and the peak of a process that runs the workload on it. */
export interface ModelRun extends Pick<Recipe, "runtime"> {
  layout?: Layout;
  settings: EngineSettings;
  peakBytes: number;
}

/** `askedTokens` is a context that the user named, and `rowTokens` that of the longest request. */
export function contextRange(
  { prompt_tokens, output_tokens }: Workload,
  askedTokens?: number,
  rowTokens = 0,
): ContextRange {
  const usual = Math.max(LEAST_CONTEXT_TOKENS, Math.min(rowTokens, DEFAULT_CONTEXT_TOKENS));
  const least = Math.max(askedTokens ?? usual, prompt_tokens + output_tokens);
  return { least, most: askedTokens ? least : Math.max(least, DEFAULT_CONTEXT_TOKENS) };
}

export class CapacityPlanner {
  #serverBytes = SERVER_BYTES;

  constructor(
    private workload: Workload,
    private limits: Limits,
    private range: ContextRange,
  ) {}

  /** Under a limit on memory, with the least context that would do. */
  predict(run: ModelRun, predictor: Predictor): Capacity {
    const { least, most } = this.#rangeOf(run);
    const context_tokens = this.limits.max_memory_bytes === undefined ? most : least;
    const memory_bytes = this.#bytes(run, predictor, context_tokens);
    return { slots: this.#slots().slots, context_tokens, memory_bytes, basis: "predicted" };
  }

  /** The longest context that a real server keeps within the limit, or else the least. */
  async measure(run: ModelRun, predictor: Predictor, setup: Setup): Promise<Capacity> {
    const predicted = (tokens: number) => this.#bytes(run, predictor, tokens);
    const limitBytes = this.limits.max_memory_bytes!;
    const capacity = await measureCapacity(setup, this.#rangeOf(run), limitBytes, predicted);
    this.#serverBytes += capacity.memory_bytes - predicted(capacity.context_tokens);
    return capacity;
  }

  /** What an 8-bit cache is predicted to save, at the least context that would do. */
  savedByEightBits(run: ModelRun, predictor: Predictor): number {
    const bytes = (settings: EngineSettings) =>
      this.#bytes({ ...run, settings }, predictor, this.#rangeOf(run).least);
    return bytes(run.settings) - bytes({ ...run.settings, cache_type: "q8_0" });
  }

  #slots() {
    const memory_limited = this.limits.max_memory_bytes !== undefined;
    return slotsOf({ concurrency: this.workload.concurrency, memory_limited });
  }

  #rangeOf({ layout }: ModelRun): ContextRange {
    const capped = (tokens: number) => Math.min(tokens, layout?.shape.contextTokens ?? Infinity);
    return { least: capped(this.range.least), most: capped(this.range.most) };
  }

  /** The policy gives only what full contexts add to the workload's peak. */
  #bytes({ layout, runtime, settings, peakBytes }: ModelRun, predictor: Predictor, tokens: number) {
    if (!layout) return peakBytes + this.#serverBytes;
    const bytes = (settings: EngineSettings, workload: Workload) =>
      predictor.predict({ layout, runtime, settings, workload }).peak_memory_bytes;
    const concurrency = this.#slots().sequences;
    const full = { prompt_tokens: tokens - 1, output_tokens: 1, concurrency };
    const growthBytes = bytes({ ...settings, context_tokens: tokens }, full) -
      bytes(settings, this.workload);
    const headBytes = settings.engine === "lathe" ? headCopyBytes(layout.shape) : 0;
    return Math.round(peakBytes + this.#serverBytes + growthBytes + headBytes);
  }
}

/** The best entry that would lead if it took `savedBytes` less, and misses no other limit. */
export function keptOutByMemory<Entry>(
  bestFirst: readonly Entry[],
  figuresOf: (entry: Entry) => Figures,
  budget: Budget,
  savedBytes: (entry: Entry) => number,
): Entry | undefined {
  const isMissed = (entry: Entry) =>
    misses(figuresOf(entry), budget.limits).includes("max_memory_bytes");
  const shrunk = (entry: Entry): Figures => {
    const { bounds, ...figures } = figuresOf(entry);
    const max_memory_bytes = bounds.max_memory_bytes - (isMissed(entry) ? savedBytes(entry) : 0);
    return { ...figures, bounds: { ...bounds, max_memory_bytes } };
  };
  const [best] = ranked(bestFirst, shrunk, budget);
  return best && isMissed(best) && !misses(shrunk(best), budget.limits).length ? best : undefined;
}

/**
 * Finds the longest context within a limit, or else the least, in few measurements. Each one
 * corrects the predictions that pick the next.
 */
export async function fitContext(
  { least, most }: ContextRange,
  limitBytes: number,
  predict: (tokens: number) => number,
  measure: (tokens: number) => Promise<number>,
): Promise<{ tokens: number; bytes: number }> {
  let open = [least];
  while (open[0] < most) {
    const next = (Math.floor(open[0] / CONTEXT_STEP_TOKENS) + 1) * CONTEXT_STEP_TOKENS;
    open.unshift(Math.min(most, next));
  }
  let best: { tokens: number; bytes: number } | undefined;
  for (let errorBytes = 0;;) {
    const likely = open.find((tokens) => predict(tokens) + errorBytes <= limitBytes);
    if (best && !likely) return best;
    const tokens = likely ?? least;
    const bytes = await measure(tokens);
    const fits = bytes <= limitBytes;
    if (fits || tokens === least) best = { tokens, bytes };
    open = open.filter((other) => fits ? other > tokens : other < tokens);
    errorBytes = bytes - predict(tokens);
  }
}

async function measureCapacity(
  { serving, ...setup }: Setup,
  range: ContextRange,
  limitBytes: number,
  predict: (tokens: number) => number,
): Promise<Capacity> {
  const { slots } = slotsOf(serving);
  const { tokens, bytes } = await fitContext(range, limitBytes, predict, async (context_tokens) => {
    note(`Filling a server with ${describeSlots({ slots, context_tokens })}`);
    const settings = { ...serving.settings, context_tokens };
    const bytes = await serverMemoryBytes({ ...setup, serving: { ...serving, settings } });
    note(`  ${formatBytes(bytes)}`);
    return bytes;
  });
  return { slots, context_tokens: tokens, memory_bytes: bytes, basis: "measured" };
}

/** Measures a result's choice together with its draft, and shortens the context if it has to. */
export async function withMeasuredCapacity(result: Result, leastTokens: number): Promise<Result> {
  const choice = result.choice!;
  const most = choice.settings.context_tokens;
  const capacity = await measureCapacity(
    { path: choice.path!, serving: servingOf(result), draft: result.draft?.path },
    { least: Math.min(leastTokens, most), most },
    result.limits.max_memory_bytes!,
    () => 0,
  );
  const settings = { ...choice.settings, context_tokens: capacity.context_tokens };
  return { ...result, choice: { ...choice, settings, capacity } };
}

export function describeCapacity(capacity: Capacity): string {
  const [slots, bytes] = [describeSlots(capacity), formatBytes(capacity.memory_bytes)];
  return capacity.basis === "measured"
    ? `It is served with ${slots}. When all are full, the server takes at most ${bytes}.`
    : `With ${slots}, all full, its server is predicted to take ${bytes}.`;
}

function describeSlots({ slots, context_tokens }: Pick<Capacity, "slots" | "context_tokens">) {
  return `${slots} slot${slots > 1 ? "s" : ""} and a context of ${context_tokens} tokens`;
}
