import { isDisturbed, SYNTHETIC } from "../measure/rows.ts";
import { describeBudget, describeWorkload } from "../report/choice_page.ts";
import { explorer } from "../report/explorer.ts";
import { FRONTIER_KEY } from "../report/frontier.ts";
import { describeHost } from "../report/host.ts";
import { cards, notMeasured, picker, source } from "../report/markup.ts";
import { latestTimings, type Scenario, scenariosOf, scenarioTable } from "../report/sweep.ts";
import { mebibytes, ranged, Table } from "../report/table.ts";
import { counted, recipeName, shortName, summaryOf } from "../report/variants.ts";
import { type Evidence, mainJobs } from "./evidence.ts";
import type { Topic } from "./topic.ts";

const MAX_TABLE_ROWS = 1000;

export function describeScenario({ workload, host, reference, tokens }: Scenario): string {
  return `${describeWorkload(workload)}; loss from ${shortName(reference)} on ` +
    `${counted(tokens, "token")}; ${describeHost(host)}`;
}

export function choiceFile(name: string): string {
  return `choice_${name}.html`;
}

export function choiceCards({ choices }: Evidence) {
  return cards(
    Object.entries(choices).map(([name, result]) => ({
      file: choiceFile(name),
      title:
        `${[...new Set(result.variants.map(({ model }) => shortName(model)))].join(" and ")} ` +
        describeBudget(result),
      text: result.choice ? summaryOf(result.choice) : result.infeasibility!.message,
    })),
  );
}

export function mainJobTable({ benchmarks = {} }: Evidence): Table {
  return new Table(
    "What a run takes",
    mainJobs(benchmarks).map(([, job]) => ({
      "Command": ["lathe optimize", ...job.arguments].join(" "),
      "From an empty home": job.fresh,
      "Seconds": job.wall_s,
      "Seconds to repeat": job.repeat_wall_s,
      "Peak memory (MiB)": mebibytes(job.peak_memory_bytes),
    })),
  );
}

/** Real weights first, so that those are what a long table keeps. */
export function timingTable({ rows }: Pick<Evidence, "rows">): Table {
  const timings = latestTimings(rows.filter((row) => row.kind === "timing"));
  const real = timings.filter(({ variant }) => variant.method !== SYNTHETIC);
  const shown = real.length ? real : timings;
  return new Table(
    shown.length > MAX_TABLE_ROWS ? `The last ${MAX_TABLE_ROWS} timings` : "Timings",
    shown.slice(-MAX_TABLE_ROWS).map(({ variant, settings, workload, measured, host }) => ({
      "Model": variant.model + (variant.method === SYNTHETIC ? " (synthetic)" : ""),
      "Recipe": recipeName(variant),
      "Threads": settings.threads,
      "Prompt tokens": workload.prompt_tokens,
      "Sequences": workload.concurrency,
      "ms per token": ranged(measured.decode_ms_per_token, measured.decode_ms_quartiles),
      "First token (ms)": ranged(measured.first_token_ms, measured.first_token_ms_quartiles),
      "Memory (MiB)": mebibytes(measured.peak_memory_bytes),
      "Host": host.key.slice(0, 6),
      "Note": isDisturbed(measured) ? "busy host" : "",
    })),
  );
}

export const SWEEP_PAGE: Topic = {
  name: "frontier",
  label: "Frontier",
  question: "Which variant should I run?",
  sections(evidence) {
    const scenarios = scenariosOf(evidence.rows).map((each) =>
      [describeScenario(each), each] as const
    );
    const tables = scenarios.map(([label, each], at) =>
      [label, [scenarioTable(each, `Variants of scenario ${at + 1}`)]] satisfies [string, Table[]]
    );
    const timings = timingTable(evidence);
    return [
      {
        blocks: scenarios.length
          ? [
            "Set a budget, and the choice moves by the rule that optimize follows: the best by the " +
            "objective among those that meet every limit outside the noise.",
            explorer(scenarios),
            FRONTIER_KEY,
          ]
          : ["No variant has both a timing and a quality score.", notMeasured("lathe sweep")],
      },
      ...scenarios.length
        ? [{
          title: "Every variant",
          blocks: [
            picker("Host and workload", tables),
            "Under a time are its quartiles, and under a quality figure its 95% interval. Where a " +
            "model is compared with another, the interval of its loss leaves out the noise " +
            "between the two.",
          ],
        }]
        : [],
      ...timings.rows.length
        ? [{ title: "Every timing", blocks: [timings, source("lathe sweep", "")] }]
        : [],
    ];
  },
};
