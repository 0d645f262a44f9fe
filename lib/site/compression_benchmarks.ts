import { counted } from "../base/units.ts";
import type { Chart } from "../report/chart.ts";
import type { Block } from "../report/markup.ts";
import { bars } from "../report/plots.ts";
import { mebibytes, Table } from "../report/table.ts";
import type { LayersResult, StockResult } from "./benchmarks.ts";

function stockChart({ rows }: StockResult): Chart {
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
