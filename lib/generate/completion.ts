import { isMarkup } from "../model/call_formats.ts";
import type { Tokenizer } from "../model/tokenizer.ts";
import type { Constraint } from "./grammar/constraint.ts";
import type { Delta, FinishReason, GenerationRequest, Priority, TokenLogprob } from "./protocol.ts";
import { logPartition, Sampler, topTokens } from "./sampler.ts";
import { Speculator } from "./speculation.ts";
import { TextStream } from "./text.ts";
import type { ThinkingBudget } from "./thinking.ts";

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
  arrivedMs: number;
  constraint?: Constraint;
  thinking?: ThinkingBudget;
}

/** One of a request's answers. All of its state is here, so it can leave its slot and come back. */
export class Completion {
  /** The prompt, then the output. */
  readonly tokens: number[];
  readonly priority: Priority;
  readonly reusesPrefix: boolean;
  readonly speculator?: Speculator;
  generated = 0;
  cachedTokens = 0;
  startedMs?: number;
  firstTokenMs = 0;
  lastTokenMs = 0;
  finishReason?: FinishReason;
  readonly #sampler: Sampler;
  readonly #stream: TextStream;
  #text = "";
  #logprobs: TokenLogprob[] = [];

  constructor(readonly options: CompletionOptions, private readonly tokenizer: Tokenizer) {
    const { request, prompt, index } = options;
    const { seed } = request.sampling;
    this.tokens = [...prompt];
    this.priority = request.priority ?? "interactive";
    // In a quantized model the shape of a step shifts the logits enough to change a seeded draw.
    const mustRepeat = seed !== undefined && request.sampling.temperature !== 0;
    this.reusesPrefix = request.cachePrompt ?? !mustRepeat;
    if (!mustRepeat) this.speculator = new Speculator();
    const own = seed === undefined ? seed : seed + index % (request.n ?? 1) * 2 ** 40;
    this.#sampler = new Sampler({ ...request.sampling, seed: own }, prompt, tokenizer.stopIds);
    this.#stream = new TextStream(options.stop);
    if (request.echo) {
      const echo = new TextStream([]);
      this.#text = prompt.map((token) => echo.push(this.#visibleBytes(token))).join("");
    }
  }

  /** Samples the next token from a row of logits, which it overwrites. */
  advance(row: Float32Array): number {
    const { request, constraint, maxTokens } = this.options;
    const logits = row.subarray(0, this.tokenizer.vocabSize);
    if (request.logprobs !== undefined) {
      if (rawLogits.length !== logits.length) rawLogits = new Float32Array(logits.length);
      rawLogits.set(logits);
    }
    this.#sampler.adjust(logits, this.tokens);
    this.options.thinking?.steer(logits);
    const draw = () => this.#sampler.draw(logits);
    const token = constraint ? constraint.choose(logits, draw) : draw();
    if (token === undefined) throw new Error("The model gave no usable logits");
    this.#sampler.record(token);
    this.options.thinking?.record(token);
    this.tokens.push(token);
    this.generated++;

    const ends = this.tokenizer.stopIds.includes(token);
    if (!ends) {
      if (request.logprobs !== undefined) this.#logprobs.push(this.#score(token, request.logprobs));
      const mayStop = this.generated >= (request.sampling.minTokens ?? 0);
      this.#text += this.#stream.push(this.#visibleBytes(token), mayStop);
    }
    if (ends || this.#stream.stopped || constraint?.closed) this.finishReason = "stop";
    else if (this.generated >= maxTokens) this.finishReason = "length";
    return token;
  }

  /** What there is to send since the last call, if anything. */
  takeDelta(): Delta | undefined {
    const { request, index, arrivedMs } = this.options;
    // The first token is always announced, even where it is half a character.
    const hasNews = this.#text || this.generated === 1;
    if (!this.finishReason && !(request.stream && hasNews)) return undefined;
    const delta: Delta = { type: "delta", index, text: this.#text };
    if (request.logprobs !== undefined) delta.logprobs = this.#logprobs.splice(0);
    this.#text = "";
    if (this.finishReason) {
      delta.text += this.#stream.flush();
      delta.finish = {
        reason: this.finishReason,
        tokens: this.generated,
        cachedTokens: this.cachedTokens,
        queueMs: this.startedMs! - arrivedMs,
        firstTokenMs: this.firstTokenMs - arrivedMs,
        decodeMs: this.lastTokenMs - this.firstTokenMs,
      };
    }
    return delta;
  }

  #visibleBytes(token: number): Uint8Array {
    const known = visibleBytes.get(this.tokenizer) ?? new Map<number, Uint8Array>();
    if (known.has(token)) return known.get(token)!;
    const bytes = this.tokenizer.tokenBytes(token);
    const hidden = this.tokenizer.isSpecial(token) &&
      !isMarkup(new TextDecoder().decode(bytes));
    visibleBytes.set(this.tokenizer, known.set(token, hidden ? NO_BYTES : bytes));
    return known.get(token)!;
  }

  #score(token: number, alternatives: number): TokenLogprob {
    const partition = logPartition(rawLogits);
    const entry = (id: number) => ({
      bytes: [...this.tokenizer.tokenBytes(id)],
      logprob: Math.max(-9999, rawLogits[id] - partition),
    });
    return { ...entry(token), top: topTokens(rawLogits, alternatives).map(entry) };
  }
}
