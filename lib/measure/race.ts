import { setTimeout as sleep } from "node:timers/promises";
import { progress } from "../base/progress.ts";
import { shareGpus } from "../variant/device.ts";
import { withEngine } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import { engineOf, ENGINES } from "../runtimes/registry.ts";
import { availableMemoryBytes } from "../host/limits.ts";
import { type HostLoad, watchLoad } from "../host/load.ts";
import { knownHost } from "../host/profile.ts";
import { sum } from "../math/stats.ts";
import { rank, type Standing } from "./ranking.ts";
import type { Round } from "./rounds.ts";
import { type Measured, timingRow } from "./rows.ts";
import { appendRows } from "./store.ts";
import { TimedProcess } from "./timed_process.ts";
import { summarize } from "./timing.ts";
import { settingsFor, type Workload } from "./workload.ts";

export interface Entrant {
  variant: Variant;
  settings: EngineSettings;
  /** Its predicted peak. By default a generous guess from the size of its file. */
  memoryBytes?: number;
  /** Multiplies its decode time in the ranking: give its perplexity to rank by OES. */
  weight?: number;
}

export interface RaceOptions {
  /** For the timing, after loading. Every entrant gets three rounds, however long they take. */
  timeLimitS?: number;
  /** What the entrants may take together. By default, most of what is free. */
  memoryLimitBytes?: number;
}

export interface RaceResult {
  /** In the order of the entrants. */
  results: (Standing & { measured: Measured })[];
  /** False if time or rounds ran out first, so that some ties may be only for want of rounds. */
  settled: boolean;
  /** False if memory was short, and the entrants ran one after another. */
  interleaved: boolean;
  /** The worst that any entrant met. */
  host_load: HostLoad;
}

const MIN_ROUNDS = 3;
/** By then a gap that is still unclear is too small to matter. */
const MAX_ROUNDS = 20;

/** Times entrants in turns until their ranking is clear, and stores the results. */
export async function race(
  given: readonly Entrant[],
  workload: Workload,
  { timeLimitS = 30, memoryLimitBytes = Infinity }: RaceOptions = {},
): Promise<RaceResult> {
  const host = await knownHost();
  const entrants = await Promise.all(
    given.map(async (each) => ({
      ...each,
      settings: await withEngine(each.variant, each.settings),
    })),
  );
  const neededBytes = sum(
    entrants.map(({ variant, memoryBytes }) => memoryBytes ?? 2 * variant.bytes + 2 ** 28),
  );
  const interleaved = neededBytes <= Math.min(memoryLimitBytes, 0.8 * availableMemoryBytes()) &&
    await shareGpus(entrants);
  const heats = interleaved ? [entrants] : entrants.map((entrant) => [entrant]);
  const finishes: Finish[] = [];
  for (const heat of heats) {
    finishes.push(...await runHeat(heat, workload, 1000 * timeLimitS / heats.length));
  }
  await appendRows(entrants.map(({ variant, settings }, index) =>
    timingRow(host, variant, {
      settings: settingsFor(settings, workload),
      workload,
      measured: finishes[index].measured,
    })
  ));
  const { standings, settled } = rank(finishes.map(({ costs }) => costs));
  const loads = finishes.map(({ measured }) => measured.host_load);
  return {
    results: finishes.map(({ measured }, index) => ({ ...standings[index], measured })),
    settled,
    interleaved,
    host_load: {
      other_cpus: Math.max(0, ...loads.map((load) => load.other_cpus)),
      busy: loads.some((load) => load.busy),
      throttled: loads.some((load) => load.throttled),
    },
  };
}

interface Finish {
  measured: Measured;
  costs: number[];
}

interface Lane {
  timed: TimedProcess;
  rounds: Round[];
  costs: number[];
  weight: number;
  /** The wait after its turn, so that its threads take no time from the next entrant. */
  spinMs: number;
}

async function runHeat(
  entrants: readonly Entrant[],
  workload: Workload,
  limitMs: number,
): Promise<Finish[]> {
  await using processes = new AsyncDisposableStack();
  const lanes: Lane[] = [];
  for (const { variant, settings, weight = 1 } of entrants) {
    const timed = processes.use(await TimedProcess.start(variant, settingsFor(settings, workload)));
    await timed.prepare(workload);
    const spinMs = settings.threads > 1 ? ENGINES[engineOf(variant.runtime, settings)].spinMs : 0;
    await sleep(spinMs);
    lanes.push({ timed, rounds: [], costs: [], weight, spinMs });
  }
  using bar = progress("Timing", limitMs);
  const loadSince = watchLoad();
  const startMs = performance.now();
  for (let done = 1; done <= MAX_ROUNDS; done++) {
    // The order turns about, so that a steady drift favours no one.
    for (const { timed, rounds, costs, weight, spinMs } of done % 2 ? lanes : lanes.toReversed()) {
      const turnMs = performance.now();
      rounds.push(await timed.round());
      await sleep(spinMs);
      costs.push(weight * rounds.at(-1)!.decodeMs);
      bar.advance(performance.now() - turnMs);
    }
    const outOfTime = (performance.now() - startMs) * (done + 1) / done > limitMs;
    if (done >= MIN_ROUNDS && (outOfTime || rank(lanes.map(({ costs }) => costs)).settled)) break;
  }
  const threads = Math.max(...entrants.map(({ settings }) => settings.threads));
  const load = loadSince(threads, sum(lanes.map(({ timed }) => timed.cpuMs)));
  return lanes.map(({ timed, rounds, costs }) => (
    { measured: summarize(timed, workload, rounds, load), costs }
  ));
}
