import { setTimeout as sleep } from "node:timers/promises";
import { note, warn } from "../base/progress.ts";
import { type KindReport, type TaskSet, WAIT_S } from "./task_set.ts";
import type { Connection } from "./connection.ts";
import { type JobResult, readJobResult, taskId } from "./messages.ts";
import { BATCH, inBatches, type TaskKey, TaskStream } from "./queue.ts";
import { describeKind, HEARTBEAT_MS, Roster } from "./roster.ts";

const FIRST_WAIT_S = 5;
const STATUS_MS = 10_000;
/** With no result for this long, the queue is held against what is still open. */
const AUDIT_MS = 15_000;

interface Kind extends KindReport {
  open: Set<number>;
  total: number;
  seenMs: number;
  /** Sequence numbers of the answers that are held, by task. */
  held: Map<string, number>;
}

/**
 * Has each kind of host run the tasks. All state is on the server or stored by the task set, so a
 * coordinator that is started again finds its queued jobs and their results.
 */
export async function dispatch(
  connection: Connection,
  taskSet: TaskSet,
  waitS?: number,
): Promise<KindReport[]> {
  using roster = new Roster(connection);
  const [jobs, results] = [
    await TaskStream.open(connection, "jobs"),
    await TaskStream.open(connection, "results"),
  ];
  return await new Dispatcher(connection, taskSet, roster, jobs, results).run(waitS);
}

class Dispatcher {
  #kinds = new Map<string, Kind>();
  #ids: string[];
  #indexes: Map<string, number>;
  #answeredMs = performance.now();
  #statusMs = performance.now();
  #shown: string[] = [];

  constructor(
    private connection: Connection,
    private taskSet: TaskSet,
    private roster: Roster,
    private jobs: TaskStream,
    private results: TaskStream,
  ) {
    this.#ids = taskSet.tasks.map(taskId);
    this.#indexes = new Map(this.#ids.map((id, index) => [id, index]));
  }

