import { parse } from "csv-parse/sync";
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium, type Page } from "playwright-core";
import { tempFolder } from "../base/testing.ts";
import { figuresOf, misses, ranked } from "../optimize/budget.ts";
import { OBJECTIVES } from "../optimize/result.ts";
import { scenariosOf } from "../report/sweep.ts";
import { AWKWARD, madeUpResult, madeUpRows } from "../report/testing.ts";
import { nameOf, summaryOf } from "../report/variants.ts";
import { shippedEvidence } from "./evidence.ts";
import { writeSite } from "./site.ts";

const executablePath = Deno.env.get("CHROMIUM") ??
  Deno.env.get("PATH")!.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
const options = { ignore: !executablePath, sanitizeOps: false, sanitizeResources: false };

const PHONE = { width: 360, height: 740 };
const DESKTOP = { width: 1280, height: 800 };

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
    viewport: PHONE,
    colorScheme: "dark",
    hasTouch: true,
  });
  page.setDefaultTimeout(15_000);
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

/** Texts of a page that a reader could not read: cut off, on top of another, or out of view. */
function unreadable(): string[] {
  const isShown = (each: Element) =>
    each.checkVisibility({ visibilityProperty: true, opacityProperty: true });
  const outside = [...document.querySelectorAll(".view text, .table :is(td, th)")].filter(isShown)
    .filter(
      (each) => {
        const { left, right } = each.getBoundingClientRect();
        return left < -1 || right > innerWidth + 1;
      },
    );
  const covered = [...document.querySelectorAll(".view")].flatMap((view) => {
    const labels = [...view.querySelectorAll(".role-mark text, .role-axis-label text")].filter(
      isShown,
    );
    const boxes = labels.map((label) => label.getBoundingClientRect());
    return labels.filter((_, at) =>
      boxes.slice(0, at).some((box) =>
        Math.abs(box.y - boxes[at].y) < 6 && box.left < boxes[at].right &&
        boxes[at].left < box.right
      )
    );
  });
  const scrolled = [...document.querySelectorAll("main *:not(svg *, input, select)")].filter((
    each,
  ) => /auto|scroll/.test(getComputedStyle(each).overflow));
  const sideways = document.documentElement.scrollWidth > innerWidth ? [document.body] : [];
  return [...outside, ...covered, ...scrolled, ...sideways]
    .map(({ textContent }) => textContent!.slice(0, 80));
}

