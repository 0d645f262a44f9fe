import { counted, formatPercent } from "../base/units.ts";
import { parseOptions } from "../optimize/options.ts";
import type { Chart } from "../report/chart.ts";
import { describeWorkload, inPlainWords } from "../report/choice_page.ts";
import { FRONTIER_KEY, frontierChart } from "../report/frontier.ts";
import { type Block, cards, command, tiles } from "../report/markup.ts";
import type { Page } from "../report/page.ts";
import { chosen, type Scenario } from "../report/sweep.ts";
import { figure, mebibytes, Table } from "../report/table.ts";
import { OBJECTIVE_LABELS } from "../report/variants.ts";
import type { EngineResult, TasksResult } from "./benchmarks.ts";
import { hasRandomWeights, peersChart } from "./engine_section.ts";
import { type Evidence, mainJobs } from "./evidence.ts";
import { rivalsBlocks } from "./rivals_section.ts";
import { modelsIn, type Sourced, sourceOf } from "./scenarios.ts";
import { taskTiles } from "./tasks_page.ts";
import { benchmarkSection } from "./topic.ts";

export function choiceFile(name: string): string {
  return `choice_${name}.html`;
}

/** @param largest The first of the scenarios. */
export function indexPage(evidence: Evidence, largest?: Sourced): Page {
  const runs = Object.keys(evidence.choices).length
    ? [{
      title: "Runs of optimize",
      blocks: [
        choiceCards(evidence),
        ...rivalsBlocks(mainJobs(evidence.benchmarks ?? {}).map(([, job]) => job)),
        mainJobTable(evidence),
      ],
    }]
    : [];
  if (!evidence.benchmarks) {
    const blocks = largest ? [sweepChart(largest), FRONTIER_KEY, sourceOf(largest)] : [];
    return { title: "Your measurements", sections: [{ blocks }, ...runs] };
  }
  const about = [
    "Lathe makes a language model run faster on your own machine. You name a model and a budget " +
    "for latency, memory or quality. Lathe compresses the model in several ways, measures the " +
    "results, and serves the best one on its own CPU engine. These pages hold the measurements.",
    command("To try it:", "lathe optimize HuggingFaceTB/SmolLM2-135M-Instruct\nlathe serve"),
    command(
      "If you want one job from it, give examples, and Lathe trains a far smaller model:",
      "lathe optimize --examples messages.csv\nlathe serve",
    ),
  ];
  return {
    title: "Lathe fits a language model to your machine",
    sections: [
      { blocks: about },
      ...benchmarkSection<TasksResult>(evidence, "tasks", "Trained for a task", taskTiles),
      ...runs,
      ...benchmarkSection(evidence, "engine", "The engine alone, on the stock file", raceBlocks),
    ],
  };
}

/** The variants on all threads, with the pick of the default budget. */
export function sweepChart(swept: Scenario): Chart {
  const scenario = chosen(swept, parseOptions({}).budget);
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

function raceBlocks({ files, vector_path }: EngineResult): Block[] {
  const [file] = files.toSorted((a, b) =>
    +hasRandomWeights(a) - +hasRandomWeights(b) || b.bytes - a.bytes
  );
  const rival = file.rows.filter(({ contender }) => contender === "llama-server");
  return [
    `Both servers run ${file.model}, and take turns. Lathe uses its ${vector_path} kernels, with ` +
    "no speculation and no compression of its own.",
    tiles(rival.map(({ ratio, test }) => [`${figure(ratio)}×`, `llama-server's speed: ${test}`])),
    peersChart(file),
  ];
}

function choiceCards({ choices }: Evidence): Block {
  return cards(
    Object.entries(choices).map(([name, result]) => {
      const { choice, infeasibility, objective, limits } = result;
      const loss = limits.max_quality_loss;
      return {
        file: choiceFile(name),
        title: `${modelsIn(result)}: ${OBJECTIVE_LABELS[objective]}` +
          (loss === undefined ? "" : ` that loses at most ${formatPercent(loss)}`),
        text: choice ? inPlainWords(result, choice) : `${infeasibility!.message}.`,
      };
    }),
  );
}

function mainJobTable({ benchmarks = {} }: Evidence): Table {
  return new Table(
    "What a run takes",
    mainJobs(benchmarks).map(([, job]) => ({
      "Arguments of optimize": job.arguments.join(" "),
      "Processor": job.result.host.cpu,
      "Nothing cached": job.fresh,
      "Seconds": job.wall_s,
      "Seconds to repeat": job.repeat_wall_s,
      "Peak memory (MiB)": mebibytes(job.peak_memory_bytes),
    })),
  );
}