  async run(waitS?: number): Promise<KindReport[]> {
    await this.#awaitWorkers(waitS ?? FIRST_WAIT_S);
    const deadlineMs = performance.now() + 1000 * (this.taskSet.timeLimitS ?? Infinity);
    let wake = () => {};
    const subscription = this.connection.nc.subscribe(this.results.subjects, {
      callback: () => wake(),
    });
    try {
      while (true) {
        const woken = new Promise<void>((resolve) => wake = resolve);
        const late = performance.now() > deadlineMs;
        const joined = !late && await this.#admit();
        const quiet = performance.now() - this.#answeredMs > AUDIT_MS;
        await (joined || (quiet && !late) ? this.#queue() : this.#collect());
        if (late) await this.#dropUnstarted();
        if (!this.#waiting(waitS ?? WAIT_S)) break;
        this.#showWorkers();
        const timer = setTimeout(wake, HEARTBEAT_MS);
        await woken;
        clearTimeout(timer);
      }
    } finally {
      subscription.unsubscribe();
    }
    const kinds = [...this.#kinds.values()];
    for (const { key, held } of kinds.some(({ stranded }) => stranded) ? [] : kinds) {
      for (const [task, seq] of held) await this.results.remove({ kind: key, task }, seq);
    }
    return kinds;
  }

  /** Results that wait on the server are worth collecting even if their workers have left. */
  async #awaitWorkers(waitS: number): Promise<void> {
    const deadlineMs = performance.now() + 1000 * waitS;
    await sleep(1.5 * HEARTBEAT_MS);
    if ((await this.results.list()).some(({ task }) => this.#indexes.has(task))) return;
    while (!this.roster.present().length) {
      if (performance.now() > deadlineMs) {
        throw new Error(
          `No worker answered in ${waitS} s: start \`lathe worker --fleet URL\` on each host, or ` +
            `raise --fleet-wait`,
        );
      }
      await sleep(HEARTBEAT_MS / 10);
    }
  }

  /** Takes in the kinds of host that have appeared, and says whether there were any. */
  async #admit(): Promise<boolean> {
    const present = Map.groupBy(this.roster.present(), ({ host }) => host.key);
    let joined = false;
    for (const [key, workers] of present) {
      const kind = await this.#kind(key);
      if (kind.seenMs > 0) continue;
      joined = true;
      Object.assign(kind, { host: workers[0].host, seenMs: performance.now() });
      const names = workers.map(({ name }) => name).join(", ");
      note(`${describeKind(workers[0].host)}: ${kind.open.size} to do, on ${names}`);
    }
    return joined;
  }

  async #kind(key: string): Promise<Kind> {
    if (!this.#kinds.has(key)) {
      const open = new Set(await this.taskSet.needs(key));
      const report = { key, workers: new Map(), failures: [], stranded: false };
      this.#kinds.set(key, { ...report, open, total: open.size, seenMs: 0, held: new Map() });
    }
    return this.#kinds.get(key)!;
  }

  /** A worker answers before it lets go of a job, so looking in this order misses none. */
  async #queue(): Promise<void> {
    const queued = new Set((await this.jobs.list()).map(({ kind, task }) => kind + task));
    await this.#collect();
    for (const { key, open, seenMs } of this.#kinds.values()) {
      const missing = [...seenMs ? open : []].filter((at) => !queued.has(key + this.#ids[at]));
      await inBatches(
        missing,
        (at) => this.jobs.put({ kind: key, task: this.#ids[at] }, this.taskSet.tasks[at]),
      );
    }
    this.#answeredMs = performance.now();
  }

  async #collect(): Promise<void> {
    const ours = (await this.results.list()).filter(({ task }) => this.#indexes.has(task));
    for (const [key, taskKeys] of Map.groupBy(ours, ({ kind }) => kind)) {
      const kind = await this.#kind(key);
      const fresh = taskKeys.filter(({ task }) => !kind.held.has(task));
      for (let at = 0; at < fresh.length; at += BATCH) {
        await this.#take(kind, fresh.slice(at, at + BATCH));
      }
    }
  }

  async #take(kind: Kind, taskKeys: TaskKey[]): Promise<void> {
    const found = await Promise.all(taskKeys.map(async (taskKey) => {
      const message = await this.results.get(taskKey);
      const index = this.#indexes.get(taskKey.task)!;
      return message
        ? [{ taskKey, index, seq: message.seq, answer: readJobResult(taskKey, message.text) }]
        : [];
    }));
    const answers = found.flat();
    await this.taskSet.store(kind.key, answers.filter(({ answer }) => answer.error === undefined));
    await Promise.all(answers.map(({ taskKey, index, seq, answer }) => {
      kind.host ??= answer.result?.host ?? answer.rows[0]?.host;
      if (kind.open.delete(index)) this.#count(kind, index, answer);
      return this.taskSet.holds && answer.error === undefined
        ? kind.held.set(taskKey.task, seq)
        : this.results.remove(taskKey, seq);
    }));
  }

  #count(kind: Kind, index: number, { job_id, worker, tries, error, bad_input }: JobResult): void {
    this.#answeredMs = this.#statusMs = performance.now();
    const label = this.taskSet.label(index);
    if (error === undefined) {
      kind.workers.set(worker, (kind.workers.get(worker) ?? 0) + 1);
      note(`${worker} [${kind.total - kind.open.size}/${kind.total} of its kind] ${label}`);
    } else {
      kind.failures.push({ index, job_id, error, tries, bad_input: bad_input ?? false });
      warn(`${label} failed on ${worker}, on try ${tries}: ${error}`);
    }
  }

  async #dropUnstarted(): Promise<void> {
    const running = new Set(this.roster.present().map(({ host, busy }) => host.key + busy?.task));
    for (const { key, open } of this.#kinds.values()) {
      await inBatches([...open].filter((at) => !running.has(key + this.#ids[at])), (at) => {
        open.delete(at);
        return this.jobs.remove({ kind: key, task: this.#ids[at] });
      });
    }
  }

  /** Whether any kind of host with open tasks still has a worker, or may soon have one again. */
  #waiting(waitS: number): boolean {
    const present = new Set(this.roster.present().map(({ host }) => host.key));
    const nowMs = performance.now();
    for (const kind of this.#kinds.values()) {
      // While the server was away, nobody could be heard.
      if (kind.seenMs) kind.seenMs = Math.max(kind.seenMs, this.connection.reconnectedMs);
      if (kind.seenMs && present.has(kind.key)) kind.seenMs = nowMs;
      kind.stranded = kind.open.size > 0 && (!kind.seenMs || nowMs - kind.seenMs > 1000 * waitS);
    }
    return [...this.#kinds.values()].some(({ open, stranded }) => open.size && !stranded);
  }

  #showWorkers(): void {
    if (performance.now() - this.#statusMs < STATUS_MS) return;
    this.#statusMs = performance.now();
    const lines = this.roster.present().flatMap(({ name, busy }) =>
      busy ? `${name}: ${busy.doing}` : []
    );
    for (const line of lines) if (!this.#shown.includes(line)) note(line);
    this.#shown = lines;
  }
}
