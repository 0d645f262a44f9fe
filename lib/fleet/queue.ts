// The JetStream streams in which jobs and their results wait.
import { type Consumer, JetStreamApiError, type StreamConfig } from "@nats-io/jetstream";
import { nanos } from "@nats-io/transport-node";
import type { Connection } from "./connection.ts";

/** How long the server keeps a job, a result or a file that nobody comes for. */
export const KEEP_MS = 7 * 24 * 3600_000;

/** Requests to the server that are under way at once. */
export const BATCH = 64;

const CODES = { noConsumer: 10014, noMessage: 10037, noStream: 10059 };
/** "Wrong last sequence". Newer clusters may give the second code in place of the first. */
const TAKEN_CODES = [10071, 10164];

/** A task on one kind of host. */
export interface TaskKey {
  /** The key of the host. */
  kind: string;
  task: string;
}

/** A stream that holds at most one message for each key. */
export class TaskStream {
  readonly stream: string;
  readonly subjects: string;

  private constructor(private connection: Connection, private name: string) {
    this.stream = `LATHE_${name.toUpperCase()}`;
    this.subjects = this.#subject({ kind: "*", task: "*" });
  }

  /** A job leaves its stream when a worker acknowledges it, and a result when it has been stored. */
  static async open(connection: Connection, name: "jobs" | "results"): Promise<TaskStream> {
    const opened = new TaskStream(connection, name);
    const config: Partial<StreamConfig> & { name: string } = {
      name: opened.stream,
      subjects: [opened.subjects],
      retention: name === "jobs" ? "workqueue" : "limits",
      max_age: nanos(KEEP_MS),
    };
    const { streams } = connection.manager;
    await connection.persist(async () =>
      await streams.info(opened.stream).catch(unless(CODES.noStream)) ??
        await replicated(connection, (num_replicas) => streams.add({ ...config, num_replicas }))
    );
    return opened;
  }

  /** Leaves a key that is taken as it is. */
  async put(taskKey: TaskKey, message: object): Promise<void> {
    const [subject, text] = [this.#subject(taskKey), JSON.stringify(message)];
    await this.connection.persist(() =>
      this.connection.js.publish(subject, text, { expect: { lastSubjectSequence: 0 } })
        .catch(unless(...TAKEN_CODES))
    );
  }

  async get(taskKey: TaskKey): Promise<{ seq: number; text: string } | undefined> {
    const message = await this.connection.persist(() =>
      this.connection.manager.streams.getMessage(this.stream, {
        last_by_subj: this.#subject(taskKey),
      })
        .catch(unless(CODES.noMessage))
    );
    return message ? { seq: message.seq, text: message.string() } : undefined;
  }

  async list(): Promise<TaskKey[]> {
    const { state } = await this.connection.persist(() =>
      this.connection.manager.streams.info(this.stream, { subjects_filter: this.subjects })
    );
    return Object.keys(state.subjects ?? {}).map(taskKeyOf);
  }

  async remove(taskKey: TaskKey, seq?: number): Promise<void> {
    const at = seq ?? (await this.get(taskKey))?.seq;
    if (at === undefined) return;
    await this.connection.persist(() =>
      // Someone else may have removed it, for which each version of the server has its own code.
      this.connection.manager.streams.deleteMessage(this.stream, at, false).catch(unless())
    );
  }

  /** The one consumer that all workers of a kind pull from. A job returns when its lease runs out. */
  consumer(kind: string, leaseS: number): Promise<Consumer> {
    const { consumers } = this.connection.manager;
    const ack_wait = nanos(1000 * leaseS);
    return this.connection.persist(async () => {
      const found = await consumers.info(this.stream, kind).catch(unless(CODES.noConsumer));
      if (!found) {
        await consumers.add(this.stream, {
          durable_name: kind,
          filter_subject: this.#subject({ kind, task: "*" }),
          ack_policy: "explicit",
          ack_wait,
        });
      } else if (found.config.ack_wait !== ack_wait) {
        await consumers.update(this.stream, kind, { ack_wait });
      }
      return await this.connection.js.consumers.get(this.stream, kind);
    });
  }

  #subject({ kind, task }: TaskKey): string {
    return `lathe.${this.name}.${kind}.${task}`;
  }
}

export async function inBatches<T>(items: T[], act: (item: T) => Promise<unknown>): Promise<void> {
  for (let at = 0; at < items.length; at += BATCH) {
    await Promise.all(items.slice(at, at + BATCH).map(act));
  }
}

export function taskKeyOf(subject: string): TaskKey {
  const [, , kind, task] = subject.split(".");
  return { kind, task };
}

/** Makes a stream with three copies on a cluster that has the servers for it, else with one. */
export async function replicated<T>(
  connection: Connection,
  make: (copies: number) => Promise<T>,
): Promise<T> {
  return (connection.nc.info?.cluster ? await make(3).catch(unless()) : undefined) ?? await make(1);
}

/** Turns a refusal with this code, or with any, into `undefined`. */
function unless(...codes: number[]): (error: unknown) => undefined {
  return (error) => {
    if (!(error instanceof JetStreamApiError) || (codes.length && !codes.includes(error.code))) {
      throw error;
    }
  };
}
