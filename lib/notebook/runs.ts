// The run behind each notebook: one that comes with Lathe, or one on this machine.
import { isDeepStrictEqual } from "node:util";
import { InputError } from "../base/errors.ts";
import { shippedPath, userPath } from "../base/paths.ts";
import { shellWords } from "../base/shell.ts";
import { denoArguments, outputOf } from "../base/subprocess.ts";
import { counted } from "../base/units.ts";
import type { Host } from "../host/identity.ts";
import { optimize, type OptimizeOptions } from "../jobs/optimize.ts";
import { plan } from "../jobs/plan.ts";
import { sweep } from "../jobs/sweep.ts";
import type { Row } from "../measure/rows.ts";
import { readResult, storedPathOf } from "../optimize/choice.ts";
import { BUDGET_OPTIONS, type Options, parseOptions } from "../optimize/options.ts";
import type { Plan } from "../optimize/plan.ts";
import type { Result } from "../optimize/result.ts";
import type { TrainingResult } from "../optimize/training/result.ts";
import { inPlainWords } from "../report/choice_page.ts";
import { serveCommand } from "../report/commands.ts";
import { cheapestOf } from "../report/gpus.ts";
import { describeHost } from "../report/host.ts";
import type { Scenario } from "../report/sweep.ts";
import { summaryOf } from "../report/training_words.ts";
import { shortName } from "../report/variants.ts";
import type { RivalsResult, ServingResult } from "../site/benchmarks.ts";
import { ladderOf } from "../site/compression_page.ts";
import { benchmark, mainJobs, shippedEvidence } from "../site/evidence.ts";
import { compile, type CompileOptions } from "../variant/compile.ts";
import { readyVariant } from "../variant/given.ts";
import { STOCK_RECIPE } from "../variant/stock.ts";
import { Run } from "./run.ts";

const MODES = ["shipped", "quick", "full"] as const;
/** `shipped` means `quick` where Lathe comes with no run of those settings. */
export type Mode = typeof MODES[number];

const QUICK_MINUTES = 4;
export const SAMPLE_MESSAGES = shippedPath("data", "shop", "messages.csv");

/** `command` serves the choice, and is absent without one. */
export type Chosen<T> = T & { command?: string };

export function runOptimize(options: Options, mode: Mode = "quick") {
  return Run.of<Chosen<Result & { rivals?: RivalsResult }>>(async () => {
    const job = isShipped(mode) ? await shippedJob(options) : undefined;
    const result = job?.result ?? await optimize(withEffort(options, mode)) as Result;
    const { choice, infeasibility, warnings, host } = result;
    return {
      value: {
        ...result,
        rivals: job?.rivals,
        command: choice ? serveCommand(result, choice) : undefined,
      },
      summary: [
        originOf(job && host, mode),
        choice ? inPlainWords(result, choice) : infeasibility!.message,
        ...warnings,
      ],
    };
  });
}

export function runTraining(options: OptimizeOptions & { examples: string }, mode: Mode = "quick") {
  return Run.of<Chosen<TrainingResult>>(async () => {
    const { examples, ...others } = options;
    if (!examples) throw new InputError("Set examples to a file of messages and their answers");
    const shipped = isShipped(mode) && userPath(examples) === SAMPLE_MESSAGES &&
      !Object.keys(others).length;
    const result = (shipped
      ? await readResult(shippedPath("data", "shop", "result.json"))
      : await optimize(withEffort(options, mode))) as TrainingResult;
    const command = shipped
      ? "lathe optimize --examples data/shop/messages.csv\nlathe serve"
      : `lathe serve ${shellWords(storedPathOf(result))}`;
    return {
      value: { ...result, command: result.choice ? command : undefined },
      summary: [
        originOf(shipped ? result.host : undefined, mode),
        ...result.infeasibility ? [result.infeasibility.message] : [],
        ...summaryOf(result),
        ...result.warnings,
      ],
    };
  });
}

interface Grid {
  model: string;
  precision: string[];
  prune: number[];
}

