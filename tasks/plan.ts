import { InvalidArgumentError, Option } from "commander";
import { userPath } from "../lib/base/paths.ts";
import { FRAMEWORKS, PRECISIONS } from "../lib/planner/catalog.ts";
import {
  ACCURACY_TIERS,
  MAX_BATCH_SIZE,
  MAX_GPU_COUNT,
  OBJECTIVES,
  SCENARIOS,
} from "../lib/planner/schemas.ts";
import {
  command,
  LIMIT_MISSED,
  positiveNumber,
  print,
  snakeCased,
  table,
  wholeNumber,
} from "./cli.ts";
import { dollars, importText, predictionText, recommendationText } from "./plan_text.ts";

const limit = (text: string) =>
  /^0+(\.0*)?$/.test(text) ? 0 : positiveNumber(text.replace(/^\$/, ""));
const choice = (flags: string, help: string, values: readonly string[]) =>
  new Option(flags, help).choices(values).argParser((text) => {
    const value = values.find((each) => each.toLowerCase() === text.toLowerCase());
    if (value) return value;
    throw new InvalidArgumentError(`Allowed choices are ${values.join(", ")}.`);
  });

const plan = command(
  "plan",
  "Find the datacenter GPU to rent for a model, and what a million tokens cost",
  "plan llama2-70b --framework tensorrt --budget-per-gpu-hr 4",
)
  .argument("<model>", "an MLPerf model (see `plan list`), a Hub id, a folder or a config.json")
  .addOption(choice("--scenario <name>", "Server has deadlines; default Offline", SCENARIOS))
  .addOption(choice("--accuracy-tier <tier>", "no effect: see --precision", ACCURACY_TIERS))
  .addOption(choice("--framework <name>", "default vllm", FRAMEWORKS))
  .addOption(choice("--precision <name>", "default: each GPU's narrowest float", PRECISIONS))
  .option(
    "--batch-size <n>",
    "sequences whose cache must fit (default: 32)",
    wholeNumber(1, MAX_BATCH_SIZE),
  )
  .option("--input-tokens <n>", "in each prompt (default: 2048)", wholeNumber(64, 8192))
  .option("--output-tokens <n>", "in each answer (default: 256)", wholeNumber(1, 4096))
  .option(
    "--gpu-count <n>",
    "cards that share the model (default: 1)",
    wholeNumber(1, MAX_GPU_COUNT),
  )
  .option("--budget-per-gpu-hr <usd>", "the most to pay for one GPU for an hour", limit)
  .option("--min-throughput-tok-per-sec <n>", "the least that one GPU must give", limit)
  .option("--requests-per-s <n>", "your traffic: gives the cards and the monthly bill", limit)
  .addOption(choice("--ranking-objective <name>", "default tokens_per_dollar", OBJECTIVES))
  .addOption(
    new Option("--gpu-id <id>", "predict for this GPU alone")
      .conflicts(["budgetPerGpuHr", "minThroughputTokPerSec", "requestsPerS", "rankingObjective"]),
  )
  .option("--gpus <csv>", "your own GPUs, for this run", userPath)
  .option("--prices <csv>", "your own prices, for this run", userPath)
  .action(async (model: string, { json, gpus, prices, ...fields }) => {
    const { predictGpu, recommendGpus } = await import("../lib/planner/plan.ts");
    const request = { ...snakeCased(fields), model_name: model };
    const options = { tables: [gpus, prices].filter(Boolean) };
    if (fields.gpuId) {
      return print(
        { json },
        await predictGpu({ ...request, gpu_id: fields.gpuId }, options),
        predictionText,
      );
    }
    const result = await recommendGpus(request, options);
    print({ json }, result, recommendationText);
    if (result.infeasibility) Deno.exitCode = LIMIT_MISSED;
  });

// Commander hands `--json` to `plan` even where it follows a subcommand.
plan.addCommand(
  command(
    "import",
    "Keep an MLPerf round, or a CSV of prices or GPUs",
    "plan import summary_results.json",
  )
    .argument("<file>", "MLCommons' summary_results.json, or a CSV file", userPath)
    .action(async (file: string) => {
      const { importPlannerData } = await import("../lib/planner/imports.ts");
      print(plan.opts(), await importPlannerData(file), importText);
    }),
);

plan.addCommand(
  command("forget", "Drop what was imported", "plan forget prices")
    .argument("<what>", "prices, gpus, or a round such as v6.1")
    .action(async (what: string) => {
      const { forgetPlannerData } = await import("../lib/planner/imports.ts");
      const result = { rows_removed: await forgetPlannerData(what) };
      print(plan.opts(), result, ({ rows_removed }) => `Rows removed: ${rows_removed}`);
    }),
);

plan.addCommand(
  command("list", "List the GPUs and models that the planner knows", "plan list").action(
    async () => {
      const { currentPlanner, listGpus } = await import("../lib/planner/planner.ts");
      const planner = currentPlanner();
      const result = {
        gpus: listGpus(planner),
        models: planner.models.map(({ name }) => name).sort(),
      };
      print(plan.opts(), result, ({ gpus, models }) => {
        const rows = gpus.map((
          gpu,
        ) => [gpu.id, gpu.name, `${gpu.vram_gb}`, dollars(gpu.price_per_gpu_hr)]);
        return `${table([["id", "name", "GB", "$/hour"], ...rows], 2)}\n\nModels: ${
          models.join(", ")
        }`;
      });
    },
  ),
);

export default plan;
