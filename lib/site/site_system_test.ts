import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium, type Page } from "playwright-core";
import { tempFolder } from "../base/testing.ts";
import { OBJECTIVES } from "../optimize/result.ts";
import { chosen, scenariosOf } from "../report/sweep.ts";
import { AWKWARD, madeUpResult, madeUpRows } from "../report/testing.ts";
import { summaryOf } from "../report/variants.ts";
import { shippedEvidence } from "./evidence.ts";
import { writeSite } from "./site.ts";

const executablePath = Deno.env.get("CHROMIUM") ??
  Deno.env.get("PATH")!.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
const options = { ignore: !executablePath, sanitizeOps: false, sanitizeResources: false };

/** A phone in dark mode. An error on a page, or a request for anything else, fails the test. */
async function phone(
  folder: string,
  use: (page: Page, open: (file: string) => Promise<void>) => Promise<void>,
) {
  await using browser = await chromium.launch({
    executablePath,
    args: ["--disable-gpu", "--disable-quic"],
  });
  const page = await browser.newPage({
    viewport: { width: 360, height: 740 },
    colorScheme: "dark",
  });
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(`${page.url()}: ${error}`));
  page.on("console", (line) => line.type() === "error" && faults.push(line.text()));
  page.on("request", (request) => request.isNavigationRequest() || faults.push(request.url()));
  await use(page, async (file) => {
    await page.goto(pathToFileURL(join(folder, file)).href);
    await page.waitForSelector("body[data-drawn]");
  });
  assert.deepEqual(faults, []);
}

Deno.test("every shipped page draws offline, and fits a phone in dark mode", options, async () => {
  await using folder = await tempFolder();
  const { files } = await writeSite(folder.path, await shippedEvidence());
  await phone(folder.path, async (page, open) => {
    for (const file of files.filter((name) => name.endsWith(".html"))) {
      await open(file);
      for (const select of await page.locator(".picker > .controls select").all()) {
        await select.selectOption({ index: 1 });
      }
      for (const view of await page.locator("figure:visible .view").all()) {
        await view.locator(".role-mark > *").first().waitFor({ state: "attached" });
      }
      assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 360, file);
      const ground = await page.evaluate<string>("getComputedStyle(document.body).backgroundColor");
      assert(ground.match(/\d+/g)!.every((level) => Number(level) < 50), ground);
    }
  });
});

Deno.test("the sliders follow optimize's rule, and names stay text", options, async () => {
  await using folder = await tempFolder();
  const rows = madeUpRows(madeUpResult());
  const [scenario] = scenariosOf(rows);
  await writeSite(folder.path, { rows, choices: { 1: madeUpResult() } });
  await phone(folder.path, async (page, open) => {
    await open("frontier.html");
    const slide = async (limit: string, stop: number) => {
      await page.fill(`[name=${limit}]`, `${stop}`);
      return parseFloat((await page.getAttribute(`[name=${limit}]`, "aria-valuetext"))!);
    };
    const seen = new Set();
    for (const objective of OBJECTIVES) {
      await page.selectOption("[name=objective]", objective);
      for (const [loss, latency] of [[0, 0], [1, 20], [4, 20], [6, 14], [15, 14]]) {
        const limits = {
          max_quality_loss: await slide("max_quality_loss", loss) / 100,
          max_latency_ms: await slide("max_latency_ms", latency),
        };
        const { choice } = chosen(scenario, { objective, limits });
        const expected = choice ? `Choice: ${summaryOf(choice)}` : "No variant meets this budget.";
        assert.equal(await page.textContent("output"), expected);
        seen.add(expected);
      }
    }
    assert(seen.size >= 4);
    await page.selectOption("[name=runtime]", "gguf");
    assert.match((await page.textContent("output"))!, /gguf q4_k/);
    const points = page.locator(".role-mark.mark-symbol").first().locator("path");
    assert.equal(await points.count(), 1);

    await open("choice_1.html");
    await points.first().hover({ force: true });
    await page.waitForSelector("#vg-tooltip-element.visible");
    for (const part of ["#vg-tooltip-element", "h1", "blockquote", "td"]) {
      assert((await page.textContent(part))!.includes(AWKWARD), part);
    }
    assert.equal(await page.locator("#x").count(), 0);
    await page.click("th >> text=Loss (%)");
    assert.match((await page.textContent("td"))!, /f32$/);
  });
});
