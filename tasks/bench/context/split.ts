// Simulates many threads. A step is cut into jobs as it would be for so many, and each job is timed
// on one core. They are then dealt out as lib/math/pool.c would. Threads are taken to cost nothing
// to coordinate, and never to wait for memory.
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { shippedPath } from "../../../lib/base/paths.ts";
import { compileLibrary } from "../../../lib/host/c_compiler.ts";
import { sum } from "../../../lib/math/stats.ts";
import { rounded } from "../../../lib/measure/footprint.ts";
import { type Engine, prefill } from "../../../lib/runtimes/engine.ts";
import { openGguf } from "../../../lib/runtimes/gguf/file.ts";
import { kernelChoice } from "../../../lib/runtimes/native/library.ts";
import { loadNativeEngine } from "../../../lib/runtimes/native/load.ts";
import { openLibrary, VECTOR_PATHS } from "../../../lib/runtimes/native/paths.ts";
import type { Flags } from "./prompts.ts";

const THREADS = [16, 64, 192];
const PROMPT_TOKENS = 256;
/** As in pool.c. */
const [GROUP_THREADS, EMPTY_GROUPS] = [8, 2];
const RECORDED_JOBS = 2 ** 23;

const TIMER = {
  cpu_ns: { parameters: [], result: "f64" },
  record_jobs: { parameters: ["buffer", "i32"], result: "i32" },
  fill_cache_only: { parameters: ["bool"], result: "void" },
} as const;
type Timer = Deno.DynamicLibrary<typeof TIMER>["symbols"];

export async function splitRows(path: string, { promptTokens, rounds: repeats }: Flags) {
  const source = fileURLToPath(new URL("timed_jobs.c", import.meta.url));
  const kernels = shippedPath("lib", "runtimes", "native", "kernels");
  const folders = [dirname(source), kernels, shippedPath("lib", "math")];
  const file = await compileLibrary({
    source,
    folders,
    flags: VECTOR_PATHS[(await kernelChoice()).path],
  });
  const timer = Deno.dlopen(file, TIMER).symbols;
  const rows = [];
  for (const threads of THREADS) {
    await using engine = await loadNativeEngine(openGguf(path), { threads }, openLibrary(file));
    for (const context of [0, promptTokens - PROMPT_TOKENS]) {
      timer.fill_cache_only(true);
      if (context) await prefill(engine, 0, Array(context).fill(1));
      timer.fill_cache_only(false);
      for (const tokens of [1, PROMPT_TOKENS]) {
        const { rounds, serialNs } = await timedStep(engine, timer, tokens, repeats);
        const workNs = sum(rounds.map(sum));
        const roundsNs = sum(rounds.map((jobs) => roundNs(jobs, threads)));
        rows.push({
          step: `${tokens} after ${context}`,
          threads,
          rounds: rounds.length,
          idle_share_in_rounds: rounded(1 - workNs / (threads * roundsNs), 2),
          idle_share: rounded(1 - (workNs + serialNs) / (threads * (roundsNs + serialNs)), 2),
        });
      }
    }
  }
  return rows;
}

/** Each time is the least of some repeats, since one interruption would stretch a whole round. */
async function timedStep(engine: Engine, timer: Timer, tokens: number, repeats: number) {
  const context = engine.length(0);
  const buffer = new Int32Array(RECORDED_JOBS);
  let [rounds, serialNs] = [[] as number[][], Infinity];
  for (let repeat = 0; repeat < repeats; repeat++) {
    engine.mark?.(0, [context]);
    timer.record_jobs(buffer, buffer.length);
    const startNs = timer.cpu_ns();
    await prefill(engine, 0, Array.from({ length: tokens }, (_, at) => at));
    const stepNs = timer.cpu_ns() - startNs;
    const own: number[][] = [];
    for (let at = 0, end = timer.record_jobs(null, 0); at < end; at += 1 + buffer[at]) {
      own.push([...buffer.subarray(at + 1, at + 1 + buffer[at])]);
    }
    engine.truncate(0, context);
    serialNs = Math.min(serialNs, stepNs - sum(own.map(sum)));
    rounds = own.map((jobs, r) => jobs.map((ns, job) => Math.min(ns, rounds[r]?.[job] ?? ns)));
  }
  return { rounds, serialNs };
}

/** How long a round takes, if the thread that is free first always takes the next job. */
function roundNs(jobs: number[], threads: number): number {
  const first = (owner: number) => Math.floor(jobs.length * Math.min(owner, threads) / threads);
  const next = Array.from({ length: threads }, (_, owner) => first(owner));
  const groups = Math.ceil(threads / GROUP_THREADS);
  function* jobsOf(self: number) {
    const [home, place] = [Math.floor(self / GROUP_THREADS), self % GROUP_THREADS];
    for (let i = 0, empty = 0; i < groups && (!self || empty < EMPTY_GROUPS); i++) {
      const group = i ? (home + 1 + (i - 1 + place * EMPTY_GROUPS) % (groups - 1)) % groups : home;
      let found = !i;
      for (let turn = 0; turn < GROUP_THREADS; turn++) {
        const owner = group * GROUP_THREADS + (place + turn) % GROUP_THREADS;
        for (; next[owner] < first(owner + 1); found = true) yield jobs[next[owner]++];
      }
      empty += +!found;
    }
  }
  const working = new Set(next.map((_, self) => ({ freeNs: 0, jobs: jobsOf(self) })));
  let endNs = 0;
  while (working.size) {
    const thread = working.values().reduce((a, b) => b.freeNs < a.freeNs ? b : a);
    const { value: ns } = thread.jobs.next();
    if (ns === undefined) working.delete(thread);
    else endNs = Math.max(endNs, thread.freeNs += ns);
  }
  return endNs;
}
