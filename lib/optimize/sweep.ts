import { InputError, messageOf } from "../base/errors.ts";
import { note, warn } from "../base/progress.ts";
import { formatDuration } from "../base/units.ts";
import { profileHost } from "../host/profile.ts";
import { isDisturbed, type Row } from "../measure/rows.ts";
import { appendRows, hostRows, storePath } from "../measure/store.ts";
import { describeJob, type Job } from "./job.ts";
import { buildJob, type JobMemo, runJob, variantIdOf } from "./job_run.ts";

/** One profile is a noisy draw, and training takes the median of those in its rows. */
const JOBS_PER_PROFILE = 12;

export interface RunOptions {
  /** No job starts after this long. */
  timeLimitS?: number;
  maxJobs?: number;
  /** Builds variants and scores their quality, which a busy host does as well, and times nothing. */
  prepareOnly?: boolean;
  /** Times again what was timed on a busy or throttled host. */
  retimeBusy?: boolean;
}

export interface SweepResult {
  /** The file that holds the rows. */
  path: string;
  jobs: number;
  /** Jobs that earlier runs had finished. */
  resumed: number;
  completed: number;
  remaining: number;
  failures: { job_id: string; job: string; error: string }[];
  /** Of all finished jobs, earlier ones included. */
  rows: Row[];
}

/** Runs the jobs that this host has no rows for. Each is stored as it ends, so a kill costs one. */
export async function runJobs(
  jobs: readonly Job[],
  options: RunOptions = {},
): Promise<SweepResult> {
  const { timeLimitS = Infinity, maxJobs = Infinity, prepareOnly, retimeBusy } = options;
  const startMs = performance.now();
  const memo: JobMemo = {};
  const finished = new Map<Job, Row[]>();
  const stored = Map.groupBy(await hostRows(), (row) => row.job_id);
  for (const job of jobs) {
    const id = await variantIdOf(job, memo);
    const wanted = job.kind === "timing" ? job.workloads.length : 1;
    const own = stored.get(job.job_id)?.filter((row) => row.variant.id.startsWith(id)) ?? [];
    const rows = own.slice(-wanted);
    const spoiled = rows.some((row) => row.kind === "timing" && isDisturbed(row.measured));
    if (rows.length === wanted && !(retimeBusy && spoiled)) finished.set(job, rows);
  }
  const resumed = finished.size;
  const pending = jobs.filter((job) => !finished.has(job)).slice(0, maxJobs);

  const failures: SweepResult["failures"] = [];
  for (const [index, job] of pending.entries()) {
    const elapsedS = (performance.now() - startMs) / 1000;
    if (elapsedS > timeLimitS) break;
    const left = index
      ? `, ${formatDuration(elapsedS / index * (pending.length - index))} left`
      : "";
    note(`[${index + 1}/${pending.length}${left}] ${describeJob(job)}`);
    if (!prepareOnly && index % JOBS_PER_PROFILE === 0) await profileHost();
    let rows: Row[] | undefined;
    try {
      if (prepareOnly && job.kind === "timing") await buildJob(job, memo);
      else rows = await runJob(job, memo);
    } catch (error) {
      if (error instanceof InputError && !finished.size && index === 0) throw error;
      warn(`${describeJob(job)} failed: ${messageOf(error)}`);
      failures.push({ job_id: job.job_id, job: describeJob(job), error: messageOf(error) });
    }
    if (!rows) continue;
    await appendRows(rows);
    finished.set(job, rows);
  }
  return {
    path: storePath(),
    jobs: jobs.length,
    resumed,
    completed: finished.size - resumed,
    remaining: jobs.length - finished.size,
    failures,
    rows: jobs.flatMap((job) => finished.get(job) ?? []),
  };
}
