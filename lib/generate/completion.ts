import { isSilent } from "../chat/chat.ts";
import type { ReplySplitter } from "../chat/reply_parts.ts";
import type { Tokenizer } from "../model/tokenizer.ts";
import type { LoadedModel } from "../runtimes/engine.ts";
import type { Constraint } from "./grammar/constraint.ts";
import type { PendingReport } from "./pending_report.ts";
import type { Delta, FinishReason, GenerationRequest, Priority, TokenLogprob } from "./protocol.ts";
import { Sampler } from "./sampler.ts";
import { logPartition, topTokens } from "./selection.ts";
import { TaskAnswer } from "./task.ts";
import { TextStream } from "./text.ts";
import type { ThinkingBudget } from "./thinking.ts";

/** An answer that is not streamed still passes on this many at a time, since all would stall. */
const HELD_LOGPROBS = 256;
const NO_BYTES = new Uint8Array();
const visibleBytes = new WeakMap<Tokenizer, Map<number, Uint8Array>>();
let rawLogits = new Float32Array();

interface CompletionOptions {
  requestId: number;
  index: number;
  request: GenerationRequest;
  prompt: number[];
  /** What the context has room for, at most. */
  maxTokens: number;
  stop: string[];
  /** Tells where in a chat's reply `stop` counts. */
  reply?: ReplySplitter;
  arrivedMs: number;
  constraint?: Constraint;
  thinking?: ThinkingBudget;
}

/** One of a request's answers. All of its state is here, so it can leave its slot and come back. */
export class Completion {
  /** The prompt, then the output. */
  readonly tokens: number[];
  readonly priority: Priority;
  /** It uses nothing that other requests left behind, and leaves nothing. */
  readonly isPrivate: boolean;
  readonly cacheScope?: string;
  readonly reusesPrefix: boolean;
  readonly mayGoOn: boolean;
  readonly mayDraft: boolean;
  readonly scoresPrompt: boolean;
  /** The position of the token whose row of logits `advance` needs next. */
  nextRow: number;
  generated = 0;
  finishReason?: FinishReason;
  hasFailed = false;
  #cachedTokens = 0;
  #startedMs?: number;
  #firstTokenMs?: number;
  #lastTokenMs = 0;
  readonly #tokenizer: Tokenizer;
  readonly #sampler: Sampler;
  readonly #stream: TextStream;
  readonly #answer?: TaskAnswer;
  #text = "";
  #logprobs: TokenLogprob[] = [];

  constructor(readonly options: CompletionOptions, { engine, tokenizer, task }: LoadedModel) {
    const { request, prompt, index } = options;
    const { seed } = request.sampling;
    this.tokens = [...prompt];
    this.priority = request.priority ?? "interactive";
    this.#tokenizer = tokenizer;
    this.isPrivate = request.cachePrompt === false;
    this.cacheScope = request.cacheScope;
    this.mayGoOn = request.constraint?.kind === "tools";
    this.scoresPrompt = !!request.echo && request.logprobs !== undefined;
    this.nextRow = this.scoresPrompt ? 0 : prompt.length - 1;
    // Where the shape of a step shifts the logits, a draft or a prefix can change a seeded draw.
    this.mayDraft = seed === undefined || !!engine.batchInvariant;
    this.reusesPrefix = !this.scoresPrompt &&
      (request.cachePrompt ?? (this.mayDraft || request.sampling.temperature === 0));
    const own = seed === undefined ? seed : seed + index % (request.n ?? 1) * 2 ** 40;
    this.#sampler = new Sampler({ ...request.sampling, seed: own }, prompt, tokenizer.stopIds);
    this.#stream = new TextStream(options.stop, options.reply);
    this.#answer = task && !request.echo ? new TaskAnswer(task, tokenizer, options) : undefined;
    if (request.echo) {
      const echo = new TextStream([]);
      this.#text = prompt.map((token) => echo.push(this.#visibleBytes(token))).join("");
    }
    if (this.scoresPrompt) {
      this.#logprobs.push({ bytes: [...tokenizer.tokenBytes(prompt[0])], logprob: null, top: [] });
    }
  }

  /** The tokens that it needs of a cut head, besides the task's own. */
  get headTokens(): readonly number[] | undefined {
    return this.#answer?.headTokens;
  }

  /** As `Feed.bestLogits`. */
  get bestLogits(): number | undefined {
    const { request, constraint } = this.options;
    const readsAll = request.logprobs !== undefined || constraint || this.#answer;
    return readsAll ? undefined : this.#sampler.decidingLogits;
  }

