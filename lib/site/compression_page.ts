import type { Quality } from "../measure/quality.ts";
import type { Row } from "../measure/rows.ts";
import type { Chart } from "../report/chart.ts";
import { type Block, notMeasured, picker } from "../report/markup.ts";
import { scatter } from "../report/plots.ts";
import { type Scenario, scenariosOf } from "../report/sweep.ts";
import { mebibytes, Table } from "../report/table.ts";
import {
  engineName,
  qualityCells,
  recipeName,
  shortName,
  type VariantSummary,
} from "../report/variants.ts";
import { STOCK_METHOD } from "../variant/stock.ts";
import { layersBlocks, stockBlocks } from "./compression_benchmarks.ts";
import type { Evidence } from "./evidence.ts";
import { labelOf, scenariosIn, type Sourced, sourceOf } from "./scenarios.ts";
import { benchmarkSection, type Topic } from "./topic.ts";

/** One model's variants against its own uncompressed form, each at its most threads. */
export function ladderOf(rows: readonly Row[], model: string): Scenario | undefined {
  const [scenario] = scenariosOf(rows.filter(({ variant }) => variant.model === model));
  if (!scenario) return undefined;
  const variants = [...Map.groupBy(scenario.variants, recipeName).values()]
    .map((same) => same.toSorted((a, b) => b.settings.threads - a.settings.threads)[0])
    .sort((a, b) => a.prune - b.prune || b.runtime.localeCompare(a.runtime) || b.bytes - a.bytes);
  return { ...scenario, variants };
}

export function ladderTable(
  { variants, reference, command = "sweep" }: Scenario & Partial<Sourced>,
  keep = (_: VariantSummary) => true,
): Table {
  return new Table(
    `Variants of ${shortName(reference)}, by ${command}`,
    variants.filter(keep).map((each) => ({
      "Recipe": (each.method === STOCK_METHOD ? "stock " : "") + recipeName(each),
      "File (MiB)": mebibytes(each.bytes),
      "ms per token": each.measured!.decode_ms_per_token,
      ...qualityCells(each),
    })),
  );
}

export function sizeChart({ variants }: Scenario): Chart {
  return scatter(
    "Speed against size",
    { x: "File (MiB)", y: "Milliseconds per token" },
    variants.map((each) => ({
      x: each.bytes / 2 ** 20,
      y: each.measured!.decode_ms_per_token,
      series: engineName(each) + (each.prune ? ", pruned" : ""),
      label: recipeName(each),
    })),
  );
}

export function pruningChart({ variants }: Scenario, of: "quality" | "speed"): Chart {
  const y = of === "quality" ? "Perplexity" : "Milliseconds per token";
  const value = ({ measured }: VariantSummary) =>
    of === "quality" ? (measured as Quality).perplexity : measured!.decode_ms_per_token;
  return scatter(
    `What pruning does to ${of}`,
    { x: "Attention and MLP weights removed (%)", y, lines: true },
    variants.map((each) => ({
      x: 100 * each.prune,
      y: value(each),
      series: `${each.runtime} ${each.precision}`,
    })),
  );
}

function laddersIn(evidence: Evidence): Sourced[] {
  const done = new Set<string>();
  return scenariosIn(evidence).flatMap((scenario): Sourced[] => {
    const { variants, command } = scenario;
    if (command === "optimize") {
      return [{ ...scenario, variants: variants.filter(({ onlyTimed }) => !onlyTimed) }];
    }
    return variants.flatMap(({ model }) => {
      const ladder = !done.has(model) && ladderOf(evidence.rows, model);
      done.add(model);
      return ladder ? { ...ladder, command } : [];
    });
  });
}

function ladderBlocks(ladder: Sourced): Block[] {
  const isPruned = ladder.variants.some(({ prune }) => prune);
  return [
    sizeChart(ladder),
    ...isPruned ? [pruningChart(ladder, "quality"), pruningChart(ladder, "speed")] : [],
    ladderTable(ladder),
    sourceOf(ladder),
  ];
}

export const COMPRESSION_PAGE: Topic = {
  name: "compression",
  label: "Compression",
  question: "What do pruning and quantization cost?",
  sections(evidence) {
    const ladders = laddersIn(evidence);
    return [
      {
        blocks: ladders.length
          ? [
            "Quantization stores each weight in fewer bits. Pruning removes whole MLP channels and " +
            "attention heads. Both shrink what a token must read; each model is compared with itself.",
            picker("Model and run", ladders.map((each) => [labelOf(each), ladderBlocks(each)])),
          ]
          : [notMeasured("lathe sweep")],
      },
      ...benchmarkSection(evidence, "stock", "Beside the stock files", stockBlocks),
      ...benchmarkSection(evidence, "layers", "A model of 7 billion weights", layersBlocks),
    ];
  },
};
