import { formatBytes } from "../lib/base/units.ts";
import { command, print, table } from "./cli.ts";
import { type ModelPrediction, predictModel } from "../lib/policy/predict.ts";
import { addRecipeFlags } from "./recipe_flags.ts";
import { addSettingFlags, addWorkloadFlags, settingsFrom, workloadFrom } from "./workload_flags.ts";

const base = command(
  "predict",
  "Predict a variant's speed and memory here, from the model's config alone",
  "predict openai-community/gpt2 --precision q4 --prompt-tokens 512",
).argument("<model>", "a Hub id, a folder with config.json, a compiled variant or a .gguf file");

export default addSettingFlags(addWorkloadFlags(addRecipeFlags(base)))
  .option("--no-probe", "on a new host, skip the few seconds of timing that adapt the policy")
  .action(async (model: string, flags) => {
    const { runtime, precision, prune } = flags;
    const chosen = [runtime, precision, prune].some((flag) => flag !== undefined);
    const answer = await predictModel(model, {
      recipe: chosen ? { runtime, precision, prune } : undefined,
      settings: settingsFrom(flags),
      workload: workloadFrom(flags),
      probe: flags.probe,
    });
    print(flags, answer, asText);
  });

function asText(answer: ModelPrediction): string {
  const ms = (value: number) => `${Number(value.toPrecision(3))} ms`;
  const line = (name: string, value: number, ends: number[], format: (n: number) => string) => [
    name,
    format(value),
    ends.map(format).join(" to "),
  ];
  const { hash, source, local_rows } = answer.provenance;
  const pruned = answer.prune ? `, pruned by ${answer.prune}` : "";
  return [
    `${answer.model}: ${answer.runtime} ${answer.precision}${pruned} on ${answer.engine}, --threads ${answer.threads}`,
    table([
      ["", "Predicted", "90% interval"],
      line("Decode, a token", answer.decode_ms_per_token, answer.decode_ms_interval, ms),
      line("First token", answer.first_token_ms, answer.first_token_ms_interval, ms),
      line("Peak memory", answer.peak_memory_bytes, answer.peak_memory_interval, formatBytes),
    ], 3),
    `Verdict: ${answer.verdict} (${formatBytes(answer.usable_memory_bytes)} usable)`,
    ...answer.outside_training.map((reason) => `Outside the trained range: ${reason}`),
    `Policy ${hash} (${source}), adapted by ${local_rows} measurements on this host`,
  ].join("\n");
}
