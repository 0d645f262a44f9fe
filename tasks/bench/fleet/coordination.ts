import { join } from "node:path";
import { showProgress } from "../../../lib/base/progress.ts";
import { tempHome } from "../../../lib/base/testing.ts";
import { dispatch } from "../../../lib/fleet/dispatch.ts";
import { FileStore } from "../../../lib/fleet/file_store.ts";
import { sweepFleet, sweepTasks } from "../../../lib/fleet/sweep.ts";
import { connect } from "../../../lib/fleet/task_set.ts";
import {
  LocalServer,
  type Spawned,
  standInJobs,
  standInWorker,
} from "../../../lib/fleet/testing.ts";
import { sum } from "../../../lib/math/stats.ts";
import { rounded } from "../../../lib/measure/footprint.ts";
import type { Row } from "../../../lib/measure/rows.ts";
import { readRows, rowsIn } from "../../../lib/measure/store.ts";
import type { Job } from "../../../lib/optimize/job.ts";
import { childrenOf, cpuMs, residentBytes } from "../shared/processes.ts";

const LEASE_S = 20;
const SAMPLES = 10;

type Processes = Record<"coordinator" | "server" | "workers", number[]>;

/**
 * Jobs that do no work, so that all time is coordination: the queue, the worker, its child process,
 * validation at both ends, and storing the rows.
 */
export async function benchCoordination(jobCount: number, workerCount: number) {
  showProgress(false);
  await using stack = new AsyncDisposableStack();
  const home = stack.use(await tempHome()).path;
  const server = stack.use(await LocalServer.start(home));
  const workers: Spawned[] = [];
  const grow = async (count: number) => {
    while (workers.length < count) {
      workers.push(stack.use(standInWorker(server.url, `worker-${workers.length}`, LEASE_S)));
    }
    for (const worker of workers) await worker.says(/is ready/);
  };
  const processes = (): Processes => ({
    coordinator: [Deno.pid],
    server: [server.process.pid],
    workers: workers.flatMap(({ pid }) => [pid, ...childrenOf(pid)]),
  });
  const jobs = (count: number, owner: string) => standInJobs(Array(count).fill("ends"), owner);

  const queueRun = async (count: number, owner: string) => {
    const planned = jobs(count, owner);
    const memory: ({ jobs: number } & Record<keyof Processes, number>)[] = [];
    const sample = (done: number) => {
      if (done < (memory.length + 1) * count / SAMPLES) return;
      memory.push({ jobs: done, ...over(processes(), residentBytes) });
    };
    const path = join(home, `${owner}.jsonl`);
    const times = await timed(planned, processes, () => queued(planned, server.url, path, sample));
    return { times, memory };
  };

  await grow(1);
  const alone = await queueRun(Math.ceil(jobCount / 4), "alone");
  await grow(workerCount);
  const queue = await queueRun(jobCount, "queue");
  const swept = jobs(jobCount, "sweep");
  const sweep = await timed(
    swept,
    processes,
    async () => await rowsIn([(await sweepFleet(swept, { url: server.url })).path]),
  );
  return {
    nats_server: /Version:\s+(\S+)/.exec(server.process.stderr)?.[1],
    workers: workerCount,
    /** One worker, so its wall time for a job is a whole round trip. */
    one_worker: alone.times,
    /** The rows are appended to a file, and not kept. */
    queue: queue.times,
    /** All of `sweep --fleet`, which also holds the rows and checks each against the store. */
    sweep,
    /** During `queue`. Workers are summed, with their children. */
    resident_bytes: queue.memory,
    one_worker_resident_bytes: alone.memory,
  };
}

async function queued(jobs: Job[], url: string, path: string, onDone: (jobs: number) => void) {
  await using connection = await connect({ url });
  let done = 0;
  await dispatch(connection, {
    tasks: await sweepTasks(jobs, new FileStore(connection)),
    label: String,
    needs: () => Promise.resolve([...jobs.keys()]),
    async store(_, answers) {
      const lines = answers.flatMap(({ answer }) => answer.rows).map((row) => JSON.stringify(row));
      await Deno.writeTextFile(path, lines.join("\n") + "\n", { append: true });
      onDone(done += answers.length);
    },
  });
  return await readRows(path);
}

async function timed(jobs: Job[], processes: () => Processes, run: () => Promise<readonly Row[]>) {
  const [startMs, before] = [performance.now(), over(processes(), cpuMs)];
  const rows = await run();
  const [wallMs, after] = [performance.now() - startMs, over(processes(), cpuMs)];
  const each = (ms: number) => rounded(ms / jobs.length, 3);
  const spent = (name: keyof Processes) => after[name] - before[name];
  const ids = new Set(rows.map((row) => row.job_id));
  return {
    jobs: jobs.length,
    missing: jobs.filter((job) => !ids.has(job.job_id)).length,
    twice: rows.length - ids.size,
    wall_s: rounded(wallMs / 1000, 3),
    wall_ms_per_job: each(wallMs),
    cpu_ms_per_job: {
      coordinator: each(spent("coordinator")),
      server: each(spent("server")),
      workers: each(spent("workers")),
      all: each(sum(Object.values(after)) - sum(Object.values(before))),
    },
  };
}

function over({ coordinator, server, workers }: Processes, figure: (pid: number) => number) {
  const total = (pids: number[]) => sum(pids.map(figure));
  return { coordinator: total(coordinator), server: total(server), workers: total(workers) };
}
