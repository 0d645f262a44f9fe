import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { InputError } from "../base/errors.ts";
import type { Variant } from "../variant/variant.ts";
import { causeOfEnd, ownProgram } from "../host/subprocess.ts";
import type { Round } from "./rounds.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import { checkContext, type Workload } from "./workload.ts";

export interface Request {
  load?: { variant: Variant; settings: EngineSettings };
  prepare?: Workload;
  round?: true;
}

export interface Reply {
  round?: Round;
  contextTokens: number;
  cpuMs: number;
  peakMemoryBytes: number;
}

const REPLY_MARK = "reply:";

/** A variant that is loaded in a process of its own. Take it with `await using`. */
export class TimedProcess implements AsyncDisposable {
  /** From the start of the process until the model was loaded. */
  loadMs = 0;
  peakMemoryBytes = 0;
  /** Spent in rounds, over all threads. */
  cpuMs = 0;
  #contextTokens = 0;
  #child: Deno.ChildProcess;
  #input: WritableStreamDefaultWriter<Uint8Array>;
  #lines: AsyncIterator<string>;
  #stderr: Promise<string>;

  private constructor(private name: string, private signal?: AbortSignal) {
    signal?.throwIfAborted();
    this.#child = ownProgram(import.meta.resolve("./child.ts"), [REPLY_MARK], signal).spawn();
    this.#input = this.#child.stdin.getWriter();
    const input = Readable.from(this.#child.stdout);
    this.#lines = createInterface({ input })[Symbol.asyncIterator]();
    this.#stderr = new Response(this.#child.stderr).text();
  }

  static async start(
    variant: Variant,
    settings: EngineSettings,
    signal?: AbortSignal,
  ): Promise<TimedProcess> {
    const startMs = performance.now();
    await using onFailure = new AsyncDisposableStack();
    const name = `${variant.model} (${variant.runtime} ${variant.precision})`;
    const timed = onFailure.use(new TimedProcess(name, signal));
    const reply = await timed.#ask({ load: { variant, settings } });
    timed.#contextTokens = reply.contextTokens;
    timed.loadMs = performance.now() - startMs;
    onFailure.move();
    return timed;
  }

  async prepare(workload: Workload): Promise<void> {
    checkContext(workload, this.#contextTokens);
    await this.#ask({ prepare: workload });
  }

  async round(): Promise<Round> {
    const { round, cpuMs } = await this.#ask({ round: true });
    this.cpuMs += cpuMs;
    return round!;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#input.close().catch(() => {});
    while (!(await this.#lines.next()).done);
    await Promise.all([this.#child.status, this.#stderr]);
  }

  async #ask(request: Request): Promise<Reply> {
    // If the child is gone, the end of its output says why.
    await this.#input.write(new TextEncoder().encode(JSON.stringify(request) + "\n"))
      .catch(() => {});
    for (let line; !(line = await this.#lines.next()).done;) {
      if (!line.value.startsWith(REPLY_MARK)) continue;
      const reply = JSON.parse(line.value.slice(REPLY_MARK.length));
      if (reply.badInput) throw new InputError(reply.error);
      if (reply.error) throw new Error(`Cannot measure ${this.name}: ${reply.error}`);
      this.peakMemoryBytes = reply.peakMemoryBytes;
      return reply;
    }
    this.signal?.throwIfAborted();
    const cause = causeOfEnd(await this.#child.status, await this.#stderr);
    throw new Error(`Cannot measure ${this.name}: ${cause}`);
  }
}
