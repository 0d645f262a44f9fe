import { isAbsolute } from "node:path";
import { homePath } from "../base/paths.ts";
import { warn } from "../base/progress.ts";
import { isDisturbed, type Row } from "../measure/rows.ts";
import { describeJob, type Job, makeJob } from "../optimize/job.ts";
import { type JobMemo, variantIdOf } from "../optimize/job_run.ts";
import type { RunOptions, SweepResult } from "../optimize/sweep.ts";
import { connect, type FleetOptions, type KindReport, type TaskSet } from "./task_set.ts";
import { dispatch } from "./dispatch.ts";
import { FileStore } from "./file_store.ts";
import { mergeRows, rowsOfKind } from "./merge.ts";
import { FLEET_FORMAT, type Task } from "./messages.ts";
import { describeKind, type HostKind } from "./roster.ts";

/** The counts are over all kinds of host, and `path` is the folder with a file for each. */
interface FleetSweep extends SweepResult {
  failures: (SweepResult["failures"][number] & { host: string; tries: number })[];
  hosts: (Omit<SweepResult, "path" | "failures" | "rows"> & {
    key: string;
    host: HostKind | null;
    /** The number of jobs that each worker finished in this run. */
    workers: Record<string, number>;
    stranded: boolean;
  })[];
}

/** Runs each job once on each kind of host that has no rows for it, and stores the rows here. */
export async function sweepFleet(
  jobs: readonly Job[],
  fleet: FleetOptions,
  options: Omit<RunOptions, "prepareOnly"> = {},
): Promise<FleetSweep> {
  await using connection = await connect(fleet);
  const progress = new SweepProgress(jobs, await localVariantIds(jobs), options);
  const taskSet: TaskSet = {
    tasks: await sweepTasks(jobs, new FileStore(connection)),
    label: (index) => describeJob(jobs[index]),
    needs: (kind) => progress.needs(kind),
    store: (kind, answers) =>
      mergeRows(kind, (held) => {
        const finished = progress.finished(held);
        return answers.filter(({ index }) => progress.wants(kind, index, finished[index]))
          .flatMap(({ answer }) => answer.rows);
      }),
    timeLimitS: options.timeLimitS,
  };
  return await summarize(jobs, progress, await dispatch(connection, taskSet, fleet.waitS));
}

/** The jobs as they travel: a folder is sent, and then named by its contents. */
export async function sweepTasks(jobs: readonly Job[], files: FileStore): Promise<Task[]> {
  const names = new Map<string, string>();
  for (const { model } of jobs.filter(isLocal)) {
    if (!names.has(model)) names.set(model, await files.sendModel(model));
  }
  return jobs.map(({ job_id, ...spec }) => {
    const job = makeJob({ ...spec, model: names.get(spec.model) ?? spec.model });
    return { format: FLEET_FORMAT, kind: "sweep", job_id, job };
  });
}

/** Which jobs each kind of host has finished, by the rows in the local store. */
class SweepProgress {
  readonly resumed = new Map<string, number>();
  /** The time of the disturbed row of each job that is to be timed again, by kind and job. */
  #disturbed = new Map<string, string>();

  constructor(
    private jobs: readonly Job[],
    private variantIds: (string | undefined)[],
    private options: RunOptions,
  ) {}

  /** The rows of each job that has all of them. */
  finished(held: readonly Row[]): (Row[] | undefined)[] {
    const byJob = Map.groupBy(held, (row) => row.job_id);
    return this.jobs.map((job, index) => {
      const [id, count] = [
        this.variantIds[index],
        job.kind === "timing" ? job.workloads.length : 1,
      ];
      const rows = (byJob.get(job.job_id) ?? []).filter((row) =>
        row.variant.id.startsWith(id ?? "")
      );
      return rows.length >= count ? rows.slice(-count) : undefined;
    });
  }

  async needs(kind: string): Promise<number[]> {
    const open = this.finished(await rowsOfKind(kind)).flatMap((rows, index) => {
      const busy = rows?.some((row) => row.kind === "timing" && isDisturbed(row.measured));
      if (busy && this.options.retimeBusy) this.#disturbed.set(`${kind} ${index}`, rows![0].time);
      return this.wants(kind, index, rows) ? [index] : [];
    });
    this.resumed.set(kind, this.jobs.length - open.length);
    return open.slice(0, this.options.maxJobs);
  }

  wants(kind: string, index: number, rows?: Row[]): boolean {
    return !rows || this.#disturbed.get(`${kind} ${index}`) === rows[0].time;
  }
}

/** A folder's files may have changed since its rows were taken. A Hub model is not downloaded. */
async function localVariantIds(jobs: readonly Job[]): Promise<(string | undefined)[]> {
  const memo: JobMemo = {};
  const ids = [];
  for (const job of jobs) ids.push(isLocal(job) ? await variantIdOf(job, memo) : undefined);
  return ids;
}

function isLocal(job: Job): boolean {
  return isAbsolute(job.model);
}

async function summarize(jobs: readonly Job[], progress: SweepProgress, kinds: KindReport[]) {
  const [rows, hosts]: [Row[][], FleetSweep["hosts"]] = [[], []];
  for (const { key, host, workers, stranded } of kinds) {
    const finished = progress.finished(await rowsOfKind(key));
    const done = finished.filter((own, index) => !progress.wants(key, index, own)).length;
    const resumed = progress.resumed.get(key)!;
    const counts = { resumed, completed: done - resumed, remaining: jobs.length - done };
    rows.push(finished.flatMap((own) => own ?? []));
    hosts.push({
      key,
      host: host ?? null,
      workers: Object.fromEntries(workers),
      jobs: jobs.length,
      ...counts,
      stranded,
    });
    if (!stranded) continue;
    warn(
      `No worker is left for ${host ? describeKind(host) : key}, which has ${counts.remaining} ` +
        `jobs to do: start one, and run the same command`,
    );
  }
  const total = (count: "jobs" | "resumed" | "completed" | "remaining") =>
    hosts.reduce((sum, host) => sum + host[count], 0);
  return {
    path: homePath("measurements"),
    jobs: total("jobs"),
    resumed: total("resumed"),
    completed: total("completed"),
    remaining: total("remaining"),
    failures: kinds.flatMap(({ key, failures }) =>
      failures.map(({ index, error, tries }) => (
        { job_id: jobs[index].job_id, job: describeJob(jobs[index]), error, host: key, tries }
      ))
    ),
    hosts,
    rows: rows.flat(),
  };
}
