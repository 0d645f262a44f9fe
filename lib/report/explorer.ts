import { formatBytes } from "../base/units.ts";
import { figuresOf, ranked } from "../optimize/budget.ts";
import { OBJECTIVES } from "../optimize/result.ts";
import { type Comparison, frontierChart, frontierPoints } from "./frontier.ts";
import { type Block, embedded, markup } from "./markup.ts";
import { figure } from "./table.ts";

const FILTERS = ["model", "runtime", "precision", "pruning", "threads"] as const;
const LOSS_STOPS = [
  0,
  0.5,
  1,
  2,
  3,
  4,
  5,
  7.5,
  10,
  15,
  20,
  30,
  40,
  50,
  75,
  100,
  150,
  200,
  300,
  500,
];
const STOP_RATIO = 1.07;

/**
 * A frontier with filters, and sliders for the budget that move the choice.
 *
 * @param comparisons By the labels under which the reader picks one.
 */
export function explorer(comparisons: readonly (readonly [string, Comparison])[]): Block {
  const scenarios = comparisons.map(([, comparison]) => ({
    points: frontierPoints(comparison),
    bounds: comparison.variants.map((each) => figuresOf(each).bounds),
    rankings: Object.fromEntries(OBJECTIVES.map((objective) => [
      objective,
      ranked([...comparison.variants.keys()], (at) => figuresOf(comparison.variants[at]), {
        objective,
        limits: {},
      }),
    ])),
  }));
  const bounds = scenarios.flatMap((scenario) => scenario.bounds);
  const sliders = [
    {
      limit: "max_quality_loss",
      title: "Most loss",
      field: "loss",
      start: LOSS_STOPS.indexOf(5),
      stops: LOSS_STOPS.map((loss) => ({ value: loss / 100, plotted: loss, label: `${loss}%` })),
    },
    {
      limit: "max_latency_ms",
      title: "Most latency",
      field: "latency",
      stops: stopsOver(bounds.map((each) => each.max_latency_ms))
        .map((value) => ({ value, plotted: value, label: `${figure(value)} ms` })),
    },
    {
      limit: "max_memory_bytes",
      title: "Most memory",
      field: "memory",
      stops: stopsOver(bounds.map((each) => each.max_memory_bytes / 2 ** 20)).map((plotted) => (
        { value: plotted * 2 ** 20, plotted, label: formatBytes(plotted * 2 ** 20) }
      )),
    },
  ];
  const distinct = (key: typeof FILTERS[number] | "series") =>
    [...new Set(scenarios.flatMap(({ points }) => points.map((point) => point[key])))].sort();
  const option = (label: string, value: string | number = label) =>
    markup`<option value="${value}">${label}</option>`;
  const filters = FILTERS.filter((key) => distinct(key).length > 1).map((key) =>
    markup`<label>${key[0].toUpperCase() + key.slice(1)}<select name="${key}" data-filter>${
      option("all", "")
    }${distinct(key).map((value) => option(value))}</select></label>`
  );
  // The place past the last stop means no limit.
  const ranges = sliders.map(({ limit, title, stops, start = stops.length }) =>
    markup`<label>${title}: <b></b><input type="range" name="${limit}" max="${stops.length}" value="${start}"></label>`
  );
  const spec = frontierChart({ variants: [], frontier: [] }, "", distinct("series")).fitted();
  return {
    markup: () =>
      markup`<figure class="explorer">
<div class="controls"><label class="wide">Host and workload<select name="scenario">${
        comparisons.map(([label], at) => option(label, at))
      }</select></label></div>
<div class="controls">${filters}</div>
<div class="controls"><label>Objective<select name="objective">${
        OBJECTIVES.map((objective) => option(objective))
      }</select></label>${ranges}</div>
<output></output><div class="view"></div>${embedded({ spec, scenarios, sliders })}</figure>`,
  };
}

/** Round values from just under the least to just over the greatest. */
function stopsOver(values: readonly number[]): number[] {
  const [least, greatest] = [Math.min(...values) / STOP_RATIO ** 2, Math.max(...values)];
  const length = Math.ceil(Math.log(greatest / least) / Math.log(STOP_RATIO)) + 2;
  return [
    ...new Set(Array.from({ length }, (_, at) => +(least * STOP_RATIO ** at).toPrecision(2))),
  ];
}
