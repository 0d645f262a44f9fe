// What a coordinator asks of a fleet, and what it learns of each kind of host.
import type { FleetAccess } from "./address.ts";
import { FileStore } from "./file_store.ts";
import { Connection } from "./connection.ts";
import { type JobResult, type Task, taskId } from "./messages.ts";
import { inBatches, TaskStream } from "./queue.ts";
import type { HostKind } from "./roster.ts";

export const WAIT_S = 60;

export interface FleetOptions extends FleetAccess {
  /** How long workers or the server may be away. */
  waitS?: number;
}

/** What a coordinator wants of each kind of host. Tasks are told apart by their index. */
export interface TaskSet {
  tasks: readonly Task[];
  label(index: number): string;
  /** The tasks that this kind of host has yet to do. */
  needs(kind: string): Promise<number[]>;
  /** Stores answers for good. It may be given one that it has seen, or did not ask for. */
  store(kind: string, answers: { index: number; answer: JobResult }[]): Promise<void>;
  /** Leaves good answers on the server until all are in, for a task set that stores none. */
  holds?: boolean;
  timeLimitS?: number;
}

interface FailedJob {
  index: number;
  job_id: string;
  error: string;
  tries: number;
  bad_input: boolean;
}

/** How far one kind of host came. */
export interface KindReport {
  key: string;
  host?: HostKind;
  /** The number of jobs that each worker finished. */
  workers: Map<string, number>;
  failures: FailedJob[];
  /** Its workers left with jobs still queued. */
  stranded: boolean;
}

export function connect(fleet: FleetOptions): Promise<Connection> {
  return Connection.open(fleet, fleet.waitS ?? WAIT_S);
}

/** Takes the tasks of a command off the queue of every kind of host, and gives their number. */
export async function cancel(
  fleet: FleetOptions,
  tasksOf: (files: FileStore) => Promise<Task[]>,
): Promise<number> {
  await using connection = await connect(fleet);
  const ids = new Set((await tasksOf(new FileStore(connection))).map(taskId));
  const jobs = await TaskStream.open(connection, "jobs");
  const taskKeys = (await jobs.list()).filter(({ task }) => ids.has(task));
  await inBatches(taskKeys, (taskKey) => jobs.remove(taskKey));
  return taskKeys.length;
}
