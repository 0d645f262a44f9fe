import { InputError, messageOf } from "../base/errors.ts";
import { type CountName, type Failure, Refusal, type Report } from "./protocol.ts";

/** The events and figures that have yet to be reported. */
export class PendingReport {
  readonly events: Report["events"] = [];
  readonly steps: Report["steps"] = [];
  readonly firstTokenMs: number[] = [];
  readonly interTokenMs: number[] = [];
  readonly counts: Report["counts"] = {};

  count(name: CountName, amount: number): void {
    if (amount) this.counts[name] = (this.counts[name] ?? 0) + amount;
  }

  fail(requestId: number, error: unknown): void {
    const failure: Failure = { type: "failed", message: messageOf(error) };
    if (error instanceof InputError) failure.code = "invalid_value";
    if (error instanceof Refusal) Object.assign(failure, { code: error.code, param: error.param });
    this.events.push([requestId, failure]);
  }
}
