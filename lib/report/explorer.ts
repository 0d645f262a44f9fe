import { figuresOf, ranked } from "../optimize/budget.ts";
import { type Limits, OBJECTIVES } from "../optimize/result.ts";
import { compileCommand } from "./commands.ts";
import { type Comparison, FRONTIER_KEY, frontierChart, frontierPoints } from "./frontier.ts";
import { type Block, command, embedded, markup, markupOf } from "./markup.ts";
import { scenarioTable } from "./sweep.ts";
import { OBJECTIVE_LABELS } from "./variants.ts";

const FILTERS = ["model", "runtime", "precision", "pruning", "threads"] as const;
const LOSS_STOPS = [0, 0.5, 1, 2, 3, 4, 5, 7.5, 10, 15, 20, 30, 40, 50, 75, 100, 200, 500];
const STOP_RATIO = 1.07;

/**
 * A frontier with filters and a budget. The choice, its command and the table follow them.
 *
 * @param comparisons By the labels under which the reader picks one.
 */
export function explorer(comparisons: readonly (readonly [string, Comparison])[]): Block {
  const scenarios = comparisons.map(([, comparison]) => ({
    points: frontierPoints(comparison),
    commands: comparison.variants.map(compileCommand),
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
  const slider = (limit: keyof Limits, field: string, unit: string, scale: number) => (
    {
      limit,
      field,
      unit,
      scale,
      start: "",
      stops: stopsOver(bounds.map((of) => of[limit] / scale)),
    }
  );
  const sliders = [
    {
      limit: "max_quality_loss",
      field: "loss",
      unit: "%",
      scale: 0.01,
      start: 5,
      stops: LOSS_STOPS,
    },
    slider("max_latency_ms", "latency", "ms", 1),
    slider("max_memory_bytes", "memory", "MiB", 2 ** 20),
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
  const ranges = sliders.map(({ limit, field, unit, stops, start }) =>
    markup`<div><label>Limit on ${field} (${unit})<input type="number" name="${limit}" min="0" step="any" value="${start}" placeholder="none"></label><input type="range" max="${stops.length}" aria-label="Limit on ${field}"></div>`
  );
  const tables = comparisons.map(([, each], at) =>
    scenarioTable(each, `Variants of scenario ${at + 1}`)
  );
  const spec = frontierChart({ variants: [], frontier: [] }, "", distinct("series")).fitted();
  return {
    parts: tables,
    markup: () =>
      markup`<figure class="explorer">
<div class="controls"><label class="whole-row">Host and workload<select name="scenario">${
        comparisons.map(([label], at) => option(label, at))
      }</select></label></div>
<div class="controls">${filters}</div>
<div class="controls"><label>Choose<select name="objective">${
        OBJECTIVES.map((objective) => option(OBJECTIVE_LABELS[objective], objective))
      }</select></label>${ranges}</div>
<output></output>${markupOf(command("To build it:", ""))}
<div class="view"></div>${embedded({ spec, scenarios, sliders })}<p>${FRONTIER_KEY}</p>
${tables.map((table) => markup`<div class="panel">${table.markup()}</div>`)}</figure>`,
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
