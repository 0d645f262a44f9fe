import { RequestChannel } from "../base/channel.ts";
import type { Output, Task } from "./messages.ts";

/** A task, with the local path of each thing in it that came through the object store. */
export interface Order {
  task: Task;
  paths: Record<string, string>;
}

/** Runs tasks in a child process, which stays so that jobs of one model share its calibration. */
export class Runner implements AsyncDisposable {
  #child?: RequestChannel<Order, Output>;

  constructor(private program = import.meta.resolve("./runner_main.ts")) {}

  /** The last line of progress of the task under way. */
  get doing(): string | undefined {
    return this.#child?.log.trim().split("\n").at(-1) || undefined;
  }

  async run(order: Order, signal: AbortSignal): Promise<Output> {
    const child = this.#child ??= new RequestChannel(this.program, "The job's process failed");
    try {
      return await child.ask(order, signal);
    } catch (error) {
      await this.rest();
      throw error;
    } finally {
      child.log = "";
    }
  }

  /** Ends the child, and so frees all that it holds. The next task starts another. */
  async rest(): Promise<void> {
    await using _child = this.#child;
    this.#child = undefined;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.rest();
  }
}
