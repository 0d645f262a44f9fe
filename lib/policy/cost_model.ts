import { type HostSpeeds, type Speeds, speedsWith } from "../host/profile.ts";
import type { Terms } from "../math/ridge.ts";
import { sum } from "../math/stats.ts";
import type { Footprint } from "../measure/footprint.ts";
import type { FullSettings } from "../runtimes/engine.ts";
import type { Workload } from "../measure/workload.ts";
import { engineOf, ENGINES, RUNTIME_NAMES, type RuntimeName } from "../runtimes/registry.ts";

export const TARGETS = ["decode_ms_per_token", "first_token_ms", "peak_memory_bytes"] as const;
export type Target = typeof TARGETS[number];

/** All that a prediction is about, short of the host. */
export interface Case {
  runtime: RuntimeName;
  footprint: Footprint;
  settings: FullSettings;
  workload: Workload;
}

/** A policy has a part for each engine. Those of the first release go by their runtime's name. */
export const POLICY_PARTS = [...RUNTIME_NAMES, "lathe"] as const;
export type PolicyPart = typeof POLICY_PARTS[number];

export function partOf(
  { runtime, settings }: { runtime: RuntimeName; settings: Partial<FullSettings> },
): PolicyPart {
  return settings.engine === "lathe" ? settings.engine : runtime;
}

/** One part of a time or of a memory size, as physics alone would have it. */
export interface Cost {
  kind: string;
  amount: number;
  /** What it depends on most: a weight type, or a kind of attention. */
  detail?: string;
  /** The learned factors that scale it. One that is known exactly has none. */
  names: string[];
}

const CACHE_VALUE_BYTES = { f32: 4, f16: 2, q8_0: 34 / 32 };
/** A sequence of a recurrent model holds about so many, in order to be cut back. */
const KEPT_STATES = 5;
/** Matrix kernels take rows in groups of this many, and the others singly. */
const ROW_GROUP = 4;
const KERNEL_KINDS = ["vector", "setup", "rows", "odd rows", "vector ends", "row ends"];

/** The names in these costs are the keys of stored policies: never change what one means. */
export function costsOf(target: Target, each: Case, host: HostSpeeds): Cost[] {
  const costs = target === "peak_memory_bytes"
    ? memoryCosts(each)
    : timeCosts(target, each, speedsWith(host, each.settings.threads), host.one_thread);
  return costs.filter(({ amount }) => amount > 0);
}

/** `factors` are logarithms. One that training never saw is 0, so the kind's own then decides. */
export function scaled({ amount, names }: Cost, factors: Terms): number {
  let log = 0;
  for (const name of names) log += factors[name] ?? 0;
  return amount * Math.exp(log);
}

/** Whether a factor only refines a broader one, and so is expected to be small. */
export function isDetail(name: string): boolean {
  return name.includes(":");
}

function cost(kind: string, amount: number, ...details: string[]): Cost {
  const names = [kind, ...details.map((detail) => `${kind}: ${detail}`)];
  // A type that is slow to unpack is slow in all of its kernels.
  if (KERNEL_KINDS.includes(kind)) names.push(`kernel ${details[0]}`);
  return { kind, amount, detail: details[0], names };
}

export function estimate(costs: readonly Cost[], factors: Terms): number {
  return costs.reduce((total, cost) => total + scaled(cost, factors), 0);
}

/** The share of the estimate that is not known exactly. Corrections apply to it alone. */
export function fittedShare(costs: readonly Cost[], factors: Terms): number {
  return estimate(costs.filter(({ names }) => names.length), factors) / estimate(costs, factors);
}

/** The weights that every step reads. */
export function readBytes({ weights }: Footprint): number {
  return sum(weights.map(({ bits, layers, head }) => (layers + head) * bits / 8));
}

