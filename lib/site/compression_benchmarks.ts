import type { Chart } from "../report/chart.ts";
import { type Block, picker } from "../report/markup.ts";
import { bars } from "../report/plots.ts";
import { figure, mebibytes, percent, ranged, Table } from "../report/table.ts";
import { counted, shortName } from "../report/variants.ts";
import type {
  CalibrationResult,
  LayersResult,
  PruningResult,
  QuantizationResult,
  StockResult,
} from "./benchmarks.ts";

type Rows = QuantizationResult["rows"];

function quantizerChart(rows: Rows): Chart {
  return bars(
    `How far each quantizer moves ${shortName(rows[0].model)}`,
    "KL from f32 (less is better)",
    rows.flatMap(({ runtime, precision, method, built_in, wikitext }) =>
      Object.entries({ "built-in text": built_in, "WikiText-2": wikitext }).map((
        [series, { kl, kl_interval }],
      ) => ({
        label: `${runtime} ${precision}, ${method}`,
        series,
        value: kl!,
        interval: kl_interval,
      }))
    ),
  );
}

export function quantizationBlocks({ rows, peers }: QuantizationResult): Block[] {
  const table = (model: string, own: Rows) =>
    new Table(
      `Quantizers on ${shortName(model)}`,
      own.map(({ runtime, precision, method, bytes, built_in, wikitext }) => ({
        "Quantizer": `${runtime} ${precision}, ${method}`,
        "File (MiB)": mebibytes(bytes),
        "KL, built-in text": ranged(built_in.kl, built_in.kl_interval),
        "Loss, built-in text (%)": percent(built_in.quality_loss, built_in.quality_loss_interval),
        "KL, WikiText-2": ranged(wikitext.kl, wikitext.kl_interval),
        "Loss, WikiText-2 (%)": percent(wikitext.quality_loss, wikitext.quality_loss_interval),
      })),
    );
  return [
    "Lathe's calibrated method beside rounding to the nearest level, and beside llama.cpp's " +
    `llama-quantize${peers ? "" : ", which was missing"}. Calibration used another part of the ` +
    "built-in text, so WikiText-2 shows how it carries over to other writing.",
    picker(
      "Model",
      [...Map.groupBy(rows, ({ model }) => model)]
        .map(([model, own]) => [model, [quantizerChart(own), table(model, own)]]),
    ),
  ];
}

export function stockChart({ rows }: StockResult): Chart {
  return bars(
    "What each file loses",
    "KL from F16",
    rows.flatMap(({ name, stock, lathe }) =>
      Object.entries({ Stock: stock, Lathe: lathe })
        .map(([series, { kl }]) => ({ label: name, series, value: kl }))
    ),
  );
}

export function stockBlocks({ rows }: StockResult): Block[] {
  return [
    "Each stock file is made by llama.cpp's own tools, with an importance matrix. Lathe's file is " +
    "no larger. KL says how far a file's predictions are from the original model's: less is better.",
    stockChart({ rows }),
    new Table(
      "Lathe beside the stock files",
      rows.map(({ name, stock, lathe, ...row }) => ({
        "Stock file": name,
        "Its size (MiB)": mebibytes(stock.bytes),
        "Its KL": stock.kl,
        "Lathe's size (MiB)": mebibytes(lathe.bytes),
        "Lathe's KL": lathe.kl,
        "Ratio": row.kl_ratio,
        "Scored on": `${counted(row.scored_tokens, "token")} of ${row.text}`,
      })),
    ),
  ];
}

export function pruningBlocks({ rows, calibration_tokens }: PruningResult): Block[] {
  const [base] = rows;
  const label = ({ model, precision, prune, method }: typeof base) =>
    `${shortName(model)} ${precision}, ${
      prune ? `${figure(100 * prune)}% pruned, ${method}` : "whole"
    }`;
  return [
    `Scored on ${counted(base.tokens, "token")} of WikiText-2, and calibrated on ` +
    `${
      figure(calibration_tokens)
    } others. The quick method removes by weight size, with no repair.`,
    new Table(
      "Pruning",
      rows.map((row) => ({
        "Variant": label(row),
        "Removed (%)": percent(row.removed_share),
        "File (MiB)": mebibytes(row.bytes),
        "Perplexity": row.perplexity,
        "Times the first row's perplexity": ranged(
          row.perplexity_ratio,
          row.perplexity_ratio_interval,
        ),
        "ms per token": row.decode_ms_per_token,
        "Times the first row's speed": base.decode_ms_per_token / row.decode_ms_per_token,
      })),
    ),
  ];
}

export function calibrationBlocks({ model, rows }: CalibrationResult): Block[] {
  const cells = rows.map((row) => ({
    "Layers": row.layers,
    "Tokens": row.tokens,
    "CPU seconds": row.cpu_s,
  }));
  return [new Table(`Gathering statistics on the first layers of ${shortName(model)}`, cells)];
}

export function layersBlocks({ shape, rows }: LayersResult): Block[] {
  const cells = rows.map((row) => ({
    "Layers": `${row.layers}${row.extrapolated ? ", extrapolated" : ""}`,
    "Minutes to calibrate": row.calibration_s / 60,
    "Minutes to round and write": row.write_s / 60,
    "Statistics on disk (MiB)": mebibytes(row.statistics_bytes),
    "Peak memory (MiB)": mebibytes(row.peak_memory_bytes),
  }));
  return [new Table(`Compiling random weights in the shape of ${shape}`, cells)];
}