  /** Call it before each step that it is in. Only the first counts. */
  start(cachedTokens: number, report: PendingReport): void {
    if (this.#startedMs !== undefined) return;
    [this.#startedMs, this.#cachedTokens] = [performance.now(), cachedTokens];
    report.count("prompt_tokens", this.tokens.length);
    report.count("cached_tokens", cachedTokens);
  }

  /** Takes the logits of `nextRow`, which it overwrites: scores the prompt, or samples a token. */
  advance(row: Float32Array): void {
    const { request, constraint, maxTokens } = this.options;
    const logits = row.subarray(0, this.#tokenizer.vocabSize);
    if (++this.nextRow < this.tokens.length) {
      this.#logprobs.push(this.#score(logits, this.tokens[this.nextRow]));
      return;
    }
    if (!maxTokens) {
      this.finishReason = "length";
      return;
    }
    if (request.logprobs !== undefined || this.#answer) {
      if (rawLogits.length !== logits.length) rawLogits = new Float32Array(logits.length);
      rawLogits.set(logits);
    }
    this.#sampler.adjust(logits, this.tokens);
    this.options.thinking?.steer(logits);
    this.#answer?.steer(logits);
    const draw = (fits?: (token: number) => boolean) =>
      this.#sampler.draw(logits, this.generated, fits);
    const token = constraint ? constraint.choose(logits, draw) : draw();
    if (token === undefined) throw new Error("The model gave no usable logits");
    this.#sampler.record(token);
    this.#answer?.record(rawLogits, token);
    this.options.thinking?.record(token);
    this.tokens.push(token);
    this.generated++;

    const ends = this.#tokenizer.stopIds.includes(token);
    if (!ends) {
      if (request.logprobs !== undefined) this.#logprobs.push(this.#score(rawLogits, token));
      const mayStop = this.generated >= (request.sampling.minTokens ?? 0);
      this.#text += this.#stream.push(this.#visibleBytes(token), mayStop);
    }
    if (ends || this.#stream.stopped || constraint?.closed) this.finishReason = "stop";
    else if (this.generated >= maxTokens) this.finishReason = "length";
    if (this.finishReason && this.#answer?.ranAway) this.finishReason = "length";
  }

  /**
   * What it would sample after `tokens`, which go on from its own, if the model gave this row.
   * The noise is the same as for the real draw, so a model like the real one mostly agrees.
   */
  foresee(
    row: Float32Array,
    tokens: readonly number[],
  ): { token: number; confidence: number } | undefined {
    const { constraint, prompt } = this.options;
    const logits = row.subarray(0, this.#tokenizer.vocabSize);
    const position = tokens.length - prompt.length;
    this.#sampler.adjust(logits, tokens);
    const draw = () => this.#sampler.draw(logits, position);
    const token = constraint ? constraint.peek(logits, draw) : draw();
    if (token === undefined) return undefined;
    return { token, confidence: this.#sampler.confidence(logits, position, token) || 0 };
  }

  /** Whether the output could go on past a guessed token. If so, its constraint moves over it. */
  assume(token: number): boolean {
    const { constraint } = this.options;
    return !this.#tokenizer.stopIds.includes(token) && (!constraint || constraint.assume(token));
  }

  /** Reports what a step added. */
  announce(newTokens: number, report: PendingReport): void {
    const nowMs = performance.now();
    const isFirst = this.#firstTokenMs === undefined;
    this.#firstTokenMs ??= nowMs;
    if (isFirst) report.firstTokenMs.push(nowMs - this.options.arrivedMs);
    const gapMs = (nowMs - this.#lastTokenMs) / newTokens;
    for (let i = 0; i < newTokens && !isFirst; i++) report.interTokenMs.push(gapMs);
    this.#lastTokenMs = nowMs;
    report.count("generated_tokens", newTokens);
    // The first token is always announced, even where it is half a character.
    if (this.finishReason || (this.options.request.stream && (this.#text || isFirst))) {
      report.events.push([this.options.requestId, this.#takeDelta()]);
    }
  }

  /** Call it after each step that it is in. */
  spill(report: PendingReport): void {
    const { requestId, request: { stream, logprobs = 0 } } = this.options;
    if (stream || this.hasFailed || this.#logprobs.length * (1 + logprobs) < HELD_LOGPROBS) return;
    report.events.push([requestId, this.#takeDelta()]);
  }

  #takeDelta(): Delta {
    const { request, index, arrivedMs } = this.options;
    const delta: Delta = { type: "delta", index, text: this.#text };
    if (request.logprobs !== undefined) delta.logprobs = this.#logprobs.splice(0);
    this.#text = "";
    if (this.finishReason) {
      delta.text += this.#stream.flush();
      delta.finish = {
        reason: this.finishReason,
        stop: this.#stream.stoppedBy,
        tokens: this.generated,
        thinkingTokens: this.options.thinking?.tokens,
        cachedTokens: this.#cachedTokens,
        queueMs: this.#startedMs! - arrivedMs,
        firstTokenMs: this.#firstTokenMs! - arrivedMs,
        decodeMs: this.#lastTokenMs - this.#firstTokenMs!,
      };
      if (this.#answer) {
        delta.finish.confidence = this.finishReason === "stop" ? this.#answer.confidence : 0;
      }
    }
    return delta;
  }

  #visibleBytes(token: number): Uint8Array {
    const known = visibleBytes.get(this.#tokenizer) ?? new Map<number, Uint8Array>();
    if (known.has(token)) return known.get(token)!;
    const bytes = isSilent(this.#tokenizer, token) ? NO_BYTES : this.#tokenizer.tokenBytes(token);
    visibleBytes.set(this.#tokenizer, known.set(token, bytes));
    return known.get(token)!;
  }

  #score(logits: Float32Array, token: number): TokenLogprob {
    const partition = logPartition(logits);
    const entry = (id: number) => ({
      bytes: [...this.#tokenizer.tokenBytes(id)],
      logprob: Math.max(-9999, logits[id] - partition),
    });
    return { ...entry(token), top: topTokens(logits, this.options.request.logprobs!).map(entry) };
  }
}
