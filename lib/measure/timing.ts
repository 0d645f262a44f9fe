import { withEngine } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import { type HostLoad, watchLoad } from "../host/load.ts";
import { knownHost } from "../host/profile.ts";
import { median, quantile } from "../math/stats.ts";
import { rounded } from "./footprint.ts";
import type { Round } from "./rounds.ts";
import { type Measured, type TimingRow, timingRow } from "./rows.ts";
import { appendRows, hostRows } from "./store.ts";
import { TimedProcess } from "./timed_process.ts";
import { checkContext, DEFAULT_WORKLOAD, settingsFor, type Workload } from "./workload.ts";

/** How long to time each workload: at least this many rounds, and at least this long. */
export interface Effort {
  rounds: number;
  seconds: number;
}

export const DEFAULT_EFFORT: Effort = { rounds: 3, seconds: 2 };
const MAX_ROUNDS = 200;

/** Times a variant in a process of its own, and stores the result. */
export async function measure(
  variant: Variant,
  settings: EngineSettings,
  workload = DEFAULT_WORKLOAD,
  effort = DEFAULT_EFFORT,
): Promise<Measured> {
  // A store that must be refused is refused before the work.
  await hostRows();
  const rows = await timeWorkloads(variant, settings, [workload], effort);
  await appendRows(rows);
  return rows[0].measured;
}

/**
 * A row for each workload, in order. Stores nothing. A process's peak memory never falls, so one
 * process is kept only while the workloads grow: list them from small to large.
 */
export async function timeWorkloads(
  variant: Variant,
  asked: EngineSettings,
  workloads: readonly Workload[],
  effort: Effort,
  signal?: AbortSignal,
): Promise<TimingRow[]> {
  const given = await withEngine(variant, asked);
  const runs = workloads.map((workload) => ({ workload, settings: settingsFor(given, workload) }));
  for (const each of workloads) checkContext(each, variant.layout?.shape.contextTokens ?? Infinity);
  const host = await knownHost();
  const rows: TimingRow[] = [];
  while (rows.length < runs.length) {
    const { settings } = runs[rows.length];
    await using timed = await TimedProcess.start(variant, settings, signal);
    for (const { workload, settings: own } of runs.slice(rows.length)) {
      if (JSON.stringify(own) !== JSON.stringify(settings)) break;
      const measured = await timeRounds(timed, workload, settings.threads, effort);
      rows.push(timingRow(host, variant, { settings, workload, measured }));
      if (rows.length < runs.length && !covers(runs[rows.length].workload, workload)) break;
    }
  }
  return rows;
}

function covers(larger: Workload, smaller: Workload): boolean {
  const length = (each: Workload) => each.prompt_tokens + each.output_tokens;
  return larger.prompt_tokens >= smaller.prompt_tokens && length(larger) >= length(smaller) &&
    larger.concurrency >= smaller.concurrency;
}

async function timeRounds(
  timed: TimedProcess,
  workload: Workload,
  threads: number,
  effort: Effort,
): Promise<Measured> {
  await timed.prepare(workload);
  const [loadSince, startCpuMs] = [watchLoad(), timed.cpuMs];
  const endMs = performance.now() + 1000 * effort.seconds;
  const rounds: Round[] = [];
  do rounds.push(await timed.round()); while (
    rounds.length < effort.rounds || (performance.now() < endMs && rounds.length < MAX_ROUNDS)
  );
  return summarize(timed, workload, rounds, loadSince(threads, timed.cpuMs - startCpuMs));
}

export function summarize(
  timed: Pick<TimedProcess, "peakMemoryBytes" | "loadMs">,
  workload: Workload,
  rounds: readonly Round[],
  load: HostLoad,
): Measured {
  const decodeMs = rounds.map((round) => round.decodeMs);
  const firstTokenMs = rounds.map((round) => round.firstTokenMs);
  const quartiles = (values: number[]): [number, number] => [
    rounded(quantile(values, 0.25)),
    rounded(quantile(values, 0.75)),
  ];
  return {
    decode_ms_per_token: rounded(median(decodeMs)),
    first_token_ms: rounded(median(firstTokenMs)),
    prefill_tokens_per_s: rounded(1000 * workload.prompt_tokens / median(firstTokenMs)),
    decode_tokens_per_s: rounded(1000 * workload.concurrency / median(decodeMs)),
    peak_memory_bytes: timed.peakMemoryBytes,
    decode_ms_quartiles: quartiles(decodeMs),
    first_token_ms_quartiles: quartiles(firstTokenMs),
    rounds: rounds.length,
    load_ms: rounded(timed.loadMs),
    host_load: load,
  };
}