/** The first cell of each row that is shown, and of each row of the table's CSV file. */
async function shownAndSaved(page: Page): Promise<[string[], string[]]> {
  const href = await page.getAttribute(".explorer a[download]", "href");
  const records = parse(await (await fetch(href)).text(), { from: 2 });
  return [
    await page.locator(".explorer tbody tr:visible td:first-child").allTextContents(),
    records.map(([name]) => name.replace(/^'/, "")),
  ];
}

Deno.test("the shipped pages, on a phone in dark mode and on a desktop", options, async (test) => {
  await using folder = await tempFolder();
  const { files } = await writeSite(folder.path, await shippedEvidence());
  await phone(folder.path, async (page, open) => {
    for (const file of files.filter((name) => name.endsWith(".html"))) {
      await test.step(`${file} can be read, and each legend picks out a series`, async () => {
        await page.setViewportSize(PHONE);
        await open(file);
        for (const select of await page.locator(".picker > .controls select").all()) {
          await select.selectOption({ index: 1 });
        }
        const colors = new Map();
        for (const view of await page.locator("figure:visible .view").all()) {
          await view.locator(".role-mark > *").first().waitFor({ state: "attached" });
          const legend = view.locator(".role-legend-entry").first();
          const names = await legend.locator(".role-legend-label text").allTextContents();
          for (const [at, name] of names.entries()) {
            const color = await legend.locator(".role-legend-symbol path").nth(at).getAttribute(
              "fill",
            );
            assert.equal(colors.get(name) ?? color, color, name);
            colors.set(name, color);
          }
          if (names.length < 2) continue;
          await legend.locator(".role-legend-label text").first().click({ force: true });
          await view.locator('.role-mark > [opacity="0.08"]').first().waitFor({
            state: "attached",
          });
        }
        assert.deepEqual(await page.evaluate(unreadable), []);
        assert.equal((await page.innerText("main")).match(/.*(\.\d{7}|-0\.0+%).*/)?.[0], undefined);
        const ground = await page.evaluate<string>(
          "getComputedStyle(document.body).backgroundColor",
        );
        assert(ground.match(/\d+/g)!.every((level) => Number(level) < 50), ground);
        await page.setViewportSize(DESKTOP);
        await page.waitForFunction(() =>
          [...document.querySelectorAll(".view svg")].filter((svg) => svg.checkVisibility())
            .every((svg) => svg.getBoundingClientRect().width > 1000)
        );
        assert.deepEqual(await page.evaluate(unreadable), []);
      });
    }
    await test.step("after Back, the figures are those that the controls name", async () => {
      await open("planner.html");
      await page.selectOption(".picker select", "llama3.1-405b");
      await open("fleet.html");
      await page.goBack();
      await page.waitForSelector("body[data-drawn]");
      assert.equal(await page.inputValue(".picker select"), "llama3.1-405b");
      assert.match(await page.innerText(".panel:visible figcaption"), /llama3.1-405b/);
    });
    await test.step("blanks are sorted last, both ways", async () => {
      await open("planner.html");
      await page.selectOption(".picker select", "llama3.1-8b");
      const table = page.locator(".panel:visible table");
      for (const _ of ["ascending", "descending"]) {
        await table.locator("th >> text=$ an hour").click();
        const prices = await table.locator('td[data-heading="$ an hour"]').allTextContents();
        assert(prices[0] !== "–" && prices.at(-1) === "–", prices.join());
      }
    });
  });
});

Deno.test(
  "the controls work, the budget follows optimize's rule, and names stay text",
  options,
  async () => {
    await using folder = await tempFolder();
    const rows = madeUpRows(madeUpResult());
    const [scenario] = scenariosOf(rows);
    await writeSite(folder.path, { rows, choices: { 1: madeUpResult() } });
    await phone(folder.path, async (page, open) => {
      await open("frontier.html");
      const seen = new Set();
      const budgets = [[0, 3, 900], [1, 20, 400], [5, 20, 100], [6, 7, 400], [99, 7, 400]];
      for (const [loss, ms, mib] of budgets) {
        const typed = { max_quality_loss: loss, max_latency_ms: ms, max_memory_bytes: mib };
        for (const [name, value] of Object.entries(typed)) {
          await page.fill(`[name=${name}]`, `${value}`);
        }
        for (const objective of OBJECTIVES) {
          await page.selectOption("[name=objective]", objective);
          const limits = {
            ...typed,
            max_quality_loss: loss / 100,
            max_memory_bytes: mib * 2 ** 20,
          };
          const [best] = ranked(scenario.variants, figuresOf, { objective, limits });
          const within = scenario.variants.filter((each) =>
            !misses(figuresOf(each), limits).length
          );
          const answer = (await page.textContent("output"))!;
          assert(
            answer.includes(`${within.length ? "Choice:" : "The nearest is"} ${summaryOf(best)}`),
            answer,
          );
          assert.equal(await page.textContent("tr[aria-current] td"), nameOf(best));
          assert.equal(
            await page.locator(".explorer tbody tr:visible").count(),
            within.length || 1,
          );
          seen.add(answer);
        }
      }
      assert(seen.size >= 5);
      for (const viewport of [DESKTOP, { width: 390, height: 844 }]) {
        await page.setViewportSize(viewport);
        await open("frontier.html");
        await page.selectOption("[name=objective]", "quality");
        await page.fill("[name=max_memory_bytes]", "");
        await page.fill("[name=max_latency_ms]", "");
        await page.tap("th >> text=ms per token");
        await page.fill("[name=max_quality_loss]", "4");
        const [shown, saved] = await shownAndSaved(page);
        assert.deepEqual(shown.map((name) => name.split(" ").at(-1)), ["q4", "q8", "f32"]);
        assert.deepEqual(saved, shown);

        const places = () =>
          page.locator(".role-mark.mark-symbol").first().locator("path")
            .evaluateAll((all) => all.map((each) => each.getAttribute("transform")));
        const before = await places();
        for (const [ms, isRefused] of [["0", true], ["-3", true], ["1e9", false]]) {
          await page.fill("[name=max_latency_ms]", ms);
          assert.equal(await page.isVisible("[role=alert] >> text=must be above 0"), isRefused);
          assert.deepEqual(await places(), before);
        }

        const tooltip = page.locator("#vg-tooltip-element.visible");
        const closers = [() => page.keyboard.press("Escape"), () => page.tap(".command code")];
        for (const [at, close] of closers.entries()) {
          await page.locator(".role-mark.mark-symbol path").nth(2 + at).tap({ force: true });
          const { x, y, width, height } = await tooltip.boundingBox();
          assert(Math.min(x, y, viewport.width - x - width, viewport.height - y - height) >= 0);
          await close();
          await tooltip.waitFor({ state: "detached" });
        }
      }
      await page.fill("[name=max_latency_ms]", "7");
      await page.fill("[name=max_memory_bytes]", "400");
      await page.selectOption("[name=runtime]", "gguf");
      await page.locator("[type=range]").first().fill("6");
      await open("host.html");
      await page.goBack();
      await page.waitForSelector("body[data-drawn]");
      assert.equal(await page.inputValue("[name=max_quality_loss]"), "5");
      assert.match((await page.textContent("output"))!, /nearest is .*gguf q4_k.*loss 5.63 %/);
      const script = `lathe() { printf '%s\\n' "$@"; }; ${await page.textContent(".command code")}`;
      assert.deepEqual(
        execFileSync("sh", ["-c", script], { encoding: "utf8" }).trim().split("\n"),
        ["compile", AWKWARD, "--runtime", "gguf", "--precision", "q4_k"],
      );
      const points = page.locator(".role-mark.mark-symbol").first().locator("path");
      assert.equal(await points.count(), 1);

      await open("choice_1.html");
      await points.first().tap({ force: true });
      await page.waitForSelector("#vg-tooltip-element.visible");
      for (const part of ["#vg-tooltip-element", "h1", "blockquote", "td"]) {
        assert((await page.textContent(part))!.includes(AWKWARD), part);
      }
      await page.tap("#vg-tooltip-element");
      await page.waitForSelector("#vg-tooltip-element.visible", { state: "detached" });
      assert.equal(await page.locator("#x").count(), 0);
      assert.match(await page.innerText("dl"), /OES\s+Overall efficiency score/);
      await page.click("th >> text=Loss (%)");
      assert.match((await page.textContent("td"))!, /f32$/);
    });
  },
);
