import { digest } from "../base/files.ts";
import type { Terms } from "../math/ridge.ts";
import { sum } from "../math/stats.ts";
import type { Footprint } from "../measure/footprint.ts";
import type { TimingRow } from "../measure/rows.ts";
import {
  type Case,
  type Cost,
  estimate,
  executionOf,
  partOf,
  readBytes,
  scaled,
} from "./cost_model.ts";

/** A row that a policy can learn from. */
export type Observation = TimingRow & Case;

/** Policies are about the CPU as today's engines use it, and need to know a model's shape. */
export function observations(rows: readonly { kind: string }[]): Observation[] {
  return (rows as TimingRow[])
    .filter((row) => row.kind === "timing" && row.footprint && row.settings.gpu_layers === 0)
    .filter(({ settings }) => !("int8_batches" in settings && settings.int8_batches))
    .map((row) => ({ ...row, footprint: row.footprint!, runtime: row.variant.runtime }));
}

/** Equal for a model at every precision and pruning, so that it can be held out whole. */
export function shapeName({ family, layers, width, vocab_size }: Footprint): string {
  return `${family} ${layers}×${width}, vocabulary ${vocab_size}`;
}

export function caseKey(each: Case): string {
  const { footprint, settings: { engine: _, ...settings }, workload } = each;
  return digest(partOf(each), footprint, settings, workload);
}

/** The sizes whose trained range a policy records. */
export function extentsOf({ footprint, settings, workload }: Case): Record<string, number> {
  return {
    parameters: sum(footprint.weights.map(({ layers, head, tables }) => layers + head + tables)),
    layers: footprint.layers,
    width: footprint.width,
    vocab_size: footprint.vocab_size,
    threads: settings.threads,
    prompt_tokens: workload.prompt_tokens,
    total_tokens: workload.prompt_tokens + workload.output_tokens,
    concurrency: workload.concurrency,
  };
}

/** The kernels that a case runs on: its weight types and its kind of attention. */
export function kernelsOf(each: Case): string[] {
  const used = each.footprint.weights.filter(({ layers, head }) => layers + head > 0);
  return [
    ...used.map(({ type }) => `${type} weights`),
    `${executionOf(each).mode} attention`,
  ];
}

/** What the forest sees, by name. A stored forest knows the first so many: add only at the end. */
export function forestFeatures(each: Case, costs: readonly Cost[], factors: Terms) {
  const { footprint: model, settings, workload } = each;
  const total = estimate(costs, factors);
  const share = (...kinds: string[]) =>
    estimate(costs.filter(({ kind }) => kinds.includes(kind)), factors) / total;
  const read = sum(model.weights.map(({ layers, head }) => layers + head));
  return {
    read_bytes: readBytes(model),
    bits_per_weight: 8 * readBytes(model) / read,
    head_share: sum(model.weights.map(({ head }) => head)) / read,
    width: model.width,
    layers: model.layers,
    query_group: model.heads / model.kv_heads,
    threads: settings.threads,
    prompt_tokens: workload.prompt_tokens,
    concurrency: workload.concurrency,
    flash_attention: Number(executionOf(each).flashAttention),
    stream_share: share("stream", "weights"),
    attention_share: share("cache", "attention", "scores"),
    vocab_size: model.vocab_size,
    product_share: share("rows", "vector", "setup", "odd rows"),
    fixed_share: share("process", "tokenizer", "graph", "layer", "step"),
    logit_share: share("logits"),
    step_share: share("activations", "new cells", "elements"),
    cells: workload.concurrency * (workload.prompt_tokens + workload.output_tokens),
    mlp_width: model.mlp_width,
    estimate: total,
  };
}

/** The share of the estimate that falls under each name that `namesOf` gives to a cost. */
export function sharesOf(
  costs: readonly Cost[],
  factors: Terms,
  namesOf: (cost: Cost) => string[],
): Terms {
  const total = estimate(costs, factors);
  const shares: Terms = {};
  for (const cost of costs) {
    const share = scaled(cost, factors) / total;
    for (const name of namesOf(cost)) shares[name] = (shares[name] ?? 0) + share;
  }
  return shares;
}
