import { join } from "node:path";
import { writeTextAtomically } from "../base/atomic.ts";
import { parseOptions } from "../optimize/options.ts";
import type { Budget } from "../optimize/result.ts";
import type { Chart } from "../report/chart.ts";
import { choicePage, describeBudget, describeWorkload } from "../report/choice_page.ts";
import { FRONTIER_KEY, frontierChart } from "../report/frontier.ts";
import { type Block, cards, source } from "../report/markup.ts";
import { type Page, renderPage } from "../report/page.ts";
import { chosen, type Scenario, scenariosOf } from "../report/sweep.ts";
import { Table } from "../report/table.ts";
import { counted, summaryOf } from "../report/variants.ts";
import { COMPRESSION_PAGE } from "./compression_page.ts";
import type { Evidence } from "./evidence.ts";
import { FLEET_PAGE } from "./fleet_page.ts";
import { HOST_PAGE } from "./host_page.ts";
import { PLANNER_PAGE } from "./planner_page.ts";
import { POLICY_PAGE } from "./policy_page.ts";
import { RUNTIMES_PAGE } from "./runtimes_page.ts";
import { SERVING_PAGE } from "./serving_page.ts";
import {
  choiceCards,
  choiceFile,
  describeScenario,
  mainJobTable,
  SWEEP_PAGE,
} from "./sweep_page.ts";
import type { Topic } from "./topic.ts";

const TOPICS = [
  HOST_PAGE,
  SWEEP_PAGE,
  COMPRESSION_PAGE,
  RUNTIMES_PAGE,
  POLICY_PAGE,
  SERVING_PAGE,
  PLANNER_PAGE,
  FLEET_PAGE,
];

/** Writes the pages, each table as CSV, and a picture of the frontier. Other files are left alone. */
export async function writeSite(folder: string, evidence: Evidence) {
  const files = await siteFiles(evidence);
  for (const [name, text] of files) await writeTextAtomically(join(folder, name), text);
  return { index: join(folder, "index.html"), files: [...files.keys()] };
}

/** By their paths in the site. The same evidence gives the same bytes. */
export async function siteFiles(evidence: Evidence): Promise<Map<string, string>> {
  const topics = TOPICS.filter(({ shippedOnly }) => evidence.benchmarks || !shippedOnly);
  const { budget } = parseOptions({});
  const main = scenariosOf(evidence.rows).slice(0, 1).map((each) => chosen(each, budget)).at(0);
  const pages = new Map([["index.html", indexPage(evidence, topics, budget, main)]]);
  for (const { name, question, sections } of topics) {
    pages.set(`${name}.html`, { title: question, sections: await sections(evidence) });
  }
  for (const [name, result] of Object.entries(evidence.choices)) {
    pages.set(choiceFile(name), choicePage(result));
  }
  const files = new Map<string, string>();
  for (const [file, page] of pages) {
    const links = [{ name: "index", label: "Overview" }, ...topics]
      .map(({ name, label }) => ({
        file: `${name}.html`,
        label,
        current: file === `${name}.html`,
      }));
    files.set(file, await renderPage(page, links));
    for (const table of page.sections.flatMap(({ blocks }) => blocks.flatMap(tablesIn))) {
      files.set(`csv/${file.replace(".html", "")}/${table.fileName}`, table.csv());
    }
  }
  if (main) files.set("frontier.svg", await mainChart(main).svg() + "\n");
  return files;
}

function mainChart(scenario: Scenario): Chart {
  const threads = Math.max(...scenario.variants.map(({ settings }) => settings.threads));
  const variants = scenario.variants.filter((each) =>
    each.settings.threads === threads || each === scenario.choice
  );
  const baseline = variants.find(({ measured }) =>
    measured!.perplexity === scenario.baseline?.measured?.perplexity
  );
  return frontierChart(
    { ...scenario, variants, baseline },
    `${counted(variants.length, "variant")} on ${counted(threads, "thread")}: ` +
      describeWorkload(scenario.workload),
  );
}

function indexPage(evidence: Evidence, topics: Topic[], budget: Budget, main?: Scenario): Page {
  const links = topics.map(({ name, label, question }) => (
    { file: `${name}.html`, title: label, text: question }
  ));
  const pick = main?.choice ? summaryOf(main.choice, main.variants) : "none";
  return {
    title: evidence.benchmarks ? "What Lathe measured" : "Your measurements",
    sections: [
      { blocks: [cards(links)] },
      ...main
        ? [{
          title: "The sweep at a glance",
          blocks: [
            `With ${describeBudget(budget)}, the pick of the sweep is ${pick}.`,
            mainChart(main),
            FRONTIER_KEY,
            source("lathe sweep", describeScenario(main)),
          ],
        }]
        : [],
      ...Object.keys(evidence.choices).length
        ? [{ title: "Runs of optimize", blocks: [choiceCards(evidence), mainJobTable(evidence)] }]
        : [],
    ],
  };
}

function tablesIn(block: Block): Table[] {
  if (block instanceof Table) return block.rows.length ? [block] : [];
  return typeof block === "string" ? [] : block.parts?.flatMap(tablesIn) ?? [];
}