/** In GGUF on all threads, with short prompts. `isLocal` says that its variants are built here. */
export function runSweep(grid: Grid, mode: Mode = "quick") {
  return Run.of<Scenario & { rows: Row[]; isLocal: boolean }>(async () => {
    const { model, ...lists } = grid;
    const shipped = isShipped(mode) ? await shippedRowsOf(grid) : undefined;
    const { rows, failures } = shipped ? { rows: shipped, failures: [] } : await sweep({
      models: [model],
      runtime: ["gguf"],
      threads: ["all"],
      prompt_tokens: [32],
      ...mode !== "full" && { method: "quick", rounds: 2, quality_tokens: 1024 },
      ...lists,
    });
    const failed = failures.map(({ job, error }) => `${job} failed: ${error}`);
    const ladder = rows.length && ladderOf(rows, rows[0].variant.model);
    if (!ladder) throw new Error(failed[0] ?? "No variant was both timed and scored");
    return {
      value: { ...ladder, rows, isLocal: !shipped },
      summary: [
        originOf(shipped && ladder.host, mode),
        `${counted(ladder.variants.length, "variant")} of ${shortName(model)}, scored on ` +
        `${counted(ladder.tokens, "token")}.`,
        ...failed,
      ],
    };
  });
}

/** A checkpoint is served in 4 bits, and a GGUF file or a variant as it is. */
export function runServing(model: string, mode: Mode = "quick") {
  return Run.of<Chosen<ServingResult>>(async () => {
    const stored = isShipped(mode)
      ? benchmark<ServingResult & { hardware: Host }>(await shippedEvidence(), "serving")
      : undefined;
    if (stored?.rows.every((row) => row.model === model)) {
      const command = `lathe optimize ${shellWords(model)}\nlathe serve`;
      return { value: { ...stored, command }, summary: [originOf(stored.hardware, mode)] };
    }
    const recipe = mode === "full" ? STOCK_RECIPE : { ...STOCK_RECIPE, method: "quick" };
    const { path } = await readyVariant(model) ??
      await compile(model, recipe as CompileOptions);
    const args = ["bench", "serving", path, "--rounds", mode === "full" ? "5" : "2", "--json"];
    const line = denoArguments("tasks/main.ts", ...args);
    const result = JSON.parse(await outputOf(Deno.execPath(), line, `Cannot time ${model}`));
    return {
      value: { ...result, command: `lathe serve ${shellWords(path)}` },
      summary: [originOf(undefined, mode)],
    };
  });
}

/** A plan is quick, so it is always made here. */
export function runPlan(request: Parameters<typeof plan>[0] & { gpu_id?: undefined }) {
  return Run.of<Plan>(async () => {
    const value = await plan(request) as Plan;
    const { host, infeasibility, frontier, dominated } = value;
    const gpus = infeasibility?.message ?? cheapestOf([...frontier, ...dominated]);
    return { value, summary: [host?.verdict ?? [], gpus].flat() };
  });
}

function isShipped(mode: Mode): boolean {
  if (MODES.includes(mode)) return mode === "shipped";
  throw new InputError(`There is no mode "${mode}": use ${MODES.join(", ")}`);
}

/** @param shippedHost Absent for a run on this machine. */
function originOf(shippedHost: Parameters<typeof describeHost>[0] | undefined, mode: Mode): string {
  return shippedHost
    ? `This run comes with Lathe. It was made on ${describeHost(shippedHost)}.`
    : `This is a ${mode === "full" ? "full" : "quick"} run on this machine.`;
}

/** A notebook leaves alone the choice that `lathe serve` takes. */
function withEffort(options: OptimizeOptions, mode: Mode): OptimizeOptions {
  return { save: false, ...mode !== "full" && { max_minutes: QUICK_MINUTES }, ...options };
}

async function shippedJob(options: Options) {
  const { models, budget } = parseOptions(options);
  if (Object.keys(options).some((name) => name !== "model" && !(name in BUDGET_OPTIONS))) return;
  return mainJobs((await shippedEvidence()).benchmarks!).map(([, job]) => job).find((
    { result: { baseline, objective, limits } },
  ) => baseline.model === models[0] && isDeepStrictEqual({ objective, limits }, budget));
}

/** Nothing, unless the whole grid is there. */
async function shippedRowsOf({ model, precision, prune, ...others }: Grid) {
  const rows = (await shippedEvidence()).rows.filter(({ variant }) =>
    variant.model === model && precision.includes(variant.precision) &&
    prune.includes(variant.prune)
  );
  const isWhole = ladderOf(rows, model)?.variants.length === precision.length * prune.length;
  return isWhole && !Object.keys(others).length ? rows : undefined;
}
