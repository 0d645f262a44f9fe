import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { InputError, messageOf } from "../base/errors.ts";
import { type LoadedModel, logitRows } from "../runtimes/engine.ts";
import { Admission } from "./admission.ts";
import type { Job } from "./completion.ts";
import {
  type CountName,
  type Failure,
  type GenerationRequest,
  Refusal,
  type Report,
} from "./protocol.ts";
import { Scheduler, type Work } from "./scheduler.ts";
import { Account } from "./speculation.ts";

/** Reports that hold only figures are spaced out, since each one wakes another process. */
const QUIET_REPORT_MS = 100;

export interface GeneratorOptions {
  /** How many jobs run at once. At most the engine's sequences. */
  slots: number;
  /** Prompt-lookup speculation. Default true. */
  speculate?: boolean;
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
  /** Requests whose constraints are still compiling. */
  readonly #admitting = new Set<number>();
  readonly #cancelled = new Set<number>();
  /** By the clock, for an engine on which drafts cost more than they usually do. */
  readonly #drafts = new Account(16, 256);
  #news = emptyReport();
  #reportedMs = 0;
  #loop?: Promise<void>;
  #closed = false;
  /** The recent time of a step that gives one sequence one token. */
  #plainStepMs?: number;

  constructor(private readonly model: LoadedModel, private readonly options: GeneratorOptions) {
    this.#admission = new Admission(model);
    this.#scheduler = new Scheduler(model.engine, options.slots, this.#count.bind(this));
  }

  async submit(id: number, request: GenerationRequest): Promise<void> {
    this.#admitting.add(id);
    try {
      const { jobs, accepted } = await this.#admission.admit(id, request);
      for (const job of jobs) this.#scheduler.add(job);
      if (!this.#admitting.has(id)) this.#cancelled.add(id);
      this.#news.events.push([id, accepted]);
      this.#loop ??= this.#run();
    } catch (error) {
      this.#news.events.push([id, failureOf(error)]);
    }
    this.#admitting.delete(id);
    this.#report();
  }

  /** Takes effect before the next step. */
  cancel(id: number): void {
    if (!this.#admitting.delete(id) && this.#loop) this.#cancelled.add(id);
  }

  /** Drops every job, and waits for the step in progress. */
  async close(): Promise<void> {
    this.#closed = true;
    await this.#loop;
  }

  async #run(): Promise<void> {
    const { jobs } = this.#scheduler;
    try {
      const { hear, streamGapMs = 0 } = this.options;
      await setImmediate();
      while (true) {
        // A step may block the thread, so arrivals and cancellations are heard only here.
        if (!hear || hear()) await setImmediate();
        // Only a timer makes the event loop finish the file reads that an admission may wait for.
        if (this.#admitting.size) await sleep(0);
        for (const job of jobs.filter((job) => this.#isDropped(job))) this.#remove(job);
        this.#cancelled.clear();
        if (!jobs.length) break;
        const stepMs = await this.#step();
        const { events, firstTokenMs } = this.#news;
        const isUrgent = firstTokenMs.length ||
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

  #isDropped(job: Job): boolean {
    return this.#closed || this.#cancelled.has(job.options.requestId);
  }

  async #step(): Promise<number> {
    const speculate = this.options.speculate !== false && this.#drafts.allowsDraft();
    const work = this.#scheduler.plan(speculate);
    const startMs = performance.now();
    for (const { job } of work) job.startedMs ??= startMs;
    const rows = await this.model.engine.step(work.map(({ feed }) => feed));
    const ms = performance.now() - startMs;
    const plain = work.length === 1 && work[0].feed.tokens.length === 1;
    if (plain) {
      // Quick to fall and slow to rise, so that one stall does not make drafts look cheap.
      const before = this.#plainStepMs ?? ms;
      this.#plainStepMs = before + (ms - before) * (ms < before ? 0.5 : 0.1);
    }
    this.#news.steps.push({ ms, plain });
    work.forEach((each, index) => this.#consume(each, rows[index], ms));
    return ms;
  }

  /** Samples from each row for as long as the draft proves right, so a draft changes no output. */
  #consume(work: Work, rows: Float32Array, stepMs: number): void {
    const { job, feed, draft } = work;
    const { vocabSize } = this.model.engine;
    const before = job.generated;
    let accepted = 0;
    try {
      for (let row = 0; row < logitRows(feed); row++) {
        const token = job.advance(rows.subarray(row * vocabSize, (row + 1) * vocabSize));
        if (job.finishReason || token !== draft[row]) break;
        accepted++;
      }
    } catch (error) {
      this.#news.events.push([job.options.requestId, failureOf(error)]);
      this.#cancelled.add(job.options.requestId);
    }
    this.#scheduler.record(work, accepted);
    if (draft.length) {
      job.speculator!.settle(draft.length, accepted);
      if (this.#plainStepMs) this.#drafts.add(accepted + 1 - stepMs / this.#plainStepMs);
      this.#count("drafted_tokens", draft.length);
      this.#count("accepted_draft_tokens", accepted);
    }
    if (job.generated === before) return;
    this.#time(job, job.generated - before);
    const delta = job.takeDelta();
    if (delta) this.#news.events.push([job.options.requestId, delta]);
    if (job.finishReason) this.#remove(job);
  }

  #time(job: Job, tokens: number): void {
    const nowMs = performance.now();
    if (job.generated === tokens) {
      job.firstTokenMs = nowMs;
      this.#news.firstTokenMs.push(nowMs - job.options.arrivedMs);
    } else {
      this.#news.interTokenMs.push(...Array(tokens).fill((nowMs - job.lastTokenMs) / tokens));
    }
    job.lastTokenMs = nowMs;
    this.#count("generated_tokens", tokens);
  }

  #remove(job: Job): void {
    this.#scheduler.remove(job);
    job.options.constraint?.dispose();
  }

  #count(name: CountName, amount: number): void {
    this.#news.counts[name] = (this.#news.counts[name] ?? 0) + amount;
  }

  #report(): void {
    if (this.#closed) return;
    const { jobs, running } = this.#scheduler;
    const report = { ...this.#news, running: running.size, waiting: jobs.length - running.size };
    this.#news = emptyReport();
    this.#reportedMs = performance.now();
    this.options.report(report);
  }
}

function emptyReport(): Omit<Report, "running" | "waiting"> {
  return { events: [], steps: [], firstTokenMs: [], interTokenMs: [], counts: {} };
}

function failureOf(error: unknown): Failure {
  const failure: Failure = { type: "failed", message: messageOf(error) };
  if (error instanceof Refusal) return { ...failure, code: error.code, param: error.param };
  return error instanceof InputError ? { ...failure, code: "invalid_value" } : failure;
}
