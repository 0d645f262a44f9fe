// Variants' names and table cells.
import { counted, formatBytes, formatPercent } from "../base/units.ts";
import { STOCK_METHOD } from "../variant/stock.ts";
import type { Recipe } from "../variant/variant.ts";
import { figuresOf } from "../optimize/budget.ts";
import type { Outcome } from "../optimize/result.ts";
import { type Cell, figure, mebibytes, percent, ranged } from "./table.ts";

/** What the charts and tables need of a variant, whether from a choice or from a sweep. */
export type VariantSummary =
  & Pick<
    Outcome,
    keyof Recipe | "model" | "settings" | "bytes" | "measured" | "predicted"
  >
  & Partial<Pick<Outcome, "check" | "method">>;

export const OBJECTIVE_LABELS = {
  speed: "the fastest variant",
  oes: "the best OES",
  memory: "the least memory",
  quality: "the least loss",
};

/** Without the owner or the folders. */
export function shortName(model: string): string {
  return model.split(/[\\/]/).findLast(Boolean) ?? model;
}

export function recipeName({ runtime, precision, prune }: Recipe): string {
  return `${runtime} ${precision}${prune ? `, ${+(100 * prune).toFixed(1)}% pruned` : ""}`;
}

export { counted };

/** Names a variant among `all`, with the settings in which it may differ from them. */
export function nameOf(entry: VariantSummary, all: readonly VariantSummary[] = []): string {
  const { threads, gpu_layers, cache_type, flash_attention } = entry.settings;
  const base = (each: VariantSummary) =>
    `${shortName(each.model)} ${each.method === STOCK_METHOD ? "stock " : ""}${recipeName(each)}`;
  const twins = all.filter((each) => base(each) === base(entry));
  const varies = (key: keyof VariantSummary["settings"], among = twins) =>
    among.some(({ settings }) => settings[key] !== entry.settings[key]);
  const flash = flash_attention === undefined ? "auto" : flash_attention ? "on" : "off";
  return [
    base(entry),
    entry.settings.engine && `on ${entry.settings.engine}`,
    varies("threads", [...all]) && counted(threads, "thread"),
    gpu_layers && (gpu_layers === "auto" ? "GPU" : `${gpu_layers} GPU layers`),
    varies("cache_type") && `${cache_type ?? "default"} cache`,
    varies("flash_attention") && `flash attention ${flash}`,
    Reflect.get(entry.settings, "int8_batches") && "int8 batches",
  ].filter(Boolean).join(", ");
}

/** Results pass through JSON, so one variant is not always one object. */
export function isSame(a: VariantSummary, b: VariantSummary | null | undefined): boolean {
  const key = ({ model, runtime, precision, prune, method, settings }: VariantSummary) =>
    JSON.stringify([model, runtime, precision, prune, method, settings]);
  return !!b && key(a) === key(b);
}

export function summaryOf(entry: VariantSummary, all: readonly VariantSummary[] = []): string {
  const { latencyMs, memoryBytes, loss } = figuresOf(entry);
  return `${nameOf(entry, all)}: ${figure(latencyMs)} ms per token, ${formatBytes(memoryBytes)}, ` +
    `perplexity ${signedPercent(loss)}${entry.measured ? "" : " (predicted)"}`;
}

export function signedPercent(share: number): string {
  if (!Number.isFinite(share)) return "unknown";
  return `${share <= -0.0005 ? "-" : "+"}${formatPercent(Math.abs(share))}`;
}

export function speedCells({ measured }: VariantSummary): Record<string, Cell> {
  return {
    "ms per token": ranged(measured?.decode_ms_per_token, measured?.decode_ms_quartiles),
    "First token (ms)": ranged(measured?.first_token_ms, measured?.first_token_ms_quartiles),
    "Memory (MiB)": mebibytes(measured?.peak_memory_bytes),
  };
}

export function qualityCells({ measured }: VariantSummary): Record<string, Cell> {
  return {
    "Perplexity": ranged(measured?.perplexity, measured?.perplexity_interval),
    "Loss (%)": percent(measured?.quality_loss, measured?.quality_loss_interval),
    "KL": ranged(measured?.kl, measured?.kl_interval),
    "Same top token (%)": percent(measured?.top1_agreement, measured?.top1_agreement_interval),
    "Accuracy (%)": percent(measured?.accuracy, measured?.accuracy_interval),
    "OES": measured?.oes,
  };
}
