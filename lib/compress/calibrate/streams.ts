// The residual stream between two sublayers, kept on disk so that a pass can resume there.
import { type Matrix, matrix } from "../../math/matrix.ts";
import { sum } from "../../math/stats.ts";
import type { ArrayStore } from "./store.ts";

/** Larger streams are saved less often, or that would take a good part of the time. */
const SAVED_BYTES_PER_STEP = 2 ** 22;

/** One matrix for each window of text, under one name. */
export class StoredStreams {
  constructor(private store: ArrayStore, private windows: number[][]) {}

  has(name: string): boolean {
    return this.store.has(`${name}.0`);
  }

  save(name: string, streams: Matrix[]): void {
    streams.forEach(({ values }, window) => this.store.save(`${name}.${window}`, values));
  }

  load(name: string): Matrix[] {
    return this.windows.map(({ length }, window) => {
      const values = this.store.load(`${name}.${window}`);
      return matrix(length, values.length / length, values);
    });
  }

  discard(name: string): void {
    this.windows.forEach((_, window) => this.store.discard(`${name}.${window}`));
  }

  /**
   * Calls `step` for each of `count` steps that no earlier run has committed, and gives the streams
   * as the last one left them. Each step changes them in place.
   */
  async run(
    name: string,
    count: number,
    start: () => Matrix[] | Promise<Matrix[]>,
    step: (index: number, streams: Matrix[]) => Promise<void>,
  ): Promise<Matrix[]> {
    let done = count;
    while (done && !this.has(`${name}-${done}`)) done--;
    const streams = done ? this.load(`${name}-${done}`) : await start();
    const bytes = sum(streams.map(({ values }) => values.byteLength));
    const stepsPerCommit = Math.ceil(bytes / SAVED_BYTES_PER_STEP);
    for (let saved = done; done < count; done++) {
      await step(done, streams);
      if ((done + 1) % stepsPerCommit && done + 1 < count) continue;
      this.discard(`${name}-${saved}`);
      this.save(`${name}-${saved = done + 1}`, streams);
      await this.store.commit();
    }
    return streams;
  }
}
