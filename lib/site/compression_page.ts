import type { Quality } from "../measure/quality.ts";
import type { Row } from "../measure/rows.ts";
import type { Chart } from "../report/chart.ts";
import { notMeasured, picker, source } from "../report/markup.ts";
import { scatter } from "../report/plots.ts";
import { type Scenario, scenariosOf } from "../report/sweep.ts";
import { mebibytes, Table } from "../report/table.ts";
import { qualityCells, recipeName, shortName, type VariantSummary } from "../report/variants.ts";
import { describeScenario } from "./sweep_page.ts";
import { layersBlocks, stockBlocks } from "./compression_benchmarks.ts";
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
  { variants, reference }: Scenario,
  keep = (_: VariantSummary) => true,
): Table {
  return new Table(
    `Variants of ${shortName(reference)}`,
    variants.filter(keep).map((each) => ({
      "Recipe": recipeName(each),
      "File (MiB)": mebibytes(each.bytes),
      "ms per token": each.measured!.decode_ms_per_token,
      ...qualityCells(each),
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

export const COMPRESSION_PAGE: Topic = {
  name: "compression",
  label: "Compression",
  question: "What do pruning and quantization cost?",
  sections(evidence) {
    const models = new Set(
      scenariosOf(evidence.rows).flatMap(({ variants }) => variants.map(({ model }) => model)),
    );
    const ladders = [...models].sort().reverse().flatMap((model) =>
      ladderOf(evidence.rows, model) ?? []
    );
    return [
      {
        blocks: ladders.length
          ? [
            "Quantization stores each weight in fewer bits. Pruning removes whole MLP channels and " +
            "attention heads. Both shrink what a token must read; each model is compared with itself.",
            picker(
              "Model",
              ladders.map((ladder) => [ladder.reference, [
                pruningChart(ladder, "quality"),
                pruningChart(ladder, "speed"),
                ladderTable(ladder),
                source("lathe sweep", describeScenario(ladder)),
              ]]),
            ),
          ]
          : [notMeasured("lathe sweep")],
      },
      ...benchmarkSection(evidence, "stock", "Beside the stock files", stockBlocks),
      ...benchmarkSection(evidence, "layers", "A model of 7 billion weights", layersBlocks),
    ];
  },
};
