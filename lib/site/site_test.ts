import assert from "node:assert/strict";
import { join } from "node:path";
import { runLathe, tempHome } from "../base/testing.ts";
import { appendRows } from "../measure/store.ts";
import { serveCommand } from "../report/commands.ts";
import { madeUpResult, madeUpRows } from "../report/testing.ts";
import { shippedEvidence } from "./evidence.ts";
import { scenariosIn } from "./scenarios.ts";
import { siteFiles, sitePages } from "./site.ts";

const prose = (html: string) => html.replace(/<(script|style).*?<\/\1>|<[^>]*>/gs, " ");

Deno.test("the shipped data gives the same bytes in any process, with no gap in a sentence", async () => {
  await using home = await tempHome();
  const env = { TZ: "Asia/Tokyo", LANG: "de_DE.UTF-8", LC_ALL: "de_DE.UTF-8" };
  const { stdout, stderr } = await runLathe(["report", "--json"], { env, cwd: home.path });
  const { index, files } = JSON.parse(stdout || `"${stderr}"`);
  assert.equal(index, join(home.path, "reports", "shipped", "index.html"));
  const again = await siteFiles(await shippedEvidence());
  assert.deepEqual([...again.keys()], files);
  for (const [name, text] of again) {
    const written = await Deno.readFile(join(index, "..", name));
    assert(new TextDecoder("utf-8", { ignoreBOM: true }).decode(written) === text, name);
    assert.doesNotMatch(prose(text), /\bundefined\b|\[object |NaN%/, name);
  }
});

Deno.test("a page whose data is absent says that it was not measured", async () => {
  const files = await siteFiles({ rows: [], choices: {}, benchmarks: {} });
  files.delete("index.html");
  const pages = [...files].filter(([name]) => name.endsWith(".html"));
  assert(pages.length > 5);
  for (const [name, html] of pages) assert.match(prose(html), /Not measured/, name);
});

Deno.test("the frontier has Lathe's engine on the 1.7B model, with or without a sweep", async () => {
  const evidence = await shippedEvidence();
  for (const each of [evidence, { ...evidence, rows: [] }]) {
    const variants = scenariosIn(each).flatMap(({ variants }) => variants);
    const engines = variants.filter(({ model }) => model.endsWith("SmolLM2-1.7B-Instruct"))
      .map(({ settings }) => settings.engine);
    assert(engines.includes("lathe") && engines.includes("llama.cpp"));
  }
  // The overview and the choices' pages draw on several benchmarks at once.
  for (const benchmarks of [{}, { engine: evidence.benchmarks.engine }]) {
    assert((await sitePages({ ...evidence, benchmarks })).has("choice_optimize_large.html"));
  }
});

Deno.test("`report --local` draws only the user's own rows, and says so if there are none", async () => {
  await using home = await tempHome();
  const refused = await runLathe(["report", "--local"]);
  assert.equal(refused.code, 2);
  assert.match(refused.stderr, /no measurements.*lathe sweep/);
  await appendRows(madeUpRows(madeUpResult("mine")));
  assert.equal((await runLathe(["report", "--local"])).code, 0);
  const page = prose(await Deno.readTextFile(join(home.path, "reports", "local", "frontier.html")));
  assert.match(page, /mine onnx q4/);
  assert.doesNotMatch(page, /gpt2/);
});

Deno.test("the command for a shipped choice with a trained draft gives time to train one", async () => {
  const { optimize_3b: trained, optimize_large: plain } = (await shippedEvidence()).choices;
  assert.match(serveCommand(trained, trained.choice), /--max-minutes 60\n/);
  assert.doesNotMatch(serveCommand(plain, plain.choice), /--max-minutes/);
});
