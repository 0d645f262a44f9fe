// Runs in the reader's browser, after charts.js and explorer.js where the page needs them.
/* global draw, explore */

const dataOf = (element) => JSON.parse(element.querySelector("script").textContent);

/** A browser would restore the controls on Back, but too late for the figures to follow. */
function rememberControls() {
  const controls = [...document.querySelectorAll("select, input")];
  controls.forEach((control, at) => {
    control.autocomplete = "off";
    if (history.state?.length === controls.length) control.value = history.state[at];
  });
  for (const type of ["input", "change"]) {
    addEventListener(type, () => history.replaceState(controls.map(({ value }) => value), ""));
  }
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
      const cell = (row) => row.cells[heading.cellIndex];
      const isBlank = (row) => cell(row).classList.contains("blank");
      const text = (row) => cell(row).firstChild?.textContent ?? "";
      const number = (row) => Number(text(row).replaceAll(",", ""));
      const compare = heading.className === "number"
        ? (a, b) => number(a) - number(b) || 0
        : (a, b) => text(a).localeCompare(text(b), "en", { numeric: true });
      const [body] = table.tBodies;
      body.append(
        ...[...body.rows].sort((a, b) => isBlank(a) - isBlank(b) || sign * compare(a, b)),
      );
    };
  }
}

/** The link gives the rows that are shown, in their order. */
function linkCsv(figure) {
  const [link, body] = [figure.querySelector("a[download]"), figure.querySelector("tbody")];
  const start = link.href.slice(0, link.href.indexOf(",") + 1);
  const csv = decodeURIComponent(link.href.slice(start.length));
  const [head, ...records] = csv.match(/(?:"[^"]*"|[^"\r])*\r\n/g);
  const recordOf = new Map([...body.rows].map((row, at) => [row, records[at]]));
  new MutationObserver(() => {
    const shown = [...body.rows].filter((row) => !row.hidden).map((row) => recordOf.get(row));
    link.href = start + encodeURIComponent(head + shown.join(""));
  }).observe(body, { childList: true, subtree: true, attributeFilter: ["hidden"] });
}

/** In a card, every cell shows its own heading. */
function labelCells(table) {
  const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
  for (const cell of table.querySelectorAll("td")) {
    cell.dataset.heading = headings[cell.cellIndex];
    cell.classList.toggle("blank", ["", "–"].includes(cell.textContent));
  }
}

/** A table that does not fit shows each row as a card, so that nothing but the page scrolls. */
function fitTables() {
  const isPhone = matchMedia("(max-width: 40rem)").matches;
  for (const table of document.querySelectorAll(".table table")) {
    const isCramped = isPhone && table.tHead.rows[0].cells.length > 2;
    table.classList.toggle("cards", isCramped);
    if (table.offsetWidth > table.parentElement.clientWidth) table.classList.add("cards");
  }
}

/** A chart takes its width from its element, so it is drawn only once it is shown. */
function drawShown() {
  const charts = [...document.querySelectorAll(":is(.chart, .explorer):not(.drawn)")]
    .filter((chart) => !chart.closest("[hidden]"));
  for (const chart of charts) chart.classList.add("drawn");
  return Promise.all(
    charts.map((chart) => chart.matches(".chart") ? draw(chart, dataOf(chart)) : explore(chart)),
  );
}

function makePicker(element) {
  const select = element.querySelector("select");
  const show = () =>
    element.querySelectorAll(":scope > .panel")
      .forEach((panel, at) => panel.hidden = at !== select.selectedIndex);
  select.onchange = async () => {
    show();
    fitTables();
    await drawShown();
    // Charts that were hidden when the window changed have lost their width.
    dispatchEvent(new Event("resize"));
  };
  show();
}

rememberControls();
document.querySelectorAll("table").forEach(labelCells);
document.querySelectorAll("table").forEach(makeSortable);
document.querySelectorAll(".picker").forEach(makePicker);
document.querySelectorAll(".table").forEach(linkCsv);
addEventListener("resize", fitTables);
fitTables();
drawShown().then(() => document.body.dataset.drawn = "true");