export function executionOf({ runtime, footprint, settings }: Case) {
  const types = footprint.weights.map(({ type }) => type);
  const execution = ENGINES[engineOf(runtime, settings)].execution(settings, types);
  const attention = execution.flashAttention ? "flash" : "plain";
  const mode = `${attention} ${execution.cacheType}`;
  return { ...execution, attention, mode, valueBytes: CACHE_VALUE_BYTES[execution.cacheType] };
}

function timeCosts(target: Target, each: Case, speeds: Speeds, serial: Speeds): Cost[] {
  const { footprint: model, settings, workload } = each;
  const execution = executionOf(each);
  const { prompt_tokens: prompt, output_tokens: output, concurrency } = workload;
  const decoding = target === "decode_ms_per_token";
  const others = concurrency - 1;
  const steps = decoding ? 1 : Math.ceil(prompt / Math.max(1, execution.stepTokens - others));
  // Totals over the steps: tokens through the layers, and rows through the head.
  const tokens = decoding ? concurrency : prompt + steps * others;
  const logitRows = decoding ? concurrency : 1 + steps * others;
  const readMs = (bytes: number) => bytes / speeds.bandwidth_gb_per_s / 1e6;
  const floatMs = (operations: number) => operations / speeds.gflops / 1e6;
  const serialMs = (operations: number) => operations / serial.gflops / 1e6;

  const costs: Cost[] = [];
  const threads = settings.threads === 1 ? ["alone"] : [];
  const add = (kind: string, amount: number, ...details: string[]) =>
    costs.push(cost(kind, amount, ...details, ...threads));

  const runs = execution.promptsApart && !decoding
    ? [
      { count: steps, tokens: prompt, logitRows: 1 },
      ...others ? [{ count: steps, tokens: steps * others, logitRows: steps * others }] : [],
    ]
    : [{ count: steps, tokens, logitRows }];
  const multiply = (type: string, bits: number, weights: number, rows: number, count: number) => {
    const productMs = 2 * weights / (bits < 16 ? speeds.int8_gops : speeds.gflops) / 1e6;
    const streamMs = readMs(count * weights * bits / 8);
    // A narrow matrix gives its kernel little to spread the fixed costs over.
    add(rows === 1 ? "vector ends" : "row ends", floatMs(150 * weights * rows / model.width), type);
    if (execution.overlapsReads) {
      // The slower of the two sets the pace: the parts add up to a rounded maximum.
      const totalMs = Math.hypot(streamMs, productMs * rows);
      add("stream", streamMs ** 2 / totalMs, type);
      return add("rows", (productMs * rows) ** 2 / totalMs, type);
    }
    add("stream", streamMs, type);
    // One row has its own kernel. More rows cost a set-up, and then less for each.
    add(rows === 1 ? "vector" : "setup", productMs, type);
    if (rows === 1) return;
    add("rows", productMs * (rows - rows % ROW_GROUP), type);
    add("odd rows", productMs * (rows % ROW_GROUP), type);
  };
  // Only tokens that need logits go through layers that share a cache. llama.cpp skips the others
  // only where it has one sequence.
  const late = execution.pageTokens || settings.sequences === 1 ? model.sharing_share ?? 0 : 0;
  for (const run of runs) {
    for (const { type, bits, layers, head } of model.weights) {
      multiply(type, bits, (1 - late) * layers, run.tokens, run.count);
      if (late) multiply(type, bits, late * layers, run.logitRows, 1);
      multiply(type, bits, head, run.logitRows, 1);
    }
  }

  // A shared cache is masked: every token meets every cell.
  const { flashAttention: flash, mode, valueBytes, sharedCacheRun: run } = execution;
  const ownCells = decoding ? prompt + output / 2 : prompt / 2;
  const cells = decoding ? concurrency * ownCells : others * prompt + prompt * (1 + 1 / steps) / 2;
  const met = run ? Math.ceil(cells / run) * run : ownCells;
  const heads = model.layers * model.heads;
  const batch = decoding ? others ? ["batch"] : [] : tokens >= 64 ? ["long"] : [];
  const grouped = model.heads > model.kv_heads ? ["grouped"] : [];
  const details = [mode, ...batch.map((word) => `${word} ${mode}`), ...grouped];
  add("cache", readMs(steps * cells * cacheValues(model) * valueBytes), ...details);
  const attended = flash && decoding ? ownCells : flash ? ownCells + 32 : met;
  add("attention", floatMs(8 * heads * model.head_width * tokens * attended), ...details);
  add("scores", floatMs(64 * heads * tokens * met), execution.attention);

  // A state is read and written once a step, and takes seven operations a value for each token.
  const { state_values: state = 0 } = model;
  add("state", readMs(8 * state * steps * concurrency) + floatMs(7 * state * tokens));

  const style = model.family === "gpt2" ? "gpt2" : "llama";
  add("layer", serialMs(2e6 * model.layers * steps * runs.length), style);
  add("head", serialMs(2e4 * heads * steps));
  add("elements", floatMs(100 * model.layers * tokens * (model.mlp_width + model.width)), style);
  add("logits", serialMs(100 * model.vocab_size * logitRows));
  add("step", serialMs(1e7 * steps));
  return costs;
}

