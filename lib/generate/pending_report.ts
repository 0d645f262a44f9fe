import { InputError, messageOf } from "../base/errors.ts";
import { type CountName, type Failure, Refusal, type Report } from "./protocol.ts";

/** The events and figures that have yet to be reported. */
export class PendingReport {
  events: Report["events"] = [];
  steps: Report["steps"] = [];
  firstTokenMs: number[] = [];
  interTokenMs: number[] = [];
  counts: Report["counts"] = {};

  /** How many the events hold, alternatives included. */
  get logprobs(): number {
    return this.events.flatMap(([, event]) => event.type === "delta" && event.logprobs || [])
      .reduce((sum, { top }) => sum + 1 + top.length, 0);
  }

  count(name: CountName, amount: number): void {
    if (amount) this.counts[name] = (this.counts[name] ?? 0) + amount;
  }

  /** Gives all that it holds, and goes on empty. */
  take(): Omit<Report, "running" | "waiting"> {
    const { events, steps, firstTokenMs, interTokenMs, counts } = this;
    Object.assign(this, new PendingReport());
    return { events, steps, firstTokenMs, interTokenMs, counts };
  }

  fail(requestId: number, error: unknown): void {
    const failure: Failure = { type: "failed", message: messageOf(error) };
    if (error instanceof InputError) failure.code = "invalid_value";
    if (error instanceof Refusal) Object.assign(failure, { code: error.code, param: error.param });
    this.events.push([requestId, failure]);
  }
}
