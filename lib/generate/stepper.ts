import { type Feed, type LoadedModel, logitRows } from "../runtimes/engine.ts";
import type { Completion } from "./completion.ts";
import type { PendingReport } from "./pending_report.ts";
import { allotTokens, type Turn } from "./scheduler.ts";
import { SequencePool } from "./sequences.ts";
import { DraftHead } from "./speculation/draft_head.ts";
import { checkSameTokenizer, DraftModel } from "./speculation/draft_model.ts";
import { ForcedText } from "./speculation/forced_text.ts";
import { AnswerHistory, promptLookup } from "./speculation/lookup.ts";
import { Speculator } from "./speculation/speculator.ts";

export interface StepperOptions {
  /** Default true. */
  speculate?: boolean;
  /** A smaller model with the same tokenizer, and a sequence for each slot. */
  draft?: LoadedModel;
  /** The clock by which drafts are tuned, in milliseconds. */
  now?(): number;
}

/** Carries out what the scheduler decides: caches, drafts, one forward pass, and sampling. */
export class Stepper {
  readonly #pool: SequencePool;
  readonly #speculator?: Speculator;
  readonly #draft?: DraftModel;
  readonly #now: () => number;

  constructor(private readonly model: LoadedModel, options: StepperOptions) {
    const { speculate = true, draft, now = () => performance.now() } = options;
    this.#pool = new SequencePool(model.engine);
    this.#now = now;
    if (!speculate) return;
    if (draft) checkSameTokenizer(model.tokenizer, draft.tokenizer);
    this.#draft = draft && new DraftModel(draft.engine, now);
    this.#speculator = new Speculator(
      [promptLookup, new AnswerHistory(), new ForcedText(model.tokenizer)],
      this.#draft ?? (model.engine.guessAhead && new DraftHead(model.engine, this.#pool, now)),
      model.engine.stepTokens,
    );
  }

  /** Takes the active completions further. Gives the time that it took. */
  async step({ preempted, admitted, active }: Turn, report: PendingReport): Promise<number> {
    const { engine } = this.model;
    const pool = this.#pool;
    for (const each of preempted) {
      pool.park(each);
      this.#speculator?.release(each);
    }
    report.count("preemptions", preempted.length);
    for (const each of admitted) pool.acquire(each);
    for (const each of active) pool.borrowPrefix(each);
    const held = (each: Completion) => pool.of(each).tokens.length;
    const shares = allotTokens(active, held, engine.stepTokens);
    const members = [...shares.keys()].sort((a, b) => pool.of(a).id - pool.of(b).id);
    for (const each of members) each.start(held(each), report);

    // A step with a prompt in it is bound by arithmetic, where no draft pays.
    const isDecoding = members.every((each) => held(each) + 1 === each.tokens.length);
    const startMs = this.#now();
    const proposals = isDecoding ? await this.#speculator?.propose(members) : undefined;
    const feeds = members.map((each) => this.#feed(each, shares.get(each)!, proposals?.get(each)));
    const draftMs = this.#now() - startMs;
    const rows = await engine.step(feeds);
    const ms = this.#now() - startMs - draftMs;

    let generated = 0;
    members.forEach((each, i) => generated += this.#consume(each, feeds[i], rows[i], report));
    const sequences = members.length;
    const fed = feeds.reduce((sum, { tokens }) => sum + tokens.length, 0);
    const plainMs = proposals
      ? this.#speculator!.learn(proposals.values(), { sequences, fed, generated, draftMs, ms })
      : ms;
    report.steps.push({ ms, plainMs: isDecoding && sequences === 1 ? plainMs : undefined });
    if (isDecoding) {
      report.count("drafted_tokens", fed - sequences);
      report.count("decode_steps", sequences);
      report.count("decode_tokens", generated);
      report.count("decode_seconds", sequences * (draftMs + ms) / 1000);
      report.count("decode_plain_seconds", generated * plainMs / 1000);
    }
    return draftMs + ms;
  }

  rest(freesAll: boolean): void {
    this.#pool.rest(freesAll);
    this.#draft?.rest(freesAll);
  }

  release(completion: Completion): void {
    this.#pool.release(completion);
    this.#speculator?.release(completion);
  }

  #feed(completion: Completion, count: number, draft?: { tokens: readonly number[] }): Feed {
    const { id, tokens: { length: held } } = this.#pool.of(completion);
    const tokens = draft?.tokens.slice(held) ?? completion.tokens.slice(held, held + count);
    const rows = held + tokens.length - completion.nextRow;
    const logits = rows > 1 ? "all" : rows === 1 ? "last" : "none";
    const { headTokens, bestLogits } = completion;
    return { sequence: id, tokens, logits, headTokens, bestLogits };
  }

  /**
   * Samples from each row as if there were no draft, for as long as the draft proves right. So a
   * draft changes no output. Gives the number of new tokens.
   */
  #consume(completion: Completion, feed: Feed, rows: Float32Array, report: PendingReport): number {
    const { vocabSize } = this.model.engine;
    const { tokens, generated: before } = completion;
    const held = this.#pool.of(completion).tokens.length;
    const silent = feed.tokens.length - logitRows(feed);
    let kept = silent;
    try {
      while (kept < feed.tokens.length && feed.tokens[kept] === tokens[held + kept]) {
        const start = (kept - silent) * vocabSize;
        if (held + kept++ === completion.nextRow) {
          completion.advance(rows.subarray(start, start + vocabSize));
        }
        if (completion.finishReason) break;
      }
    } catch (error) {
      completion.hasFailed = true;
      report.fail(completion.options.requestId, error);
    }
    this.#pool.extend(completion, feed.tokens, feed.tokens.length - kept);
    const generated = completion.generated - before;
    report.count("accepted_draft_tokens", Math.max(0, generated - 1));
    if (generated || completion.finishReason) completion.announce(generated, report);
    completion.spill(report);
    return generated;
  }
}
