import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import type { LoadedModel } from "../runtimes/engine.ts";
import { Admission, type AdmissionOptions } from "./admission.ts";
import { withModelDefaults } from "./model_defaults.ts";
import { PendingReport } from "./pending_report.ts";
import type { GenerationRequest, Report } from "./protocol.ts";
import { Scheduler } from "./scheduler.ts";
import { Stepper, type StepperOptions } from "./stepper.ts";
import { withTask } from "./task.ts";

/** Reports that hold only figures are spaced out, since each one wakes another process. */
const QUIET_REPORT_MS = 100;
/** The server spells a report in one go, so a larger one would hold up its other answers. */
const REPORTED_LOGPROBS = 256;

export interface GeneratorOptions extends AdmissionOptions, StepperOptions {
  /** How many completions run at once. Sequences beyond these keep the caches of others. */
  slots: number;
  /** Tokens within this time of each other may share a report. First and last ones never wait. */
  streamGapMs?: number;
  /** Passes on waiting calls of `submit` and `cancel` without the event loop. Tells if it did. */
  hear?(): boolean;
  report(report: Report): void;
  /** The engine threw, so its cache cannot be trusted. Nothing more will be reported. */
  crash(error: unknown): void;
}

/** Continuous batching over one engine: requests go in, and reports of their tokens come out. */
export class Generator {
  readonly #admission: Admission;
  readonly #scheduler: Scheduler;
  readonly #stepper: Stepper;
  /** Requests that are still being tokenized or compiled. */
  readonly #admitting = new Map<number, AbortController>();
  readonly #cancelled = new Set<number>();
  readonly #pending = new PendingReport();
  #reportedMs = 0;
  #loop?: Promise<void>;
  #closed = false;

  constructor(private readonly model: LoadedModel, private readonly options: GeneratorOptions) {
    const { head } = model.task ?? {};
    if (head) model.engine.cutHead?.(head.first, head.others);
    this.#admission = new Admission(model, options);
    this.#scheduler = new Scheduler(options.slots, model.engine);
    this.#stepper = new Stepper(model, options);
  }

  async submit(id: number, request: GenerationRequest): Promise<void> {
    const stop = new AbortController();
    this.#admitting.set(id, stop);
    try {
      request = withTask(request, this.model.task);
      const { constraint, cacheScope, cachePrompt } = request;
      const { completions, accepted } = await this.#admission.admit(id, {
        ...withModelDefaults(request, this.model.tokenizer.sampling),
        constraint: constraint && { ...constraint, cacheScope, cachePrompt },
      }, stop.signal);
      this.#scheduler.queue.push(...completions);
      if (!this.#admitting.has(id)) this.#cancelled.add(id);
      this.#pending.events.push([id, accepted]);
      this.#loop ??= this.#run();
    } catch (error) {
      this.#pending.fail(id, error);
    }
    this.#admitting.delete(id);
    this.#report();
  }

  /** Takes effect before the next step. */
  cancel(id: number): void {
    this.#admitting.get(id)?.abort();
    if (!this.#admitting.delete(id) && this.#loop) this.#cancelled.add(id);
  }

  /** If it is idle: gives back the caches that are unlikely to be wanted again, or all of them. */
  rest(freesAll: boolean): void {
    if (!this.#scheduler.queue.length && !this.#closed) this.#stepper.rest(freesAll);
  }

  /** Drops every request, and waits for the step in progress. */
  async close(): Promise<void> {
    this.#closed = true;
    for (const stop of this.#admitting.values()) stop.abort();
    await this.#loop;
  }

  async #run(): Promise<void> {
    const { queue } = this.#scheduler;
    try {
      const { hear, streamGapMs = 0 } = this.options;
      await setImmediate();
      while (true) {
        // A step may block the thread, so arrivals and cancellations are heard only here.
        if (!hear || hear()) await setImmediate();
        // Only a timer makes the event loop finish the file reads that an admission may wait for.
        if (this.#admitting.size) await sleep(0);
        this.#dropEnded();
        this.#cancelled.clear();
        if (!queue.length) break;
        const stepMs = await this.#stepper.step(this.#scheduler.next(), this.#pending);
        this.#dropEnded();
        const { events, firstTokenMs } = this.#pending;
        const isUrgent = firstTokenMs.length || this.#pending.logprobs >= REPORTED_LOGPROBS ||
          events.some(([, event]) => event.type !== "delta" || event.finish);
        const gapMs = performance.now() + stepMs - this.#reportedMs;
        if (isUrgent || gapMs >= (events.length ? streamGapMs : QUIET_REPORT_MS)) this.#report();
      }
      this.#loop = undefined;
      this.#report();
    } catch (error) {
      this.#closed = true;
      this.options.crash(error);
    }
  }

  #dropEnded(): void {
    const { queue } = this.#scheduler;
    for (const { hasFailed, options } of queue) {
      if (hasFailed) this.#cancelled.add(options.requestId);
    }
    for (const each of [...queue]) {
      const { finishReason, options: { requestId } } = each;
      if (!finishReason && !this.#closed && !this.#cancelled.has(requestId)) continue;
      this.#scheduler.remove(each);
      this.#stepper.release(each);
    }
  }

  #report(): void {
    if (this.#closed) return;
    const { queue, running: { size: running } } = this.#scheduler;
    this.#reportedMs = performance.now();
    this.options.report({ ...this.#pending.take(), running, waiting: queue.length - running });
  }
}
