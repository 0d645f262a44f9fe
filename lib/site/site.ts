import { join } from "node:path";
import { writeTextAtomically } from "../base/atomic.ts";
import { formatDuration } from "../base/units.ts";
import { choicePage } from "../report/choice_page.ts";
import { type Block, source } from "../report/markup.ts";
import { type Page, renderPage } from "../report/page.ts";
import { Table } from "../report/table.ts";
import type { MainJobResult } from "./benchmarks.ts";
import { COMPRESSION_PAGE } from "./compression_page.ts";
import { benchmark, type Evidence } from "./evidence.ts";
import { FLEET_PAGE } from "./fleet_page.ts";
import { HOST_PAGE } from "./host_page.ts";
import { choiceFile, indexPage, sweepChart } from "./index_page.ts";
import { PLANNER_PAGE } from "./planner_page.ts";
import { POLICY_PAGE } from "./policy_page.ts";
import { rivalsBlocks } from "./rivals_section.ts";
import { RUNTIMES_PAGE } from "./runtimes_page.ts";
import { scenariosIn } from "./scenarios.ts";
import { SERVING_PAGE } from "./serving_page.ts";
import { SWEEP_PAGE } from "./sweep_page.ts";
import { TASKS_PAGE } from "./tasks_page.ts";

const TOPICS = [
  TASKS_PAGE,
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

/** By their file names. */
export async function sitePages(evidence: Evidence): Promise<Map<string, Page>> {
  const pages = new Map([["index.html", indexPage(evidence, scenariosIn(evidence).at(0))]]);
  for (const { name, question, sections } of topicsOf(evidence)) {
    pages.set(`${name}.html`, { title: question, sections: await sections(evidence) });
  }
  for (const [name, result] of Object.entries(evidence.choices)) {
    const job = benchmark<MainJobResult>(evidence, name);
    pages.set(choiceFile(name), choicePage(result, job ? servedBlocks(job) : []));
  }
  return pages;
}

/** By their paths in the site. The same evidence gives the same bytes. */
export async function siteFiles(evidence: Evidence): Promise<Map<string, string>> {
  const files = new Map<string, string>();
  for (const [file, page] of await sitePages(evidence)) {
    const links = [{ name: "index", label: "Overview" }, ...topicsOf(evidence)]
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
  const [largest] = scenariosIn(evidence);
  if (largest) files.set("frontier.svg", await sweepChart(largest).svg() + "\n");
  return files;
}

function servedBlocks(job: MainJobResult): Block[] {
  const line = ["lathe optimize", ...job.arguments].join(" ");
  return [...rivalsBlocks([job]), source(line, `took ${formatDuration(job.wall_s)}`)];
}

function topicsOf({ benchmarks }: Evidence) {
  return TOPICS.filter(({ shippedOnly }) => benchmarks || !shippedOnly);
}

function tablesIn(block: Block): Table[] {
  if (block instanceof Table) return block.rows.length ? [block] : [];
  return typeof block === "string" ? [] : block.parts?.flatMap(tablesIn) ?? [];
}
