import { z } from "zod";
import { BYTES, NAME, option, parseOptions, POSITIVE, wholeNumber } from "../base/options.ts";
import { warn } from "../base/progress.ts";
import { usableThreads } from "../host/limits.ts";
import { describeLoad } from "../host/load.ts";
import { missesOf } from "../measure/gate.ts";
import {
  GPU_OPTIONS,
  SETTING_OPTIONS,
  settingsOf,
  WORKLOAD_OPTIONS,
  workloadOf,
} from "../measure/run_options.ts";
import { timeSpeculation } from "../measure/speculation.ts";
import { DEFAULT_EFFORT, measure as time } from "../measure/timing.ts";
import { keptSettings } from "../optimize/serving.ts";
import { findTarget, targetName } from "../optimize/target.ts";
import { engineOf } from "../runtimes/registry.ts";
import { resolveDraft } from "../variant/draft.ts";
import { resolveTarget, withEngine } from "../variant/target.ts";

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
  const options = parseOptions(MEASURE, given);
  const { name, serving } = await findTarget(target);
  const asked = settingsOf(options, serving && keptSettings(serving));
  const variant = await resolveTarget(name, asked);
  const settings = await withEngine(variant, asked);
  const { threads } = settings;
  if (threads > usableThreads()) {
    warn(`--threads ${threads} is more than the ${usableThreads()} usable here: expect it slow`);
  }
  const workload = workloadOf(options);
  const drafts = options.draft ? [await resolveDraft(await targetName(options.draft))] : undefined;
  const speculation = drafts && (await timeSpeculation({ variant, settings, drafts }))[0];
  const measured = await time(variant, settings, workload, options);
  const disturbance = describeLoad(measured.host_load);
  if (disturbance) warn(`${disturbance}, so these times are too high`);
  const { path, model, runtime, precision, prune } = variant;
  return {
    ...measured,
    ...{ path, model, runtime, engine: engineOf(runtime, settings), precision, prune, threads },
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
