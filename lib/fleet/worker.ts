import type { Consumer, JsMsg } from "@nats-io/jetstream";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { InputError, messageOf } from "../base/errors.ts";
import { note, warn } from "../base/progress.ts";
import { profileHost } from "../host/profile.ts";
import { HOST } from "../measure/rows.ts";
import type { FleetAccess } from "./address.ts";
import { FileStore } from "./file_store.ts";
import { Connection } from "./connection.ts";
import * as messages from "./messages.ts";
import { taskKeyOf, TaskStream } from "./queue.ts";
import { ANNOUNCEMENTS, describeKind, HEARTBEAT_MS, type HostKind } from "./roster.ts";
import { Runner } from "./runner.ts";

export const MAX_TRIES = 4;
const RETRY_DELAY_MS = 500;
/** A worker that gets no job for this long frees its child's memory. */
const PULL_MS = 5000;

interface WorkerOptions {
  name?: string;
  /** A job goes to another worker when its own has been silent for this long. */
  leaseS: number;
  jobTimeoutS: number;
  /** Hands back the job under way, and ends the worker. */
  signal: AbortSignal;
  /** For a stand-in: the profile to announce, and the file URL of the program that runs tasks. */
  host?: HostKind;
  program?: string;
}

interface WorkerSummary {
  name: string;
  host: HostKind;
  completed: number;
  failed_tries: number;
}

/** Takes jobs for this kind of host, one at a time, until it is stopped. */
export async function work(access: FleetAccess, options: WorkerOptions): Promise<WorkerSummary> {
  await using connection = await Connection.open(access, Infinity);
  await using runner = new Runner(options.program);
  const host = HOST.parse(options.host ?? await profileHost());
  const summary = {
    name: options.name ?? `${hostname()}-${Deno.pid}`,
    host,
    completed: 0,
    failed_tries: 0,
  };
  await new Worker(connection, runner, options, summary).run();
  return summary;
}

class Worker {
  #id = crypto.randomUUID();
  #current?: { message: JsMsg; label: string };

  constructor(
    private connection: Connection,
    private runner: Runner,
    private options: WorkerOptions,
    private summary: WorkerSummary,
  ) {}

  async run(): Promise<void> {
    const { connection, options: { signal } } = this;
    const stop = () => {
      if (!connection.nc.isClosed()) this.#current?.message.nak();
      connection[Symbol.asyncDispose]();
    };
    signal.addEventListener("abort", stop);
    const heartbeat = setInterval(() => this.#heartbeat(), HEARTBEAT_MS);
    try {
      for (let first = true; !signal.aborted; first = false) {
        // Set up again after any fault, since a server may come back without its streams.
        const jobs = await TaskStream.open(connection, "jobs");
        const results = await TaskStream.open(connection, "results");
        const consumer = await jobs.consumer(this.summary.host.key, this.options.leaseS);
        if (first) note(`${this.summary.name} is ready: ${describeKind(this.summary.host)}`);
        this.#heartbeat();
        await this.#pull(consumer, results).catch(async (error) => {
          if (connection.broken) return;
          if (connection.connected) warn(connection.redact(messageOf(error)));
          await sleep(RETRY_DELAY_MS);
        });
      }
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      clearInterval(heartbeat);
      signal.removeEventListener("abort", stop);
    }
  }

  #heartbeat(): void {
    if (!this.connection.connected || this.connection.nc.isClosed()) return;
    const current = this.#current;
    current?.message.working();
    const announcement: messages.Announcement = {
      format: messages.FLEET_FORMAT,
      id: this.#id,
      name: this.summary.name,
      host: this.summary.host,
      busy: current && {
        task: taskKeyOf(current.message.subject).task,
        doing: this.connection.redact(
          [current.label, this.runner.doing].filter(Boolean).join(": "),
        ),
      },
    };
    this.connection.nc.publish(ANNOUNCEMENTS, JSON.stringify(announcement));
  }

  async #pull(consumer: Consumer, results: TaskStream): Promise<void> {
    const files = new FileStore(this.connection);
    while (!this.options.signal.aborted) {
      const message = await consumer.next({ expires: PULL_MS });
      if (!message) return await this.runner.rest();
      this.#current = { message, label: "" };
      try {
        await this.#handle(message, results, files);
      } finally {
        this.#current = undefined;
      }
    }
  }

  /** The result is on the server before the job leaves it, so a kill at any point loses nothing. */
  async #handle(message: JsMsg, results: TaskStream, files: FileStore): Promise<void> {
    const taskKey = taskKeyOf(message.subject);
    const tries = message.info.deliveryCount;
    if (tries > 1 && await results.get(taskKey)) return message.ack();
    const answer: messages.JobResult = {
      format: messages.FLEET_FORMAT,
      job_id: taskKey.task,
      worker: this.summary.name,
      tries: Math.min(tries, MAX_TRIES),
      rows: [],
    };
    let task: messages.Task | undefined;
    try {
      task = messages.parseTask(message.string());
      if (task.kind === "sweep") answer.job_id = task.job_id;
      if (tries > MAX_TRIES) throw new Error("Its worker died or fell silent");
      const label = this.#current!.label = this.connection.redact(messages.describeTask(task));
      note(tries > 1 ? `${label} (try ${tries} of ${MAX_TRIES})` : label);
      Object.assign(answer, await this.#execute(task, files));
      this.summary.completed++;
    } catch (error) {
      if (this.options.signal.aborted) return;
      this.summary.failed_tries++;
      answer.error = this.connection.redact(messageOf(error));
      answer.bad_input = error instanceof InputError;
      warn(answer.error);
      if (task && tries < MAX_TRIES) return message.nak(tries * RETRY_DELAY_MS);
    }
    await results.put(taskKey, answer);
    message.ack();
  }

  async #execute(task: messages.Task, files: FileStore): Promise<messages.Output> {
    const paths: Record<string, string> = {};
    for (const name of messages.storedIn(task)) paths[name] = await files.receive(name);
    const { signal, jobTimeoutS } = this.options;
    signal.throwIfAborted();
    const limit = new AbortController();
    const stop = () => limit.abort(new Error(`It ran past the --job-timeout of ${jobTimeoutS} s`));
    const timer = setTimeout(stop, 1000 * jobTimeoutS);
    signal.addEventListener("abort", stop);
    try {
      const output = await this.runner.run({ task, paths }, limit.signal);
      const bytes = new TextEncoder().encode(JSON.stringify(output)).length;
      // The rest of the answer needs room too.
      if (bytes + 4096 < (this.connection.nc.info?.max_payload ?? Infinity)) return output;
      throw new Error(`Its result has ${bytes} bytes: raise max_payload on the NATS server`);
    } finally {
      clearTimeout(timer);
      signal.removeEventListener("abort", stop);
    }
  }
}
