import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { type Feed, type LoadedModel, logitRows } from "../runtimes/engine.ts";
import { Admission } from "./admission.ts";
import type { Completion } from "./completion.ts";
import { PendingReport } from "./pending_report.ts";
import type { GenerationRequest, Report } from "./protocol.ts";
import { allotTokens, Scheduler } from "./scheduler.ts";
import { SequencePool } from "./sequences.ts";
import { Backoff } from "./speculation.ts";

/** Reports that hold only figures are spaced out, since each one wakes another process. */
const QUIET_REPORT_MS = 100;

export interface GeneratorOptions {
  /** How many completions run at once. Sequences beyond these keep the caches of others. */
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

interface Work {
  completion: Completion;
  feed: Feed;
  /** The guessed tokens at the end of the feed. */
  draft: number[];
}

/** Continuous batching over one engine: requests go in, and reports of their tokens come out. */
export class Generator {
  readonly #admission: Admission;
  readonly #scheduler: Scheduler;
  readonly #pool: SequencePool;
  /** Requests whose constraints are still compiling. */
  readonly #admitting = new Set<number>();
  readonly #cancelled = new Set<number>();
  /** By the clock, for an engine on which drafts cost more than they usually do. */
  readonly #drafts = new Backoff(16, 256);
  #pending = new PendingReport();
  #reportedMs = 0;
  #loop?: Promise<void>;
  #closed = false;
  /** The recent time of a step that gives one sequence one token. */
  #plainStepMs?: number;

  constructor(private readonly model: LoadedModel, private readonly options: GeneratorOptions) {
    this.#admission = new Admission(model);
    this.#scheduler = new Scheduler(options.slots);
    this.#pool = new SequencePool(model.engine);
  }

  async submit(id: number, request: GenerationRequest): Promise<void> {
    this.#admitting.add(id);
    try {
      const { completions, accepted } = await this.#admission.admit(id, request);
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
    if (!this.#admitting.delete(id) && this.#loop) this.#cancelled.add(id);
  }

  /** Drops every request, and waits for the step in progress. */
  async close(): Promise<void> {
    this.#closed = true;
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
        for (const each of [...queue]) {
          if (this.#closed || this.#cancelled.has(each.options.requestId)) this.#remove(each);
        }
        this.#cancelled.clear();
        if (!queue.length) break;
        const stepMs = await this.#step();
        const { events, firstTokenMs } = this.#pending;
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

  async #step(): Promise<number> {
    const { engine } = this.model;
    const pool = this.#pool;
    const { preempted, admitted, active } = this.#scheduler.next();
    for (const each of preempted) pool.park(each);
    for (const each of admitted) pool.acquire(each);
    for (const each of active) pool.borrowPrefix(each);
    this.#pending.count("preemptions", preempted.length);
    const speculate = this.options.speculate !== false && this.#drafts.allowsDraft() &&
      active.length === 1;
    const shares = allotTokens(active, (each) => pool.of(each).tokens.length, engine.stepTokens);
    const work = [...shares].map(([each, count]) => this.#prepare(each, count, speculate))
      .sort((a, b) => a.feed.sequence - b.feed.sequence);

    const startMs = performance.now();
    const rows = await engine.step(work.map(({ feed }) => feed));
    const ms = performance.now() - startMs;
    const plain = work.length === 1 && work[0].feed.tokens.length === 1;
    if (plain) {
      // Quick to fall and slow to rise, so that one stall does not make drafts look cheap.
      const before = this.#plainStepMs ?? ms;
      this.#plainStepMs = before + (ms - before) * (ms < before ? 0.5 : 0.1);
    }
    this.#pending.steps.push({ ms, plain });
    work.forEach((each, index) => this.#consume(each, rows[index], ms));
    return ms;
  }

  #prepare(completion: Completion, count: number, speculate: boolean): Work {
    const { tokens, options: { maxTokens }, generated, speculator } = completion;
    const { id, tokens: { length: held } } = this.#pool.of(completion);
    if (completion.startedMs === undefined) {
      Object.assign(completion, { startedMs: performance.now(), cachedTokens: held });
      this.#pending.count("prompt_tokens", tokens.length);
      this.#pending.count("cached_tokens", held);
    }
    const room = Math.min(maxTokens - generated, this.model.engine.stepTokens) - 1;
    const draft = speculate && held + 1 === tokens.length && speculator?.draft(tokens, room) || [];
    const fed = [...tokens.slice(held, held + count), ...draft];
    const logits = draft.length ? "all" : held + count === tokens.length ? "last" : "none";
    return { completion, feed: { sequence: id, tokens: fed, logits }, draft };
  }

  /** Samples from each row for as long as the draft proves right, so a draft changes no output. */
  #consume({ completion, feed, draft }: Work, rows: Float32Array, stepMs: number): void {
    const { vocabSize } = this.model.engine;
    const { options: { requestId }, generated: before } = completion;
    let accepted = 0;
    try {
      for (let row = 0; row < logitRows(feed); row++) {
        const token = completion.advance(rows.subarray(row * vocabSize, (row + 1) * vocabSize));
        if (completion.finishReason || token !== draft[row]) break;
        accepted++;
      }
    } catch (error) {
      this.#pending.fail(requestId, error);
      this.#cancelled.add(requestId);
    }
    this.#pool.extend(completion, feed.tokens, draft.length - accepted);
    if (draft.length) {
      completion.speculator!.settle(draft.length, accepted);
      if (this.#plainStepMs) this.#drafts.add(accepted + 1 - stepMs / this.#plainStepMs);
      this.#pending.count("drafted_tokens", draft.length);
      this.#pending.count("accepted_draft_tokens", accepted);
    }
    if (completion.generated === before) return;
    this.#time(completion, completion.generated - before);
    const delta = completion.takeDelta();
    if (delta) this.#pending.events.push([requestId, delta]);
    if (completion.finishReason) this.#remove(completion);
  }

  #time(completion: Completion, tokens: number): void {
    const nowMs = performance.now();
    const { firstTokenMs, interTokenMs } = this.#pending;
    if (completion.generated === tokens) {
      completion.firstTokenMs = nowMs;
      firstTokenMs.push(nowMs - completion.options.arrivedMs);
    } else interTokenMs.push(...Array(tokens).fill((nowMs - completion.lastTokenMs) / tokens));
    completion.lastTokenMs = nowMs;
    this.#pending.count("generated_tokens", tokens);
  }

  #remove(completion: Completion): void {
    this.#scheduler.remove(completion);
    this.#pool.release(completion);
    completion.options.constraint?.dispose();
  }

  #report(): void {
    if (this.#closed) return;
    const { queue, running: { size: running } } = this.#scheduler;
    const report = { ...this.#pending, running, waiting: queue.length - running };
    this.#pending = new PendingReport();
    this.#reportedMs = performance.now();
    this.options.report(report);
  }
}
