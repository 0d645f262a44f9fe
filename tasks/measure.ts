import { warn } from "../lib/base/progress.ts";
import { formatBytes } from "../lib/base/units.ts";
import { usableThreads } from "../lib/host/limits.ts";
import { describeLoad } from "../lib/host/load.ts";
import { missesOf } from "../lib/measure/gate.ts";
import type { Measured } from "../lib/measure/rows.ts";
import {
  describeSpeculation,
  type SpeculationTiming,
  timeSpeculation,
} from "../lib/measure/speculation.ts";
import { DEFAULT_EFFORT, measure } from "../lib/measure/timing.ts";
import { engineOf } from "../lib/runtimes/registry.ts";
import { bytes, command, positiveNumber, print, table, wholeNumber } from "./cli.ts";
import { reportMisses } from "./gate.ts";
import { addSettingFlags, addWorkloadFlags, settingsFrom, workloadFrom } from "./workload_flags.ts";

const base = command(
  "measure",
  "Time a model, and find its peak memory, in a process of its own",
  "measure openai-community/gpt2 --prompt-tokens 512",
).argument("<target>", "a Hub id, a checkpoint folder, a compiled variant or a .gguf file");

export default addSettingFlags(addWorkloadFlags(base))
  .option(
    "--gpu-layers <n>",
    "GGUF only: layers to run on a GPU, or auto or all",
    (text) => text === "auto" || text === "all" ? text : wholeNumber(0)(text),
  )
  .option("--draft <target>", "also time chats with and without this model guessing ahead")
  .option("--rounds <n>", "time at least this many requests", wholeNumber(), DEFAULT_EFFORT.rounds)
  .option("--seconds <s>", "time for at least this long", positiveNumber, DEFAULT_EFFORT.seconds)
  .option("--max-latency-ms <ms>", "exit with 3 if the median token takes longer", positiveNumber)
  .option("--max-first-token-ms <ms>", "the same for the first token", positiveNumber)
  .option("--max-memory <size>", "the same for peak memory, like 2GiB", bytes)
  .action(async (target: string, flags) => {
    const { resolveTarget, withEngine } = await import("../lib/variant/target.ts");
    const { resolveDraft } = await import("../lib/variant/draft.ts");
    const asked = { ...settingsFrom(flags), gpu_layers: flags.gpuLayers };
    const variant = await resolveTarget(target, asked);
    const settings = await withEngine(variant, asked);
    const { threads } = settings;
    if (threads > usableThreads()) {
      warn(`--threads ${threads} is more than the ${usableThreads()} usable here: expect it slow`);
    }
    const workload = workloadFrom(flags);
    const effort = { rounds: flags.rounds, seconds: flags.seconds };
    const drafts = flags.draft ? [await resolveDraft(flags.draft)] : undefined;
    const [speculation] = drafts ? await timeSpeculation({ variant, settings, drafts }) : [];
    const measured = await measure(variant, settings, workload, effort);
    const disturbance = describeLoad(measured.host_load);
    if (disturbance) warn(`${disturbance}, so these times are too high`);
    const { path, model, runtime, precision, prune } = variant;
    const engine = engineOf(runtime, settings);
    const result = {
      ...measured,
      path,
      model,
      runtime,
      engine,
      precision,
      prune,
      threads,
      ...workload,
      speculation,
    };
    const misses = missesOf([
      { flag: "--max-latency-ms", limit: flags.maxLatencyMs, value: measured.decode_ms_per_token },
      {
        flag: "--max-first-token-ms",
        limit: flags.maxFirstTokenMs,
        value: measured.first_token_ms,
      },
      { flag: "--max-memory", limit: flags.maxMemory, value: measured.peak_memory_bytes },
    ]);
    print(flags, { ...result, misses }, asText);
    reportMisses(misses);
  });

function asText(
  result: Measured & { threads: number; engine: string; speculation?: SpeculationTiming },
): string {
  const half = ([low, high]: number[]) => `middle half ${low} to ${high}`;
  return table([
    ["Decode", `${result.decode_ms_per_token} ms a token`, half(result.decode_ms_quartiles)],
    ["First token", `${result.first_token_ms} ms`, half(result.first_token_ms_quartiles)],
    ["Throughput", `${result.decode_tokens_per_s} tokens/s`, "over all sequences"],
    ["Prefill", `${result.prefill_tokens_per_s} tokens/s`, ""],
    ["Peak memory", formatBytes(result.peak_memory_bytes), "of the whole process"],
  ], 3) +
    `\nMedians of ${result.rounds} rounds on ${result.engine}, with --threads ${result.threads}.` +
    (result.speculation
      ? `\nOn chats, the draft gives ${describeSpeculation(result.speculation)}.`
      : "");
}
