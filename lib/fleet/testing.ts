import { join } from "node:path";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { InputError } from "../base/errors.ts";
import { denoArguments } from "../base/subprocess.ts";
import { type Job, JOB_FORMAT, makeJob } from "../optimize/job.ts";

/** A process that is killed at the end of the scope. Take it with `await using`. */
export class Spawned implements AsyncDisposable {
  stdout = "";
  stderr = "";
  readonly pid: number;
  readonly code: Promise<number>;
  #child: Deno.ChildProcess;
  #ended = false;

  constructor([program, ...args]: string[], env: Record<string, string> = {}) {
    const streams = { stdin: "null", stdout: "piped", stderr: "piped" } as const;
    try {
      this.#child = new Deno.Command(program, { args, env, ...streams }).spawn();
    } catch (error) {
      if (!(error instanceof Deno.errors.NotFound)) throw error;
      throw new InputError(`Cannot find ${program}: install it`);
    }
    this.pid = this.#child.pid;
    const read = (["stdout", "stderr"] as const).map(async (name) => {
      const input = Readable.from(this.#child[name]);
      for await (const line of createInterface({ input })) this[name] += line + "\n";
    });
    this.code = Promise.all([this.#child.status, ...read]).then(([{ code }]) => {
      this.#ended = true;
      return code;
    });
  }

  /** Waits until its stderr matches. */
  async says(pattern: RegExp): Promise<RegExpExecArray> {
    await until(() => this.#ended || pattern.test(this.stderr), () => `${pattern}: ${this.stderr}`);
    const match = pattern.exec(this.stderr);
    if (!match) throw new Error(`It ended before ${pattern}: ${this.stderr}`);
    return match;
  }

  signal(name: Deno.Signal): void {
    try {
      this.#child.kill(name);
    } catch { /* It has ended. */ }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.signal("SIGKILL");
    await this.code;
  }
}

/** The command line that runs one of Lathe's files. */
export function denoLine(file: string, ...args: string[]): string[] {
  return [Deno.execPath(), ...denoArguments(file, ...args)];
}

/** A `nats-server` on a free port of the loopback address. Take it with `await using`. */
export class LocalServer implements AsyncDisposable {
  port = "-1";
  process!: Spawned;

  private constructor(private line: string[]) {}

  /** @param folder Where JetStream keeps its files. Without one, JetStream is off. */
  static async start(folder?: string, ...flags: string[]): Promise<LocalServer> {
    const store = folder ? ["--jetstream", "--store_dir", join(folder, "nats")] : [];
    const server = new LocalServer(["nats-server", "--addr", "127.0.0.1", ...store, ...flags]);
    await server.resume();
    return server;
  }

  get url(): string {
    return `nats://127.0.0.1:${this.port}`;
  }

  /** Starts it again, with the same port and files. */
  async resume(): Promise<void> {
    this.process = new Spawned([...this.line, "--port", this.port]);
    [, this.port] = await this.process.says(/client connections on [\d.]+:(\d+)[^]*is ready/);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.process[Symbol.asyncDispose]();
  }
}

/** A worker in a process of its own, whose jobs do no work. */
export function standInWorker(url: string, name: string, leaseS: number): Spawned {
  return new Spawned(denoLine("lib/fleet/stand_in.ts", url, name, String(leaseS)));
}

/** Jobs for such a worker. Each way is `ends`, `crashes`, `throws-X`, `sleeps-MS` or `blocks-MS`. */
export function standInJobs(ways: readonly string[], owner = "stand-in"): Job[] {
  const recipe = { runtime: "onnx", precision: "f32", prune: 0 } as const;
  return ways.map((way, index) => {
    const model = `${owner}/${way}-${index}`;
    return makeJob({ format: JOB_FORMAT, kind: "quality", model, recipe, max_tokens: 32 });
  });
}

export async function until(
  holds: () => unknown | Promise<unknown>,
  what = () => `${holds}`,
): Promise<void> {
  const deadlineMs = performance.now() + 180_000;
  while (!await holds()) {
    if (performance.now() > deadlineMs) throw new Error(`Gave up waiting for ${what()}`);
    await sleep(20);
  }
}
