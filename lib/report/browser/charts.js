// Draws a chart in the reader's browser.
/* global dataOf, vega, vegaEmbed */

let colorIndexes;

/** A series has one colour on the whole page: the first that no series in its charts has taken. */
function assignColors() {
  const lists = [...document.querySelectorAll(".chart, .explorer")].map(dataOf)
    .map((data) => (data.spec ?? data).usermeta.series);
  const indexes = new Map();
  for (const name of new Set(lists.flat())) {
    const taken = lists.filter((list) => list.includes(name)).flat().map((at) => indexes.get(at));
    let index = 0;
    while (taken.includes(index)) index++;
    indexes.set(name, index);
  }
  return indexes;
}

/** Hides a label that would cover an earlier one or leave the chart. The tooltip still has it. */
function thinLabels(element) {
  const frame = element.querySelector(".view").getBoundingClientRect();
  const kept = [];
  for (const label of element.querySelectorAll(".role-mark.mark-text text")) {
    const box = label.getBoundingClientRect();
    const covers = (other) =>
      box.left < other.right && other.left < box.right && box.top < other.bottom - 2 &&
      other.top < box.bottom - 2;
    const fits = box.left >= frame.left && box.right <= frame.right && !kept.some(covers);
    label.style.visibility = fits ? "" : "hidden";
    if (fits) kept.push(box);
  }
}

function closeTooltip() {
  document.getElementById("vg-tooltip-element")?.classList.remove("visible");
}

// Before a chart hears of the click, so that a click on a mark still opens that mark's tooltip.
addEventListener("click", closeTooltip, { capture: true });
addEventListener("keydown", ({ key }) => key === "Escape" && closeTooltip());

// deno-lint-ignore no-unused-vars
async function draw(element, spec) {
  colorIndexes ??= assignColors();
  const palette = spec.config.range.category;
  spec.config.range.category = spec.usermeta.series
    .map((name) => palette[colorIndexes.get(name) % palette.length]);
  const options = { mode: "vega-lite", renderer: "svg", actions: false, logLevel: vega.Error };
  const holder = element.querySelector(".view");
  const { view } = await vegaEmbed(holder, spec, options);
  // A finger leaves a point as soon as it lands, which would close the tooltip.
  view.addEventListener("click", (event, item) => view.tooltip()(null, event, item, item?.tooltip));
  const changes = { subtree: true, childList: true, attributeFilter: ["transform"] };
  new MutationObserver(() => thinLabels(element)).observe(holder, changes);
  thinLabels(element);
  return view;
}
