import { figuresOf, ranked } from "../optimize/budget.ts";
import { type Limits, OBJECTIVES } from "../optimize/result.ts";
import { compileCommand } from "./commands.ts";
import { type Comparison, FRONTIER_KEY, frontierChart, frontierPoints } from "./frontier.ts";
import { type Block, command, embedded, markup, markupOf } from "./markup.ts";
import { scenarioTable } from "./sweep.ts";
import { OBJECTIVE_LABELS } from "./variants.ts";

const FILTERS = ["model", "runtime", "engine", "precision", "pruning", "threads"] as const;
const LOSS_STOPS = [0, 0.5, 1, 2, 3, 4, 5, 7.5, 10, 15, 20, 30, 40, 50, 75, 100, 200, 500];
const STOP_RATIO = 1.07;

/** A frontier with filters and a budget. The choice, its command and the table follow them. */
export function explorer(comparison: Comparison, tableTitle: string): Block {
  const { variants, frontier, baseline } = comparison;
  const field = { variants, frontier, baseline };
  const points = frontierPoints(field);
  const bounds = variants.map((each) => figuresOf(each).bounds);
  const rankings = Object.fromEntries(OBJECTIVES.map((objective) => [
    objective,
    ranked([...variants.keys()], (at) => figuresOf(variants[at]), { objective, limits: {} }),
  ]));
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
  const distinct = (key: typeof FILTERS[number]) =>
    [...new Set(points.map((point) => point[key]))].sort();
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
  const table = scenarioTable(field, tableTitle);
  const spec = frontierChart(field).fitted();
  const data = { spec, points, bounds, rankings, commands: variants.map(compileCommand), sliders };
  return {
    parts: [table],
    markup: () =>
      markup`<figure class="explorer">
<div class="controls">${filters}</div>
<div class="controls"><label>Choose<select name="objective">${
        OBJECTIVES.map((objective) => option(OBJECTIVE_LABELS[objective], objective))
      }</select></label>${ranges}</div>
<p class="warning" role="alert" hidden></p><output></output>${markupOf(command("To build it:", ""))}
<div class="view"></div>${embedded(data)}<p>${FRONTIER_KEY}</p>
${table.markup()}</figure>`,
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
