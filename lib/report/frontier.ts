import { figuresOf } from "../optimize/budget.ts";
import { shownVariants } from "../optimize/conclusion.ts";
import type { Limits, Result } from "../optimize/result.ts";
import { STOCK_METHOD } from "../variant/stock.ts";
import { Chart, logTicks, seriesChannel } from "./chart.ts";
import {
  engineName,
  isSame,
  nameOf,
  ONLY_TIMED,
  shortName,
  summaryOf,
  type VariantSummary,
} from "./variants.ts";

/** The variants of one host and workload, which can be compared. */
export interface Comparison {
  variants: readonly VariantSummary[];
  frontier: readonly VariantSummary[];
  baseline?: VariantSummary;
  choice?: VariantSummary | null;
  limits?: Limits;
}

/** What a run of `optimize` measured, with the stock file on both engines. */
export function comparisonOf(result: Result): Comparison {
  const { baseline, choice, limits, stock, peer } = result;
  const isScored = [...result.variants, stock].some((each) => peer && isSame(peer, each));
  const variants = shownVariants(result)
    .map((each) => ({ ...each, onlyTimed: !isScored && isSame(each, peer) }));
  const frontier = variants.filter((each) => result.frontier.some((other) => isSame(each, other)));
  return { variants, frontier, baseline, choice, limits };
}

export function frontierPoints({ variants, frontier, baseline, choice }: Comparison) {
  const finite = (value?: number | null) => Number.isFinite(value) ? +value!.toPrecision(5) : null;
  return variants.map((entry) => {
    const { latencyMs, memoryBytes, loss } = figuresOf(entry);
    const { decode_ms_quartiles: times, quality_loss_interval: losses } = entry.measured ?? {};
    return {
      name: nameOf(entry, variants),
      summary: summaryOf(entry, variants),
      model: shortName(entry.model),
      runtime: entry.runtime,
      engine: engineName(entry),
      precision: entry.precision,
      threads: `${entry.settings.threads}`,
      pruning: entry.prune ? `${+(100 * entry.prune).toFixed(1)}%` : "none",
      series: `${shortName(entry.model)} on ${engineName(entry)}`,
      kind: entry.prune ? "pruned" : "whole",
      latency: finite(latencyMs),
      latency_low: finite(times?.[0]),
      latency_high: finite(times?.[1]),
      loss: finite(100 * loss),
      loss_low: finite(100 * (losses?.[0] ?? NaN)),
      loss_high: finite(100 * (losses?.[1] ?? NaN)),
      memory: finite(memoryBytes / 2 ** 20),
      basis: !entry.measured ? "predicted" : entry.onlyTimed ? ONLY_TIMED : "measured",
      frontier: frontier.some((each) => isSame(entry, each)),
      role: isSame(entry, choice)
        ? "choice"
        : isSame(entry, baseline)
        ? "baseline"
        : entry.method === STOCK_METHOD
        ? "stock"
        : "",
      within: true,
    };
  });
}

export const FRONTIER_KEY = "Lower and further left is better. Solid points are on the frontier: " +
  "no other variant beats them on latency, memory and quality at once. Bars show the noise, and " +
  "dashed lines the budget.";

export const RANGES_KEY =
  "The small range under a time holds the middle half of its timings, and " +
  "the one under a quality figure is its 95% interval. A variant meets a limit only if the worse " +
  "end of the range does.";

const LOSS_TICKS = [-50, -20, -10, -5, -2, 0, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 1e4, 1e5, 1e6];

export function frontierChart(field: Comparison, title = "Speed against quality") {
  const points = frontierPoints(field);
  const { max_latency_ms, max_quality_loss } = field.limits ?? {};
  const limits = [{ latency: max_latency_ms }, { loss: 100 * (max_quality_loss ?? NaN) }]
    .filter((limit) => Number.isFinite(Object.values(limit)[0]));
  const x = (name: string) => ({
    field: name,
    type: "quantitative",
    title: "Milliseconds per token (log scale)",
    scale: { type: "log", nice: false, padding: 36 },
    axis: {
      values: logTicks(points.map(({ latency }) => latency!)),
      format: ",~r",
      labelOverlap: "greedy",
      labelSeparation: 8,
    },
  });
  const y = (name: string) => ({
    field: name,
    type: "quantitative",
    title: "Rise in perplexity (%)",
    // Losses run from nothing to many times over, and the small ones matter most.
    scale: { type: "symlog", constant: 4, nice: false, padding: 20 },
    axis: { values: LOSS_TICKS, format: ",~f" },
  });
  const at = { x: x("latency"), y: y("loss") };
  const stroke = seriesChannel(points.map((point) => point.series).sort());
  const shape = {
    field: "kind",
    type: "nominal",
    title: null,
    scale: { domain: ["whole", "pruned"], range: ["circle", "triangle-up"] },
  };
  const opacity = { condition: { test: "datum.within", value: 1 }, value: 0.45 };
  const fillOpacity = { condition: { test: "datum.frontier", value: 1 }, value: 0 };
  const tooltip = [
    { field: "name", title: "Variant" },
    { field: "latency", title: "ms per token", format: ".3~r", type: "quantitative" },
    { field: "loss", title: "Loss (%)", format: ".2f", type: "quantitative" },
    { field: "memory", title: "Memory (MiB)", format: ",.0f", type: "quantitative" },
    { field: "basis", title: "Figures" },
  ];
  const bar = { type: "rule", strokeOpacity: 0.5, aria: false };
  const limit = (name: string, encoding: Record<string, unknown>) => ({
    data: { name: "limits" },
    transform: [{ filter: `isValid(datum.${name})` }],
    mark: { type: "rule", strokeDash: [5, 4], opacity: 0.7 },
    encoding,
  });
  return new Chart(title, {
    height: 360,
    datasets: { points, limits },
    data: { name: "points" },
    transform: [{ filter: "isValid(datum.loss)" }],
    layer: [
      limit("latency", { x: at.x }),
      limit("loss", { y: at.y }),
      {
        transform: [
          { window: [{ op: "min", field: "loss", as: "best" }], sort: [{ field: "latency" }] },
          { filter: "datum.loss === datum.best" },
        ],
        mark: { type: "line", interpolate: "step-after", color: "#888", strokeWidth: 1 },
        encoding: at,
      },
      {
        mark: bar,
        encoding: { ...at, x: x("latency_low"), x2: { field: "latency_high" }, stroke },
      },
      { mark: bar, encoding: { ...at, y: y("loss_low"), y2: { field: "loss_high" }, stroke } },
      {
        mark: { type: "point", size: 90, strokeWidth: 1.5 },
        encoding: {
          ...at,
          stroke,
          fill: stroke,
          ...points.some(({ kind }) => kind === "pruned") && { shape },
          opacity,
          fillOpacity,
          tooltip,
        },
      },
      {
        transform: [{ filter: "datum.role === 'choice' || datum.role === 'nearest'" }],
        mark: { type: "point", size: 420, fill: null, stroke: "currentColor", opacity: 1 },
        encoding: at,
      },
      {
        transform: [{ filter: "datum.role" }],
        mark: { type: "text", dy: -19, fontWeight: "bold" },
        encoding: { ...at, text: { field: "role" } },
      },
    ],
  });
}
