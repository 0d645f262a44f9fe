// The frontier's controls, in the reader's browser. The bounds and rankings are Lathe's own.
/* global dataOf, draw, fitTables */

/** A limit this many times beyond every point is not drawn, since it would squeeze them together. */
const DRAWN_REACH = 3;

/** As `ranked` in lib/optimize/budget.ts: the nearest miss keeps its quality if it can. */
function nearest(candidates, missesOf) {
  const keyOf = (at) => {
    const misses = missesOf(at);
    const excess = misses.reduce((sum, { ratio }) => sum + Math.log(ratio), 0);
    return [misses.filter(({ field }) => field === "loss").length, misses.length, excess];
  };
  const compare = (a, b) => keyOf(a).map((value, at) => value - keyOf(b)[at]).find(Boolean) ?? 0;
  return candidates.toSorted(compare)[0];
}

/** The box holds the limit, and the slider is a quick way to fill it. Its end means no limit. */
function linkSlider(element, { limit, stops }) {
  const box = element.querySelector(`[name="${limit}"]`);
  const slider = box.closest("label").nextElementSibling;
  const follow = () => {
    const at = stops.findIndex((stop) => stop >= box.valueAsNumber);
    slider.value = at < 0 ? stops.length : at;
  };
  slider.addEventListener("input", () => box.value = stops[slider.value] ?? "");
  box.addEventListener("input", follow);
  follow();
}

/** Why a box holds no limit that `optimize` would take. An empty one is simply no limit. */
function faultOf(box, field) {
  if (box.validity.badInput) return `The limit on ${field} is not a number, so it is left out.`;
  const [isLow, least] = field === "loss"
    ? [box.valueAsNumber < 0, "0 or more"]
    : [box.valueAsNumber <= 0, "above 0"];
  return isLow ? `The limit on ${field} must be ${least}, so it is left out.` : "";
}

function isNearPoints(points, { field, typed }) {
  const values = points.map((point) => point[field]);
  return field === "loss"
    ? typed <= DRAWN_REACH * Math.max(5, ...values)
    : typed <= DRAWN_REACH * Math.max(...values) && DRAWN_REACH * typed >= Math.min(...values);
}

// deno-lint-ignore no-unused-vars
async function explore(element) {
  const { spec, points, bounds, rankings, commands, sliders } = dataOf(element);
  const control = (name) => element.querySelector(`[name="${name}"]`);
  // Taken before any sort, while they are in the order of the points.
  const rows = [...element.querySelectorAll("tbody tr")];
  sliders.forEach((slider) => linkSlider(element, slider));
  const view = await draw(element, spec);

  const update = () => {
    const filters = [...element.querySelectorAll("[data-filter]")].filter(({ value }) => value);
    const shown = (at) => filters.every(({ name, value }) => points[at][name] === value);
    const given = sliders.map((slider) => {
      const box = control(slider.limit);
      const fault = faultOf(box, slider.field);
      box.ariaInvalid = fault ? "true" : null;
      return { ...slider, fault, typed: box.valueAsNumber };
    });
    const alert = element.querySelector("[role=alert]");
    alert.textContent = given.map(({ fault }) => fault).join(" ").trim();
    alert.hidden = !alert.textContent;
    const limits = given.filter(({ fault, typed }) => !fault && !isNaN(typed));
    const missesOf = (at) =>
      limits.flatMap(({ limit, field, unit, scale, typed }) => {
        const needs = (bounds[at][limit] ?? Infinity) / scale;
        const ratio = (needs + 1e-9) / (typed + 1e-9);
        return ratio > 1 + 1e-12 ? [{ field, unit, needs, ratio }] : [];
      });
    const best = nearest(rankings[control("objective").value].filter(shown), missesOf);
    const misses = best === undefined ? [] : missesOf(best);
    const needed = misses.map(({ field, unit, needs }) => {
      const step = 10 ** (Math.floor(Math.log10(needs)) - 2);
      return `${field} ${+(Math.ceil(needs / step) * step).toPrecision(3)} ${unit}`;
    });
    element.querySelector("output").textContent = best === undefined
      ? "No variant matches these filters."
      : misses.length
      ? `No variant meets this budget. The nearest is ${points[best].summary}. ` +
        `It needs a limit of ${needed.join(" and ")}.`
      : `Choice: ${points[best].summary}`;
    element.querySelector(".command").hidden = best === undefined;
    element.querySelector(".command code").textContent = commands[best] ?? "";

    const role = misses.length ? "nearest" : "choice";
    rows.forEach((row, at) => {
      row.hidden = at !== best && !(shown(at) && !missesOf(at).length);
      row.cells[0].dataset.role = at === best ? role : "";
      row.ariaCurrent = at === best ? "true" : null;
    });
    fitTables();
    const marked = points.map((point, at) => ({
      ...point,
      role: at === best ? role : point.role,
      within: !missesOf(at).length,
    }));
    const lines = limits.filter((limit) => isNearPoints(points, limit));
    view.data("points", marked.filter((_, at) => shown(at)));
    view.data("limits", lines.map(({ field, typed }) => ({ [field]: typed })));
    return view.resize().runAsync();
  };
  element.addEventListener("input", update);
  await update();
}
