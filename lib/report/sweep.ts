// Groups stored measurements into scenarios that can be compared.
import { digest } from "../base/files.ts";
import { paretoFront } from "../math/pareto.ts";
import type { Quality } from "../measure/quality.ts";
import {
  isDisturbed,
  type QualityRow,
  type Row,
  SYNTHETIC,
  type TimingRow,
} from "../measure/rows.ts";
import type { Workload } from "../measure/workload.ts";
import { figuresOf, misses, ranked } from "../optimize/budget.ts";
import type { Budget } from "../optimize/result.ts";
import type { Comparison } from "./frontier.ts";
import { mebibytes, Table } from "./table.ts";
import { lossCells, nameOf, ONLY_TIMED, speedCells, type VariantSummary } from "./variants.ts";

/** Variants that were timed on one host under one workload, and scored on one text. */
export interface Scenario extends Comparison {
  host: Row["host"];
  workload: Workload;
  /** The model whose uncompressed perplexity the losses are taken from: the best there is. */
  reference: string;
  tokens: number;
}

/** Joins timings with quality. The scenario with the most variants comes first. */
export function scenariosOf(rows: readonly Row[]): Scenario[] {
  const real = rows.filter(({ variant }) => variant.method !== SYNTHETIC)
    .toSorted((a, b) => a.time.localeCompare(b.time));
  return [...Map.groupBy(real, ({ host }) => host.key).values()].flatMap((own) => {
    const scored = own.filter((row) => row.kind === "quality");
    const timed = latestTimings(own.filter((row) => row.kind === "timing"));
    return [...Map.groupBy(scored, textOf).values()].flatMap((scores) =>
      [...Map.groupBy(timed, ({ workload }) => digest(workload)).values()]
        .flatMap((timings) => scenarioOf(timings, scores) ?? [])
    );
  }).sort((a, b) =>
    b.variants.length - a.variants.length || a.workload.concurrency - b.workload.concurrency ||
    a.workload.prompt_tokens - b.workload.prompt_tokens
  );
}

/** The scenario with the variant that `optimize` would pick from it, or with none if none fits. */
export function chosen<T extends Comparison>(scenario: T, budget: Budget): T {
  const [best] = ranked(scenario.variants.filter(({ check }) => !check?.fault), figuresOf, budget);
  const choice = best && !misses(figuresOf(best), budget.limits).length ? best : null;
  return { ...scenario, choice, limits: budget.limits };
}

export function scenarioTable({ variants, frontier }: Comparison, title: string): Table {
  return new Table(
    title,
    variants.map((each) => ({
      "Variant": nameOf(each, variants),
      "On the frontier": frontier.includes(each),
      ...speedCells(each),
      "With full contexts (MiB)": mebibytes(each.capacity?.memory_bytes),
      ...lossCells(each),
      "File (MiB)": mebibytes(each.bytes),
      "Note": [isDisturbed(each.measured!) && "timed on a busy host", each.onlyTimed && ONLY_TIMED]
        .filter(Boolean).join("; "),
    })),
  );
}

/** One for each variant, settings and workload: the last from a quiet moment, if there was one. */
export function latestTimings(rows: readonly TimingRow[]): TimingRow[] {
  const key = ({ host, variant, settings, workload }: TimingRow) =>
    digest(host.key, variant.id, settings, workload);
  return [...Map.groupBy(rows, key).values()]
    .map((same) => same.findLast(({ measured }) => !isDisturbed(measured)) ?? same.at(-1)!);
}

const isOne = (ratio: number) => Math.abs(ratio - 1) < 1e-9;
const qualityOf = (row: QualityRow) => row.quality as unknown as Quality;

/** Equal counts of scored tokens and bytes mean one text and one tokenizer, whatever the model. */
function textOf(row: QualityRow): string {
  const { tokens, window_tokens, perplexity, bits_per_byte } = qualityOf(row);
  const bytes = Math.round(tokens * Math.log2(perplexity) / bits_per_byte);
  return bytes ? digest(tokens, window_tokens, bytes) : row.evaluation;
}

function scenarioOf(timings: TimingRow[], scores: QualityRow[]): Scenario | undefined {
  const baseOf = (row: QualityRow) => qualityOf(row).baseline_perplexity ?? row.quality.perplexity;
  const best =
    scores.toSorted((a, b) =>
      baseOf(a) - baseOf(b) || a.quality.perplexity - b.quality.perplexity
    )[0];
  const byVariant = new Map(scores.map((row) => [row.variant.id, qualityOf(row)]));
  const variants = timings.flatMap(({ variant, settings, measured }): VariantSummary[] => {
    const quality = byVariant.get(variant.id);
    if (!quality) return [];
    const oes = 1000 / (measured.decode_ms_per_token * quality.perplexity);
    const figures = { ...measured, ...against(baseOf(best), quality), oes };
    return [{ ...variant, settings, predicted: null, measured: figures }];
  }).sort((a, b) => figuresOf(a).latencyMs - figuresOf(b).latencyMs);
  if (!variants.length) return undefined;
  return {
    variants,
    frontier: paretoFront(variants, (each) => {
      const { latencyMs, memoryBytes, loss } = figuresOf(each);
      return [latencyMs, memoryBytes, loss];
    }),
    baseline: variants.find(({ measured }) => isOne(measured!.perplexity / baseOf(best))),
    host: timings.at(-1)!.host,
    workload: timings[0].workload,
    reference: best.variant.model,
    tokens: qualityOf(best).tokens,
  };
}

/** A sweep scores each model against itself. KL and agreement do not carry over to another. */
function against(perplexity: number, quality: Quality): Quality {
  const ratio = (quality.baseline_perplexity ?? quality.perplexity) / perplexity;
  const shift = (loss: number) => isOne(ratio) ? loss : (1 + loss) * ratio - 1;
  const { quality_loss = 0, quality_loss_interval: [low, high] = [0, 0] } = quality;
  return {
    ...quality,
    ...!isOne(ratio) && { kl: undefined, kl_interval: undefined, top1_agreement: undefined },
    quality_loss: shift(quality_loss),
    quality_loss_interval: [shift(low), shift(high)],
  };
}
