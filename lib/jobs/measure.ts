import { z } from "zod";
import { InputError } from "../base/errors.ts";
import {
  BYTES,
  flagName,
  NAME,
  option,
  parseOptions,
  POSITIVE,
  wholeNumber,
} from "../base/options.ts";
import { warn } from "../base/progress.ts";
import { usableThreads } from "../host/limits.ts";
import { describeLoad } from "../host/load.ts";
import { missesOf } from "../measure/gate.ts";
import {
  deviceOf,
  GPU_OPTIONS,
  SETTING_OPTIONS,
  settingsOf,
  WORKLOAD_OPTIONS,
  workloadOf,
} from "../measure/run_options.ts";
import { timeSpeculation } from "../measure/speculation.ts";
import { DEFAULT_EFFORT, measure as time } from "../measure/timing.ts";
import { settingsFor } from "../measure/workload.ts";
import { keptSettings, servingOf } from "../optimize/serving.ts";
import { findTarget, targetName } from "../optimize/target.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import { orOnCpu } from "../runtimes/gpu/fallback.ts";
import { engineOf } from "../runtimes/registry.ts";
import { withDevice } from "../variant/device.ts";
import { resolveDraft } from "../variant/draft.ts";
import { resolveTarget } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";

export const MEASURE = z.strictObject({
  ...WORKLOAD_OPTIONS,
  ...SETTING_OPTIONS,
  ...GPU_OPTIONS,
  draft: option(NAME, "<target>", "also time chats with and without this model guessing ahead"),
  rounds: option(wholeNumber(), "<n>", "time at least this many requests")
    .default(DEFAULT_EFFORT.rounds),
  seconds: option(POSITIVE, "<s>", "time for at least this long").default(DEFAULT_EFFORT.seconds),
  max_latency_ms: option(POSITIVE, "<ms>", "exit with 3 if the median token takes longer"),
  max_first_token_ms: option(POSITIVE, "<ms>", "the same for the first token"),
  max_memory: option(BYTES, "<size>", "the same for peak memory, like 2GiB"),
});

/** Times a target in a process of its own. A choice runs with its settings. */
export async function measure(target: string, given: z.input<typeof MEASURE> = {}) {
  return await orOnCpu(parseOptions(MEASURE, given), (options) => timeTarget(target, options));
}

async function timeTarget(target: string, options: z.output<typeof MEASURE>) {
  const { name, serving } = await findTarget(target);
  const asked = settingsOf(options, serving && keptSettings(serving));
  const variant = await resolveTarget(name, asked);
  const settings = await withDevice(variant, asked);
  const { threads } = settings;
  if (threads > usableThreads()) {
    warn(`--threads ${threads} is more than the ${usableThreads()} usable here: expect it slow`);
  }
  const workload = workloadOf(options);
  if (variant.task?.kind === "encoder") return await measureEncoder(variant, settings, options);
  const drafts = options.draft ? [await resolveDraft(await targetName(options.draft))] : undefined;
  const speculation = drafts && (await timeSpeculation({ variant, settings, drafts }))[0];
  const measured = await time(variant, settings, workload, options);
  const disturbance = describeLoad(measured.host_load);
  if (disturbance) warn(`${disturbance}, so these times are too high`);
  const { path, model, runtime, precision, prune } = variant;
  return {
    ...measured,
    ...{ path, model, runtime, engine: engineOf(runtime, settings), precision, prune, threads },
    device: deviceOf(settings),
    ...workload,
    speculation,
    misses: missesOf([
      {
        flag: "--max-latency-ms",
        limit: options.max_latency_ms,
        value: measured.decode_ms_per_token,
      },
      {
        flag: "--max-first-token-ms",
        limit: options.max_first_token_ms,
        value: measured.first_token_ms,
      },
      { flag: "--max-memory", limit: options.max_memory, value: measured.peak_memory_bytes },
    ]),
  };
}

/** An encoder gives its whole answer at once, so that is what is timed, through a server. */
async function measureEncoder(
  { path, model, runtime, precision, prune }: Variant,
  settings: EngineSettings,
  options: z.output<typeof MEASURE>,
) {
  const idle = (["output_tokens", "draft", "gpu_layers", "flash_attention", "cache_type"] as const)
    .find((name) => options[name] !== undefined);
  if (idle) throw new InputError(`${flagName(idle)} is not for an encoder, which writes no tokens`);
  const workload = workloadOf(options);
  const { prompt_tokens, concurrency } = workload;
  const choice = { runtime, settings: settingsFor(settings, workload) };
  const serving = servingOf({ choice, workload, limits: {} });
  // A letter is one token in every vocabulary.
  const messages = [{ role: "user", content: "a ".repeat(prompt_tokens) } as const];
  const { servedFigures } = await import("../optimize/training/served.ts");
  const { memory_bytes: peak_memory_bytes, ...times } = await servedFigures(
    { path, serving, kind: "encoder" },
    [{ line: 1, messages, rest: {} }],
  );
  return {
    ...{ ...times, first_token_ms: times.answer_ms, peak_memory_bytes },
    ...{
      path,
      model,
      runtime,
      engine: settings.engine,
      precision,
      prune,
      threads: settings.threads,
    },
    ...{ prompt_tokens, concurrency },
    misses: missesOf([
      { flag: "--max-latency-ms", limit: options.max_latency_ms, value: times.answer_ms },
      { flag: "--max-first-token-ms", limit: options.max_first_token_ms, value: times.answer_ms },
      { flag: "--max-memory", limit: options.max_memory, value: peak_memory_bytes },
    ]),
  };
}
