// Shares a limit on time between training, and the scoring and timing that follow it.
import type { StudentKind } from "../../task/task.ts";

const CLOSING = { share: 0.25, mostMs: { encoder: 45_000, decoder: 150_000 } };
/** For the program to start, to store the result, and to draw its page. */
const LAST_MS = 3000;

/** Its moments are as `Date.now()` gives them, and infinite where there is no limit. */
export class Schedule {
  readonly startMs = Date.now();
  readonly endMs: number;

  constructor(readonly maxMinutes?: number) {
    this.endMs = this.startMs + 60_000 * (maxMinutes ?? Infinity) - LAST_MS;
  }

  get leftMs(): number {
    return Math.max(0, this.endMs - Date.now());
  }

  get minutes(): number {
    return (Date.now() - this.startMs) / 60_000;
  }

  /** When this share of the time that is left will have passed. */
  after(share: number): number {
    return Date.now() + share * this.leftMs;
  }

  /** For the first of so many starts that are yet to be trained. */
  trainingEndMs(kind: StudentKind, starts = 1): number {
    const ownMs = this.leftMs / starts;
    return Date.now() + ownMs - Math.min(CLOSING.share * ownMs, CLOSING.mostMs[kind]);
  }
}
