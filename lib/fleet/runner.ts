import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { InputError } from "../base/errors.ts";
import { causeOfEnd, ownProgram } from "../host/subprocess.ts";
import type { Output, Task } from "./messages.ts";

/** A task, with the local path of each thing in it that came through the object store. */
export interface Order {
  task: Task;
  paths: Record<string, string>;
}

const REPLY_MARK = "reply:";
const KEPT_LINES = 20;

/** Runs tasks in a child process, which stays so that jobs of one model share its calibration. */
export class Runner implements AsyncDisposable {
  #child?: ReturnType<Runner["start"]>;
  #said: string[] = [];

  constructor(private program = import.meta.resolve("./runner_main.ts")) {}

  /** The last line of progress of the task under way. */
  get doing(): string | undefined {
    return this.#said.at(-1);
  }

  async run(order: Order, signal: AbortSignal): Promise<Output> {
    signal.throwIfAborted();
    const { process, input, lines, stderr, stop } = this.#child ??= this.start();
    signal.addEventListener("abort", stop);
    try {
      // If the child is gone, the end of its output says why.
      await input.write(new TextEncoder().encode(JSON.stringify(order) + "\n")).catch(() => {});
      for (let line; !(line = await lines.next()).done;) {
        if (!line.value.startsWith(REPLY_MARK)) continue;
        const { error, badInput, output } = JSON.parse(line.value.slice(REPLY_MARK.length));
        if (output) return output;
        throw new (badInput ? InputError : Error)(error);
      }
      signal.throwIfAborted();
      await stderr;
      const cause = causeOfEnd(await process.status, this.#said.join("\n"));
      throw new Error(`The job's process failed: ${cause}`);
    } catch (error) {
      await this.rest();
      throw error;
    } finally {
      signal.removeEventListener("abort", stop);
      this.#said = [];
    }
  }

  /** Ends the child, and so frees all that it holds. The next task starts another. */
  async rest(): Promise<void> {
    const child = this.#child;
    this.#child = undefined;
    child?.stop();
    await Promise.all([child?.input.close().catch(() => {}), child?.process.status, child?.stderr]);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.rest();
  }

  private start() {
    const ended = new AbortController();
    const process = ownProgram(this.program, [], ended.signal).spawn();
    const linesOf = (stream: ReadableStream) => createInterface({ input: Readable.from(stream) });
    const listen = async () => {
      for await (const line of linesOf(process.stderr)) {
        this.#said = [...this.#said, line].slice(-KEPT_LINES);
      }
    };
    return {
      process,
      input: process.stdin.getWriter(),
      lines: linesOf(process.stdout)[Symbol.asyncIterator](),
      stderr: listen(),
      stop: () => ended.abort(),
    };
  }
}

/** The child's side. It ends with its input, even inside a task, so it never outlives its worker. */
export async function takeOrders(run: (order: Order) => Promise<Output>): Promise<never> {
  for await (const line of createInterface({ input: Readable.from(Deno.stdin.readable) })) {
    run(JSON.parse(line))
      .then((output) => ({ output }))
      .catch((error) => ({ error: `${error?.message}`, badInput: error instanceof InputError }))
      // Native libraries may print too, so a reply has a line and a mark of its own.
      .then((reply) => console.log(`\n${REPLY_MARK}${JSON.stringify(reply)}`));
  }
  Deno.exit();
}
