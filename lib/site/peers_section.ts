import type { Chart } from "../report/chart.ts";
import { type Block, picker } from "../report/markup.ts";
import { bars } from "../report/plots.ts";
import { figure, percent, ranged, Table } from "../report/table.ts";
import { shortName } from "../report/variants.ts";
import type { PeersResult } from "./benchmarks.ts";

type Race = PeersResult["models"][number];

export function peersChart({ model, rows }: Race): Chart {
  return bars(
    `Generating with ${shortName(model)}`,
    "Tokens a second",
    rows.filter(({ test }) => test.includes("client")).map((row) => ({
      label: row.test.replace(", ", "\n"),
      series: row.contender,
      value: row.tokens_per_s,
      interval: row.tokens_per_s_range,
    })),
  );
}

function raceBlocks(race: Race): Block[] {
  const { model, choice, kl, peer_kl, rows, missing } = race;
  return [
    `Lathe runs ${choice}, with a KL of ${figure(kl)} from f32.` +
    (peer_kl === null ? "" : ` llama.cpp runs Q4_0, with a KL of ${figure(peer_kl)}.`),
    ...Object.keys(missing).map((name) => `${name} was missing.`),
    peersChart(race),
    new Table(
      `Peers on ${shortName(model)}`,
      rows.map((row) => ({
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

export function peersBlocks({ models, rounds }: PeersResult): Block[] {
  return [
    `All take turns for ${rounds} rounds; the figures are medians, with the extremes beside them. ` +
    "Lathe and llama-server answer over HTTP, and PyTorch is called directly.",
    picker("Model", models.map((race) => [race.model, raceBlocks(race)])),
  ];
}
