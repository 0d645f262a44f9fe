import { Option } from "commander";
import { userPath } from "../lib/base/paths.ts";
import { FRAMEWORKS, PRECISIONS } from "../lib/planner/catalog.ts";
import type { Imported } from "../lib/planner/imports.ts";
import {
  ACCURACY_TIERS,
  type GpuResult,
  MAX_GPU_COUNT,
  OBJECTIVES,
  type Prediction,
  type Recommendation,
  SCENARIOS,
} from "../lib/planner/schemas.ts";
import { command, positiveNumber, print, table, wholeNumber } from "./cli.ts";

const limit = (text: string) =>
  /^0+(\.0*)?$/.test(text) ? 0 : positiveNumber(text.replace(/^\$/, ""));
const choice = (flags: string, help: string, values: readonly string[]) =>
  new Option(flags, help).choices(values);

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
  .option("--batch-size <n>", "sequences whose cache must fit (default: 32)", wholeNumber(1, 256))
  .option("--input-tokens <n>", "in each prompt (default: 2048)", wholeNumber(64, 8192))
  .option("--output-tokens <n>", "in each answer (default: 256)", wholeNumber(1, 4096))
  .option(
    "--gpu-count <n>",
    "cards that share the model (default: 1)",
    wholeNumber(1, MAX_GPU_COUNT),
  )
  .option("--budget-per-gpu-hr <usd>", "the most to pay for one GPU for an hour", limit)
  .option("--min-throughput-tok-per-sec <n>", "the least that one GPU must give", limit)
  .addOption(choice("--ranking-objective <name>", "default tokens_per_dollar", OBJECTIVES))
  .addOption(
    new Option("--gpu-id <id>", "predict for this GPU alone")
      .conflicts(["budgetPerGpuHr", "minThroughputTokPerSec", "rankingObjective"]),
  )
  .option("--gpus <csv>", "your own GPUs, for this run", userPath)
  .option("--prices <csv>", "your own prices, for this run", userPath)
  .action(async (model: string, { json, gpus, prices, ...fields }) => {
    const { predictGpu, recommendGpus } = await import("../lib/planner/plan.ts");
    const snakeCase = (key: string) => key.replace(/[A-Z]/g, (c) => `_${c.toLowerCase()}`);
    const request = {
      ...Object.fromEntries(Object.entries(fields).map(([key, value]) => [snakeCase(key), value])),
      model_name: model,
    };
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
    if (result.infeasibility) Deno.exitCode = 3;
  });

plan.addCommand(
  command(
    "import",
    "Keep an MLPerf round, or a CSV of prices or GPUs",
    "plan import summary_results.json",
  )
    .argument("<file>", "MLCommons' summary_results.json, or a CSV file", userPath)
    .action(async (file: string) => {
      const { importPlannerData } = await import("../lib/planner/imports.ts");
      print(ownFlags(), await importPlannerData(file), importText);
    }),
);

