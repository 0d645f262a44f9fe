import type { Engine, Feed } from "../runtimes/engine.ts";
import type { Job } from "./completion.ts";
import type { CountName } from "./protocol.ts";
import { SequencePool, sharedPrefix } from "./sequences.ts";

/** Prompt tokens a step: with nobody to delay, beside sequences that decode, and for batch work. */
export const CHUNK_TOKENS = { alone: 256, shared: 64, batch: 32 };
/** After this many steps without batch work, the oldest batch job gets a turn of some tokens. */
export const PATIENCE_STEPS = 32;
const TURN_TOKENS = 8;
/** A job waits for another to prefill a prefix that they share, if it is at least this long. */
const WORTH_WAITING_TOKENS = 16;

export interface Work {
  job: Job;
  feed: Feed;
  /** The guessed tokens at the end of the feed. */
  draft: number[];
}

/** Decides who runs in each step. It has no clock and never looks at a logit. */
export class Scheduler {
  /** Every unfinished job, in order of arrival. */
  readonly jobs: Job[] = [];
  readonly running = new Set<Job>();
  readonly #pool: SequencePool;
  #starvedSteps = 0;
  #turn?: { job: Job; untilGenerated: number };

  /** Sequences beyond `slots` keep the caches of preempted and finished jobs. */
  constructor(
    private readonly engine: Engine,
    private readonly slots: number,
    private readonly count: (name: CountName, amount: number) => void,
  ) {
    this.#pool = new SequencePool(engine);
  }

  add(job: Job): void {
    this.jobs.push(job);
  }

  remove(job: Job): void {
    this.jobs.splice(this.jobs.indexOf(job), 1);
    this.running.delete(job);
    this.#pool.release(job);
    if (this.#turn?.job === job) this.#turn = undefined;
  }

  /** The feeds of the next forward pass. Call it only while there are jobs. */
  plan(speculate: boolean): Work[] {
    this.#grantTurn();
    this.#seat();
    const seated = this.jobs.filter((job) => this.running.has(job));
    const urgent = seated.filter((job) => this.#isUrgent(job));
    const active = urgent.length ? urgent : seated;
    const starving = active.every(isInteractive) && !this.jobs.every(isInteractive);
    this.#starvedSteps = starving ? this.#starvedSteps + 1 : 0;

    for (const job of active) if (this.#unfed(job) > 1) this.#pool.borrowPrefix(job);
    const decoding = active.filter((job) => this.#unfed(job) === 1);
    const work = [
      ...decoding.map((job) => this.#work(job, 1, speculate && active.length === 1)),
      ...this.#prefill(active.filter((job) => this.#unfed(job) > 1), decoding.length),
    ];

    return work.sort((a, b) => a.feed.sequence - b.feed.sequence);
  }

  /** Records what the engine took in, and takes back the part of a draft that was wrong. */
  record({ job, feed, draft }: Work, acceptedDrafts: number): void {
    const sequence = this.#pool.of(job);
    sequence.tokens.push(...feed.tokens);
    this.#pool.cut(sequence, sequence.tokens.length - draft.length + acceptedDrafts);
  }

  #isUrgent(job: Job): boolean {
    return isInteractive(job) || this.#turn?.job === job;
  }

  #unfed(job: Job): number {
    return job.tokens.length - this.#pool.of(job).tokens.length;
  }

  #grantTurn(): void {
    const turn = this.#turn;
    if (turn && turn.job.generated >= turn.untilGenerated) this.#turn = undefined;
    if (this.#turn || this.#starvedSteps < PATIENCE_STEPS) return;
    const job = this.jobs.find((job) => !isInteractive(job));
    if (job) this.#turn = { job, untilGenerated: job.generated + TURN_TOKENS };
  }

  #seat(): void {
    if (this.running.size === this.jobs.length) return;
    const rank = (job: Job) => this.#turn?.job === job ? 0 : isInteractive(job) ? 1 : 2;
    const waiting = this.jobs.filter((job) => !this.running.has(job));
    for (const job of waiting.sort((a, b) => rank(a) - rank(b))) {
      if (this.running.size >= this.slots) {
        const victim = this.jobs.findLast((each) => this.running.has(each) && rank(each) === 2);
        if (!victim || rank(job) === 2) return;
        this.running.delete(victim);
        this.#pool.park(victim);
        this.count("preemptions", 1);
      }
      this.running.add(job);
      this.#pool.acquire(job);
    }
  }

  /** Shares one chunk between the shortest prompt and the oldest: thin slices would be slow. */
  #prefill(jobs: Job[], decoding: number): Work[] {
    const ready = jobs.filter((job, index) =>
      !job.reusesPrefix ||
      !jobs.slice(0, index).some((earlier) =>
        sharedPrefix(earlier.tokens, job.tokens) >=
          this.#pool.of(job).tokens.length + WORTH_WAITING_TOKENS
      )
    );
    const shortest = ready.toSorted((a, b) => this.#unfed(a) - this.#unfed(b));
    const leaders = [...new Set([...shortest.slice(0, 1), ...ready.slice(0, 1), ...shortest])]
      .slice(0, 2);
    const chunk = !jobs.some(isInteractive)
      ? CHUNK_TOKENS.batch
      : decoding || leaders.length > 1
      ? CHUNK_TOKENS.shared
      : CHUNK_TOKENS.alone;
    let room = Math.min(chunk, this.engine.stepTokens - decoding);
    return leaders.flatMap((job, index) => {
      const tokens = Math.min(this.#unfed(job), Math.ceil(room / (leaders.length - index)));
      room -= tokens;
      return tokens ? [this.#work(job, tokens, false)] : [];
    });
  }

  #work(job: Job, count: number, speculate: boolean): Work {
    const { id, tokens: { length: held } } = this.#pool.of(job);
    if (job.startedMs === undefined) {
      job.cachedTokens = held;
      this.count("prompt_tokens", job.tokens.length);
      this.count("cached_tokens", held);
    }
    const room = Math.min(job.options.maxTokens - job.generated, this.engine.stepTokens) - 1;
    const draft = speculate ? job.speculator?.draft(job.tokens, room) ?? [] : [];
    const tokens = [...job.tokens.slice(held, held + count), ...draft];
    const logits = draft.length ? "all" : held + count === job.tokens.length ? "last" : "none";
    return { job, feed: { sequence: id, tokens, logits }, draft };
  }
}

function isInteractive(job: Job): boolean {
  return job.priority === "interactive";
}
