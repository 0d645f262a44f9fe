// Variants' names and table cells.
import { counted, formatBytes, formatPercent } from "../base/units.ts";
import { engineOf } from "../runtimes/registry.ts";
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
  & Partial<Pick<Outcome, "check" | "method" | "capacity" | "chat" | "misses">>
  /** Its quality is that of the same file on another engine. */
  & { onlyTimed?: boolean };

export const ONLY_TIMED = "only timed: its quality was scored on the other engine";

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

export function engineName({ runtime, settings }: Pick<Outcome, "runtime" | "settings">): string {
  const engine = engineOf(runtime, settings);
  return engine === "lathe" ? "Lathe's engine" : engine === "onnxruntime" ? "ONNX Runtime" : engine;
}

/** Names a variant among `all`, with the settings in which it may differ from them. */
export function nameOf(entry: VariantSummary, all: readonly VariantSummary[] = []): string {
  const { threads, gpu_layers, cache_type, flash_attention } = entry.settings;
  const base = (each: VariantSummary) =>
    `${shortName(each.model)} ${each.method === STOCK_METHOD ? "stock " : ""}${recipeName(each)}`;
  const twins = all.filter((each) =>
    base(each) === base(entry) && engineName(each) === engineName(entry)
  );
  const varies = (key: keyof VariantSummary["settings"], among = twins) =>
    among.some(({ settings }) => settings[key] !== entry.settings[key]);
  const flash = flash_attention === undefined ? "auto" : flash_attention ? "on" : "off";
  return [
    base(entry),
    entry.settings.engine && `on ${engineName(entry)}`,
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

/** The few figures of quality that a choice is made by. */
export function lossCells({ measured, onlyTimed }: VariantSummary): Record<string, Cell> {
  return onlyTimed ? {} : {
    "Loss (%)": percent(measured?.quality_loss, measured?.quality_loss_interval),
    "KL": ranged(measured?.kl, measured?.kl_interval),
    "OES": measured?.oes,
  };
}

export function qualityCells(entry: VariantSummary): Record<string, Cell> {
  const { measured, onlyTimed } = entry;
  return onlyTimed ? {} : {
    "Perplexity": ranged(measured?.perplexity, measured?.perplexity_interval),
    ...lossCells(entry),
    "Same top token (%)": percent(measured?.top1_agreement, measured?.top1_agreement_interval),
    "Accuracy (%)": percent(measured?.accuracy, measured?.accuracy_interval),
  };
}
