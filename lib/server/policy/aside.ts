// These jobs compute for a good part of a second, which would hold up tokens and `/health`.
import { ApiError, invalid } from "../errors.ts";
import type { Jobs } from "./aside_worker.ts";

const MAX_WAITING = 32;

/** Runs jobs one at a time, each in a worker. */
export class Aside {
  #waiting = 0;
  #lastInLine: Promise<unknown> = Promise.resolve();

  run<Name extends keyof Jobs>(name: Name, options: Parameters<Jobs[Name]>[0]) {
    if (this.#waiting >= MAX_WAITING) {
      throw new ApiError(429, "queue_full", "Too many recommendations are waiting: try again soon");
    }
    this.#waiting++;
    const result = this.#lastInLine.then(() => inWorker({ name, options }))
      .finally(() => this.#waiting--);
    this.#lastInLine = result.catch(() => {});
    return result as ReturnType<Jobs[Name]>;
  }
}

async function inWorker(job: object): Promise<unknown> {
  const worker = new Worker(import.meta.resolve("./aside_worker.ts"), { type: "module" });
  try {
    return await new Promise((resolve, reject) => {
      worker.onmessage = ({ data: { result, message, badInput } }) =>
        result ? resolve(result) : reject(badInput ? invalid(message) : new Error(message));
      worker.onerror = (event) => {
        event.preventDefault();
        reject(new Error(event.message));
      };
      worker.postMessage(job);
    });
  } finally {
    worker.terminate();
  }
}
