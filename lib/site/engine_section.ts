import type { Chart } from "../report/chart.ts";
import { type Block, picker } from "../report/markup.ts";
import { bars } from "../report/plots.ts";
import { percent, ranged, Table } from "../report/table.ts";
import { shortName } from "../report/variants.ts";
import type { AgreementResult, EngineResult, PeerRow } from "./benchmarks.ts";

export function peersChart({ model, rows }: { model: string; rows: PeerRow[] }): Chart {
  return bars(
    `Generating with ${shortName(model)}`,
    "Tokens a second",
    rows.filter(({ test }) => test.includes("client")).map((row) => ({
      label: row.test,
      series: row.contender,
      value: row.tokens_per_s,
      interval: row.tokens_per_s_range,
    })),
  );
}

/** The benchmark knows a file only by its name. */
export function hasRandomWeights({ model }: { model: string }): boolean {
  return /random/i.test(model);
}

function fileBlocks(file: EngineResult["files"][number]): Block[] {
  return [
    ...hasRandomWeights(file) ? ["This file has a real model's shape, and random weights."] : [],
    ...Object.keys(file.missing).map((name) => `${name} was not timed.`),
    peersChart(file),
    new Table(
      `Peers on ${file.model}`,
      file.rows.map((row) => ({
        "Test": row.test,
        "Contender": row.contender,
        "Tokens/s": ranged(row.tokens_per_s, row.tokens_per_s_range),
        "Lathe's speed over this": ranged(row.ratio, row.ratio_range),
        "Of the bandwidth limit (%)": percent(row.bandwidth_share),
        "Setting": row.setting,
      })),
    ),
  ];
}

export function engineBlocks({ files, vector_path }: EngineResult): Block[] {
  return [
    `Each server runs the same file over HTTP, with no speculation, and they take turns. Lathe's ` +
    `engine uses its ${vector_path} path. The figures are medians, with the extremes beside them.`,
    picker("File", files.map((file) => [file.model, fileBlocks(file)])),
  ];
}

export function agreementBlocks({ rows }: AgreementResult): Block[] {
  return [
    "Both engines score the same file on the same text. Equal perplexities mean equal quality.",
    new Table(
      "Perplexity on both engines",
      rows.map((row) => ({
        "File": row.name,
        "Weight types": row.types.join(", "),
        "Tokens": row.tokens,
        "Lathe": row.lathe,
        "llama.cpp": row.llama_cpp,
        "Difference (%)": percent(row.difference),
      })),
    ),
  ];
}