function memoryCosts(each: Case): Cost[] {
  const { footprint: model, settings, workload } = each;
  const { pageTokens, sharedCacheRun, valueBytes, ...execution } = executionOf(each);
  const { prompt_tokens: prompt, output_tokens: output, concurrency } = workload;
  const costs: Cost[] = [];
  const add = (...parts: Parameters<typeof cost>) => costs.push(cost(...parts));
  add("process", 100 * 2 ** 20);
  add("tokenizer", 1000 * model.vocab_size);
  add("graph", 2 ** 19 * model.layers);
  add("logits", 32 * model.vocab_size * concurrency);
  const states = KEPT_STATES * 4 * (model.state_values ?? 0) * concurrency;
  costs.push({ kind: "state", amount: states, names: [] });
  if (pageTokens) {
    add("scratch", 1024 * (model.mlp_width + model.width));
    // Known to the byte. A factor that was fitted on short contexts would only spoil long ones.
    const cells = concurrency * pageTokens * Math.ceil((prompt + output) / pageTokens);
    return [
      ...costs,
      { kind: "weights", amount: heldBytes(model), names: [] },
      { kind: "cache", amount: cells * cacheValues(model) * valueBytes, names: [] },
    ];
  }
  for (const { type, bits, layers, head, tables } of model.weights) {
    add("weights", layers * bits / 8, type);
    // While it loads, a runtime may hold a matrix both as stored and as its kernels want it.
    add("repacking", layers / model.layers * bits / 8, type);
    add("output head", head * bits / 8, type, model.tied_head ? "tied" : "untied");
    add("tables", tables * bits / 8, type);
  }
  const cells = concurrency * (prompt + output);
  const heldCells = sharedCacheRun
    ? settings.sequences * Math.min(settings.context_tokens, model.context_tokens)
    : cells;
  add("cache", heldCells * cacheValues(model) * valueBytes);
  const stepTokens = Math.min(execution.stepTokens, prompt + concurrency - 1);
  add("activations", 16 * stepTokens * (model.mlp_width + model.width));
  add("new cells", 4 * stepTokens * cacheValues(model));
  // Flash attention keeps no scores, and only one mask for all heads.
  const pairs = stepTokens * (sharedCacheRun ? cells : prompt + output);
  if (execution.flashAttention) add("mask", 6 * pairs);
  else add("scores", 8 * model.heads * pairs, execution.attention);
  return costs;
}

export function heldBytes({ weights }: Footprint): number {
  return sum(weights.map(({ bits, layers, head, tables }) => (layers + head + tables) * bits / 8));
}

function cacheValues({ layers, kv_heads, head_width }: Footprint): number {
  return 2 * layers * kv_heads * head_width;
}
