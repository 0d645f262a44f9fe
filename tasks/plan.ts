import { userPath } from "../lib/base/paths.ts";
import { PLAN, plan as planFor } from "../lib/jobs/plan.ts";
import { TARGET_HELP } from "../lib/optimize/target.ts";
import { command, LIMIT_MISSED, print, table } from "./cli.ts";
import { addFlags, givenOptions } from "./flags.ts";
import { dollars, importText, planText, predictionText } from "./plan_text.ts";

const plan = command(
  "plan",
  "Find whether this host carries your traffic, or else the hosts or GPUs that do",
  "plan HuggingFaceTB/SmolLM2-135M-Instruct --requests-per-s 2 --input-tokens 200 --output-tokens 50",
).argument("<model>", `${TARGET_HELP}; also a config.json, or a name from \`plan list\``);

addFlags(plan, PLAN.shape).action(async (model_name: string, flags, self) => {
  const result = await planFor({ ...givenOptions(self, PLAN.shape), model_name });
  if ("gpu_id" in result) return print(flags, result, predictionText);
  print(flags, result, planText);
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
