// Runs in the reader's browser, after the Vega bundles if the page has charts.
/* global vega, vegaEmbed */

const dataOf = (element) => JSON.parse(element.querySelector("script").textContent);

async function draw(element, spec) {
  const options = { mode: "vega-lite", renderer: "svg", actions: false, logLevel: vega.Error };
  return (await vegaEmbed(element.querySelector(".view"), spec, options)).view;
}

function makeSortable(table) {
  const headings = [...table.tHead.rows[0].cells];
  for (const heading of headings) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    button.onclick = () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const text = (row) => row.cells[heading.cellIndex].firstChild?.textContent ?? "";
      const number = (row) => Number(text(row).replaceAll(",", "").replace("–", "Infinity"));
      const compare = heading.className === "number"
        ? (a, b) => number(a) - number(b) || 0
        : (a, b) => text(a).localeCompare(text(b), "en", { numeric: true });
      const [body] = table.tBodies;
      body.append(...[...body.rows].sort((a, b) => sign * compare(a, b)));
    };
  }
}

/** The rankings and bounds come from Lathe's own rule. Here the first that fits is looked up. */
async function explore(element) {
  const { spec, scenarios, sliders } = dataOf(element);
  const view = await draw(element, spec);
  const control = (name) => element.querySelector(`[name="${name}"]`);
  const update = () => {
    const { points, bounds, rankings } = scenarios[control("scenario").value];
    const filters = [...element.querySelectorAll("[data-filter]")].filter(({ value }) => value);
    const shown = (point) => filters.every(({ name, value }) => point[name] === value);
    const limits = sliders.flatMap(({ limit, field, stops }) => {
      const stop = stops[control(limit).value];
      control(limit).previousElementSibling.textContent = stop?.label ?? "no limit";
      control(limit).ariaValueText = stop?.label ?? "no limit";
      return stop ? [{ limit, field, ...stop }] : [];
    });
    const fits = (at) => limits.every(({ limit, value }) => (bounds[at][limit] ?? NaN) <= value);
    const chosen = rankings[control("objective").value].find((at) => shown(points[at]) && fits(at));
    element.querySelector("output").textContent = chosen === undefined
      ? "No variant meets this budget."
      : `Choice: ${points[chosen].summary}`;
    const marked = points.map((point, at) => ({
      ...point,
      role: at === chosen ? "choice" : point.role,
      within: fits(at),
    }));
    view.data("points", marked.filter(shown));
    view.data("limits", limits.map(({ field, plotted }) => ({ [field]: plotted })));
    return view.resize().runAsync();
  };
  element.addEventListener("input", update);
  await update();
}

/** A chart takes its width from its element, so it is drawn only once it is shown. */
function drawShown() {
  const charts = [...document.querySelectorAll(".chart:not(.drawn)")]
    .filter((chart) => !chart.closest("[hidden]"));
  for (const chart of charts) chart.classList.add("drawn");
  return Promise.all(charts.map((chart) => draw(chart, dataOf(chart))));
}

function makePicker(element) {
  const select = element.querySelector("select");
  const show = () =>
    element.querySelectorAll(":scope > .panel")
      .forEach((panel, at) => panel.hidden = at !== select.selectedIndex);
  select.onchange = async () => {
    show();
    await drawShown();
    // Charts that were hidden when the window changed have lost their width.
    dispatchEvent(new Event("resize"));
  };
  show();
}

document.querySelectorAll("table").forEach(makeSortable);
document.querySelectorAll(".picker").forEach(makePicker);
Promise.all([drawShown(), ...[...document.querySelectorAll(".explorer")].map(explore)])
  .then(() => document.body.dataset.drawn = "true");
