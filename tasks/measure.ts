import { formatBytes } from "../lib/base/units.ts";
import { MEASURE, measure } from "../lib/jobs/measure.ts";
import { describeSpeculation } from "../lib/measure/speculation.ts";
import { TARGET_HELP } from "../lib/optimize/target.ts";
import { command, print, table } from "./cli.ts";
import { addFlags, givenOptions } from "./flags.ts";
import { reportMisses } from "./gate.ts";

const base = command(
  "measure",
  "Time a model, and find its peak memory, in a process of its own",
  "measure openai-community/gpt2 --prompt-tokens 512",
).argument("<target>", TARGET_HELP);

export default addFlags(base, MEASURE.shape).action(async (target: string, flags, self) => {
  const result = await measure(target, givenOptions(self, MEASURE.shape));
  print(flags, result, asText);
  reportMisses(result.misses);
});

function asText(result: Awaited<ReturnType<typeof measure>>): string {
  if ("answer_ms" in result) {
    const clients = `with --concurrency ${result.concurrency}`;
    return table([
      ["Answer", `${result.answer_ms} ms`, `to ${result.prompt_tokens} tokens, over HTTP`],
      ["Throughput", `${result.requests_per_s} answers/s`, clients],
      ["Peak memory", formatBytes(result.peak_memory_bytes), "of the whole server"],
    ], 3);
  }
  const half = ([low, high]: number[]) => `middle half ${low} to ${high}`;
  return table([
    ["Decode", `${result.decode_ms_per_token} ms a token`, half(result.decode_ms_quartiles)],
    ["First token", `${result.first_token_ms} ms`, half(result.first_token_ms_quartiles)],
    ["Throughput", `${result.decode_tokens_per_s} tokens/s`, "over all sequences"],
    ["Prefill", `${result.prefill_tokens_per_s} tokens/s`, ""],
    ["Peak memory", formatBytes(result.peak_memory_bytes), "of the whole process"],
  ], 3) +
    `\nMedians of ${result.rounds} rounds on ${result.engine}` +
    `${result.device === "gpu" ? " and the GPU" : ""}, with --threads ${result.threads}.` +
    (result.speculation
      ? `\nOn chats, the draft gives ${describeSpeculation(result.speculation)}.`
      : "");
}
