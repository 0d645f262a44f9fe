import type { FleetAccess } from "./address.ts";
import { Files } from "./files.ts";
import { Link } from "./link.ts";
import { type Answer, type Task, taskId } from "./messages.ts";
import { inBatches, Shelf } from "./queue.ts";
import type { HostKind } from "./roster.ts";

export const WAIT_S = 60;

export interface FleetOptions extends FleetAccess {
  /** How long workers or the server may be away. */
  waitS?: number;
}

/** What a coordinator wants of each kind of host. Tasks are told apart by their index. */
export interface Campaign {
  tasks: readonly Task[];
  label(index: number): string;
  /** The tasks that this kind of host has yet to do. */
  needs(kind: string): Promise<number[]>;
  /** Stores answers for good. It may be given one that it has seen, or did not ask for. */
  store(kind: string, answers: { index: number; answer: Answer }[]): Promise<void>;
  /** Leaves good answers on the server until all are in, for a campaign that stores none. */
  holds?: boolean;
  timeLimitS?: number;
}

export interface Failure {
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
  failures: Failure[];
  /** Its workers left with jobs still queued. */
  stranded: boolean;
}

export function openLink(fleet: FleetOptions): Promise<Link> {
  return Link.open(fleet, fleet.waitS ?? WAIT_S);
}

/** Takes the tasks of a command off the queue of every kind of host, and gives their number. */
export async function cancel(
  fleet: FleetOptions,
  tasksOf: (files: Files) => Promise<Task[]>,
): Promise<number> {
  await using link = await openLink(fleet);
  const ids = new Set((await tasksOf(new Files(link))).map(taskId));
  const jobs = await Shelf.open(link, "jobs");
  const slots = (await jobs.list()).filter(({ task }) => ids.has(task));
  await inBatches(slots, (slot) => jobs.remove(slot));
  return slots.length;
}
