import { parse } from "csv-parse/sync";
import * as fc from "fast-check";
import assert from "node:assert/strict";
import { recommendGpus } from "../planner/plan.ts";
import { choicePage } from "./choice_page.ts";
import { DISPLAY, displayedResult } from "./display.ts";
import { fleetSections } from "./fleet_page.ts";
import { cheapestOf, gpuCells } from "./gpus.ts";
import { renderPage } from "./page.ts";
import { stockBlocks } from "./stock_section.ts";
import { chosen, scenariosOf } from "./sweep.ts";
import { ranged, Table } from "./table.ts";
import { AWKWARD, madeUpResult, madeUpRows } from "./testing.ts";

const withoutScripts = (html: string) => html.replace(/<script.*?<\/script>/gs, "");

Deno.test("CSV gives back any text, and starts no cell as a formula", async () => {
  const text = fc.string({ unit: fc.constantFrom(...'=+-@\t\r\n",; aé1'), minLength: 1 });
  await fc.assert(
    fc.property(text, (name) => {
      const csv = new Table("t", [{ name, loss: ranged(-2, [-3, 0.5]) }]).csv();
      const [row] = parse(csv, { bom: true, columns: true }) as Record<string, string>[];
      assert.doesNotMatch(row.name, /^[=+\-@\t\r]/);
      const kept = /^[=+\-@\t\r]/.test(name) ? `'${name}` : name;
      assert.deepEqual(row, { name: kept, loss: "-2", "loss low": "-3", "loss high": "0.5" });
    }),
    { seed: 1 },
  );
});

Deno.test("the choice page holds the reasons, warnings and samples, as text", async () => {
  const result = madeUpResult();
  const html = withoutScripts(await renderPage(choicePage(result)));
  for (const words of [...result.reasons, ...result.warnings, "by q4", "by f32", "3.40×"]) {
    assert(html.includes(words), words);
  }
  assert(html.includes("&lt;b id=x&gt;") && !html.includes("<b id=x>"));
});

Deno.test("the stock file is shown on both engines, and a loss only where it was scored", async () => {
  const result = madeUpResult("a");
  const on = (engine, from) => (
    { ...from, ...file, engine, settings: { ...from.settings, engine } }
  );
  const file = { runtime: "gguf", precision: "q4_k_m", prune: 0, method: "stock", path: "stock" };
  const [stock, peer] = [on("lathe", result.variants[2]), on("llama.cpp", result.variants[0])];
  const timed = { ...result, stock, peer, variants: [...result.variants, stock] };
  const shown = (each) => {
    const [, table, ...notes] = stockBlocks(each);
    const rows = table.records().slice(1);
    return [rows.map((row) => [row["What runs"], row["Loss (%)"]]), notes.join()];
  };
  assert.deepEqual(shown(timed)[0], [
    ["The stock file, on Lathe's engine", 4.5],
    ["The stock file, on llama.cpp", null],
  ]);
  assert.match(shown(timed)[1], /On llama.cpp the file was only timed/);
  const scored = { ...timed, variants: [...timed.variants, peer] };
  assert.match(shown(scored)[1], /4.5% in one run and 60.0% in another.*rounds/);
  const html = withoutScripts(await renderPage(choicePage(timed)));
  assert.match(html, /stored in fewer bits[^]*href="#install"[^]*id="install"[^]*npm install/);
});

Deno.test("a model on two cards has the speed and the price of both, and the cheapest is named", async () => {
  const { frontier, dominated } = await recommendGpus({ model_name: "llama2-70b", gpu_count: 2 });
  const rows = new Table("", [...frontier, ...dominated].map((gpu) => gpuCells(gpu, true)))
    .records().filter((row) => row["$ an hour"]);
  const cost = (row) => row["$ an hour"] / (3600 * row["Tokens/s"]) * 1e6;
  for (const row of rows) assert(Math.abs(cost(row) / row["$ a million tokens"] - 1) < 1e-6);
  const [{ GPU }] = rows.sort((a, b) => cost(a) - cost(b));
  assert.match(GPU, /^2 × /);
  assert(cheapestOf([...dominated, ...frontier]).startsWith(`The cheapest is ${GPU}:`));
});

Deno.test("a notebook's viewer finds no mathematics in a text with dollar signs", async () => {
  const ticket = String.raw`Charged $5, not $3 \(twice\)`;
  const result = displayedResult({ ...madeUpResult(ticket), reasons: [ticket] });
  for (const each of [result, new Table("", [{ ticket }])]) {
    const runs = (await each[DISPLAY]())["text/html"].split(/<[^>]*>/);
    assert(runs.join("").includes(ticket));
    assert(!runs.some((run) => /\$.*\$|\\\(/s.test(run)));
  }
});

Deno.test("a budget that nothing meets is said so, alone and in a fleet", async () => {
  const infeasibility = { message: "Nothing meets 1 ms", limit: null, requested: 1, nearest: 4 };
  const failed = { ...madeUpResult("a"), choice: null, infeasibility };
  const fleet = { title: "", sections: fleetSections([failed, madeUpResult("b")]) };
  for (const page of [choicePage(failed), fleet]) {
    assert.match(withoutScripts(await renderPage(page)), /Nothing meets 1 ms/);
  }
});

Deno.test("a sweep's models are compared against the best one, and never across texts", () => {
  const [worse, otherText] = [madeUpResult("worse"), madeUpResult("other")];
  for (const { measured } of worse.variants) measured!.perplexity *= 1.5;
  for (const { measured } of otherText.variants) measured!.tokens = 100;
  const scenarios = scenariosOf(madeUpRows(worse, madeUpResult("best"), otherText));
  assert.deepEqual(
    scenarios.map(({ reference, variants }) => [reference, variants.length]),
    [["best", 10], ["other", 5]],
  );
  for (const { measured } of scenarios[0].variants) {
    assert(Math.abs(measured!.quality_loss! - (measured!.perplexity / 30 - 1)) < 1e-9);
  }
  assert(scenarios[0].frontier.every(({ model }) => model === "best"));
  const pick = (limits: object) => chosen(scenarios[0], { objective: "speed", limits }).choice;
  // The loss of q4 is 3%, and its interval reaches 3.75%.
  assert.equal(pick({ max_quality_loss: 0.04 })?.precision, "q4");
  assert.equal(pick({ max_quality_loss: 0.035 })?.precision, "q8");
  assert.equal(pick({ max_latency_ms: 1 }), null);
});

Deno.test("a result shows itself as a chart and a table, and is still plain data", async () => {
  const result = displayedResult(madeUpResult());
  assert.deepEqual(result, madeUpResult());
  const shown = await Reflect.get(result, DISPLAY)();
  assert.match(shown["text/html"], /image\/svg\+xml.*<table>/s);
  assert(!shown["text/html"].includes("<b id=x>") && shown["text/plain"].includes(AWKWARD));
});