plan.addCommand(
  command("forget", "Drop what was imported", "plan forget prices")
    .argument("<what>", "prices, gpus, or a round such as v6.1")
    .action(async (what: string) => {
      const { forgetPlannerData } = await import("../lib/planner/imports.ts");
      const result = { rows_removed: await forgetPlannerData(what) };
      print(ownFlags(), result, ({ rows_removed }) => `Rows removed: ${rows_removed}`);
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
      print(ownFlags(), result, ({ gpus, models }) => {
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

/** Commander hands `plan` its flags wherever they stand, even after a subcommand. */
function ownFlags(): { json?: boolean } {
  return { json: plan.opts().json };
}

function whole(value: number): string {
  return Math.round(value).toLocaleString("en-US");
}

function dollars(value: number | null): string {
  return value === null ? "-" : value >= 0.1 ? value.toFixed(2) : value.toPrecision(2);
}

function range({ throughput_interval_tok_per_sec: [low, high] }: Prediction): string {
  return `${whole(low)} to ${whole(high)}`;
}

function recommendationText(result: Recommendation): string {
  const { frontier, dominated, filtered, workload, top_recommendation: top, infeasibility } =
    result;
  const notes = [
    ...new Set([...frontier, ...dominated].flatMap((gpu) => gpu.caveats.map((c) => c.message))),
  ];
  const row = (gpu: GpuResult) => [
    `${frontier.includes(gpu) ? "*" : " "} ${gpu.gpu_id}`,
    gpu.precision,
    whole(gpu.throughput),
    range(gpu),
    whole(gpu.batch_ceiling_tok_per_sec),
    dollars(gpu.price_per_gpu_hr),
    dollars(gpu.cost_per_million_tokens),
    `${gpu.watts ?? "-"}`,
    `${Math.round(gpu.vram_utilization * 100)}%`,
    gpu.caveats.map(({ message }) => notes.indexOf(message) + 1).sort().join(","),
  ];
  const header = [
    "  GPU",
    "as",
    "tokens/s",
    "90% interval",
    "batch ceiling",
    "$/hour",
    "$/M tokens",
    "W",
    "memory",
    "notes",
  ];
  const rejected = filtered.map((gpu) => [`  ${gpu.gpu_id}`, gpu.reject_reason]);
  const sections = top
    ? [
      `Best for ${workload.model_name} by ${workload.ranking_objective}: ` +
      `${
        workload.gpu_count > 1 ? `${workload.gpu_count} × ` : ""
      }${top.gpu_name}, at a predicted ` +
      `${whole(top.throughput)} tokens/s a GPU` +
      (top.cost_per_million_tokens
        ? ` and $${dollars(top.cost_per_million_tokens)} a million tokens`
        : ""),
      table([header, ...frontier.map(row), ...dominated.map(row)], 2),
      [
        "* No other GPU is as good on throughput, price and power together",
        ...notes.map((note, index) => `${index + 1} ${note}`),
      ].join("\n"),
    ]
    : [
      [infeasibility!.message, ...infeasibility!.relaxable.map((line) => `  ${asFlags(line)}`)]
        .join("\n"),
    ];
  if (rejected.length) sections.push(`Ruled out:\n${table(rejected, 2)}`);
  return sections.join("\n\n");
}

/** Names request fields as the user would type them here. */
function asFlags(advice: string): string {
  return advice.replace(/(?<=Set |and )\w+(?= to )/g, (field) => `--${field.replaceAll("_", "-")}`);
}

function predictionText(p: Prediction): string {
  const cards = p.vram_fits ? "" : `; ${p.min_gpus} cards would hold it`;
  return [
    `${p.model_name} on ${p.gpu_id} in ${p.precision} (${p.scenario}, ${p.framework})`,
    table([
      ["Predicted", `${whole(p.pred_throughput_tok_per_sec)} tokens/s a GPU (90%: ${range(p)})`],
      ...p.measured
        ? [[
          "Measured",
          `${
            whole(p.measured.throughput_tok_per_sec)
          } in MLPerf ${p.measured.round}, on the vendor's stack`,
        ]]
        : [],
      ["Roofline", whole(p.roofline_tput_tok_per_sec)],
      ["Batch ceiling", whole(p.batch_ceiling_tok_per_sec)],
      [
        "Memory",
        `${p.memory_total_gb.toFixed(1)} GB: ${p.memory_fit_verdict.replaceAll("_", " ")}${cards}`,
      ],
    ], 2),
    ...p.caveats.map(({ message }) => `Note: ${message}`),
  ].join("\n");
}

function importText(
  { rounds, results_added, gpus_added, prices_added, skipped }: Imported,
): string {
  if (!rounds.length) return `GPUs imported: ${gpus_added}. Prices imported: ${prices_added}.`;
  const rows = Object.entries(skipped).map(([reason, count]) =>
    `  ${`${count}`.padStart(4)}  ${reason}`
  );
  return [
    `Results added from ${rounds.join(", ")}: ${results_added}`,
    ...rows.length ? ["Left out:"] : [],
    ...rows,
  ].join("\n");
}
