// The frontier's controls, in the reader's browser. The bounds and rankings are Lathe's own.
/* global dataOf, draw */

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

// deno-lint-ignore no-unused-vars
async function explore(element) {
  const { spec, scenarios, sliders } = dataOf(element);
  const control = (name) => element.querySelector(`[name="${name}"]`);
  const panels = [...element.querySelectorAll(".panel")];
  // Taken before any sort, while they are in the order of the points.
  const rows = panels.map((panel) => [...panel.querySelectorAll("tbody tr")]);
  sliders.forEach((slider) => linkSlider(element, slider));
  const view = await draw(element, spec);

  const update = () => {
    const index = control("scenario").selectedIndex;
    const { points, bounds, rankings, commands } = scenarios[index];
    const filters = [...element.querySelectorAll("[data-filter]")].filter(({ value }) => value);
    const shown = (at) => filters.every(({ name, value }) => points[at][name] === value);
    const limits = sliders.map((slider) => ({
      ...slider,
      typed: control(slider.limit).valueAsNumber,
    }))
      .filter(({ typed }) => typed >= 0);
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
    panels.forEach((panel, at) => panel.hidden = at !== index);
    rows[index].forEach((row, at) => {
      row.hidden = at !== best && !(shown(at) && !missesOf(at).length);
      row.cells[0].dataset.role = at === best ? role : "";
      row.ariaCurrent = at === best ? "true" : null;
    });
    rows[index][best]?.parentElement.prepend(rows[index][best]);
    const marked = points.map((point, at) => ({
      ...point,
      role: at === best ? role : point.role,
      within: !missesOf(at).length,
    }));
    view.data("points", marked.filter((_, at) => shown(at)));
    view.data("limits", limits.map(({ field, typed }) => ({ [field]: typed })));
    return view.resize().runAsync();
  };
  element.addEventListener("input", update);
  await update();
}
