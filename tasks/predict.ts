import { formatBytes } from "../lib/base/units.ts";
import { PREDICT, predict } from "../lib/jobs/predict.ts";
import { command, print, table } from "./cli.ts";
import { addFlags, givenOptions } from "./flags.ts";

const base = command(
  "predict",
  "Predict a variant's speed and memory here, from the model's config alone",
  "predict openai-community/gpt2 --precision q4 --prompt-tokens 512",
).argument(
  "<model>",
  "a Hub id, a folder with config.json, a compiled variant, a .gguf file or `choice`",
);

export default addFlags(base, PREDICT.shape).action(async (model: string, flags, self) => {
  print(flags, await predict(model, givenOptions(self, PREDICT.shape)), asText);
});

function asText(answer: Awaited<ReturnType<typeof predict>>): string {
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
