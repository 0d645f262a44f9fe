import { setTimeout as sleep } from "node:timers/promises";

const SLICE_MS = 4;

/** Cuts long work into slices, between which its thread can do other things. */
export class Pace {
  #startMs = performance.now();

  get isDue(): boolean {
    return performance.now() - this.#startMs >= SLICE_MS;
  }

  async pause(): Promise<void> {
    // Only a timer makes a busy event loop look at its input.
    await sleep(0);
    this.#startMs = performance.now();
  }
}
