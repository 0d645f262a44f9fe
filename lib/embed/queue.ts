// Embeds the inputs of many requests in shared passes. Requests take turns, so none waits for a
// long one to end.
import { Buffer } from "node:buffer";
import type { Tiktoken } from "js-tiktoken/lite";
import { InputError, messageOf } from "../base/errors.ts";
import { type Failure, Refusal } from "../generate/protocol.ts";
import { MAX_BATCH_SEQUENCES } from "../runtimes/llama_cpp/encoder.ts";
import type { Embedder } from "./embedder.ts";

/** Attention costs the square of a pass's tokens, even between texts that cannot see each other. */
const PASS_TOKENS = 256;
/** Beyond this, a text cannot be meant to fit, and tokenizing it would hold up the others. */
const MAX_CHARACTERS_PER_TOKEN = 32;

export interface EmbeddingRequest {
  inputs: (string | number[])[];
  /** Keeps only so many leading values of each vector. */
  dimensions?: number;
  /**
   * Whether an input that is too long is cut or refused. By default, it is cut where the model's own
   * library cuts it, and refused if it would not even fit the model.
   */
  truncate?: boolean;
}

export interface Embedding {
  type: "embedding";
  /** Which of the request's inputs. */
  index: number;
  tokens: number;
  /** Little-endian 32-bit floats, in base64. */
  vector: string;
}

export type EmbeddingEvents = [request: number, event: Embedding | Failure][];

interface Waiting {
  request: EmbeddingRequest;
  next: number;
  /** Those of the next input, if it did not fit into the last pass. */
  tokens?: number[];
}

export class EmbeddingQueue {
  /** By id, in the order of their turns. */
  readonly #waiting = new Map<number, Waiting>();
  #loop?: Promise<void>;

  constructor(
    private readonly embedder: Embedder,
    private readonly listener: {
      report(events: EmbeddingEvents, waiting: number): void;
      crash(error: unknown): void;
    },
  ) {}

  submit(id: number, request: EmbeddingRequest): void {
    this.#waiting.set(id, { request, next: 0 });
    this.#loop ??= this.#run().catch(this.listener.crash);
  }

  cancel(id: number): void {
    this.#waiting.delete(id);
  }

  /** Drops every request, and waits for the pass in progress. */
  async close(): Promise<void> {
    this.#waiting.clear();
    await this.#loop;
  }

  async #run(): Promise<void> {
    do {
      const events: EmbeddingEvents = [];
      const pass = await this.#nextPass(events);
      const vectors = pass.length
        ? await this.embedder.encode(pass.map(({ tokens }) => tokens))
        : [];
      pass.forEach(({ id, index, tokens, dimensions }, at) => {
        const vector = this.#finished(vectors[at].subarray(0, dimensions));
        events.push([id, { type: "embedding", index, tokens: tokens.length, vector }]);
      });
      this.listener.report(events, this.#waiting.size);
    } while (this.#waiting.size);
    this.#loop = undefined;
  }

  /** Takes one input of each request in turn, until the pass is full. */
  async #nextPass(failures: EmbeddingEvents) {
    const pass = [];
    let room = Math.min(PASS_TOKENS, this.embedder.contextTokens);
    for (const [id, waiting] of this.#waiting) {
      const { request, next: index } = waiting;
      try {
        waiting.tokens ??= await this.#tokensOf(request, index);
      } catch (error) {
        const { code = "invalid_value", param } = error as Refusal;
        const blame = error instanceof InputError && { code, param };
        failures.push([id, { type: "failed", message: messageOf(error), ...blame }]);
        this.#waiting.delete(id);
        continue;
      }
      const { tokens } = waiting;
      if (pass.length && (tokens.length > room || pass.length === MAX_BATCH_SEQUENCES)) break;
      room -= tokens.length;
      pass.push({ id, index, tokens, dimensions: request.dimensions });
      const hasMore = this.#waiting.delete(id) && index + 1 < request.inputs.length;
      if (hasMore) this.#waiting.set(id, { request, next: index + 1 });
    }
    return pass;
  }

  async #tokensOf({ inputs, dimensions = 0, truncate }: EmbeddingRequest, index: number) {
    const { width, vocabSize, frame: { before, after }, tokenize } = this.embedder;
    const readTokens = Math.min(this.embedder.contextTokens, this.embedder.readTokens ?? Infinity);
    const contextTokens = truncate === false ? readTokens : this.embedder.contextTokens;
    if (dimensions > width) throw new Refusal(`The model has ${width} dimensions`, "dimensions");
    const param = `input[${index}]`;
    const tooLong = (size: string) =>
      new Refusal(
        `${param} has ${size}, and the model reads ${readTokens} tokens: split the text, or ` +
          "set truncate to true",
        param,
        "context_length_exceeded",
      );
    const input = this.#unframed(inputs[index]) ?? await openAiText(inputs[index] as number[]);
    if (input === undefined || (!before.length && !after.length && Array.isArray(inputs[index]))) {
      throw new Refusal(
        `Cannot tell which tokenizer the ids in ${param} are from: send the text`,
        param,
      );
    }
    const maxCharacters = MAX_CHARACTERS_PER_TOKEN * contextTokens;
    if (typeof input === "string" && input.length > maxCharacters && !truncate) {
      throw tooLong(`${input.length} characters`);
    }
    const inner = typeof input === "string" ? await tokenize(input.slice(0, maxCharacters)) : input;
    const frameTokens = before.length + after.length;
    if (inner.length + frameTokens > contextTokens && !truncate) {
      throw tooLong(`${inner.length + frameTokens} tokens`);
    }
    const tokens = [...before, ...inner.slice(0, readTokens - frameTokens), ...after];
    if (!tokens.length) throw new Refusal(`${param} is empty`, param);
    const stray = tokens.find((id) => !(id < vocabSize));
    if (stray === undefined) return tokens;
    throw new Refusal(
      `Token ${stray} in ${param} is outside the vocabulary of ${vocabSize}`,
      param,
    );
  }

  /** Undefined for ids that lack the model's frame, and so are not from its tokenizer. */
  #unframed(input: string | number[]): string | number[] | undefined {
    if (typeof input === "string") return input;
    const { before, after } = this.embedder.frame;
    const end = input.length - after.length;
    const isFramed =
      `${input.slice(0, before.length)};${input.slice(end)}` === `${before};${after}`;
    return isFramed ? input.slice(before.length, end) : undefined;
  }

  #finished(vector: Float32Array): string {
    const length = Math.hypot(...vector);
    if (!Number.isFinite(length)) throw new Error("The model gave NaN or infinity");
    const scale = this.embedder.normalizes && length ? 1 / length : 1;
    return Buffer.from(vector.map((value) => value * scale).buffer).toString("base64");
  }
}

const CHECKED_IDS = 24;
let cl100k: Promise<Tiktoken> | undefined;

/**
 * On OpenAI's route ids are those of its own tokenizer, and LangChain for Python sends them. Undefined
 * for ids that this tokenizer would not have given.
 */
async function openAiText(ids: number[]): Promise<string | undefined> {
  cl100k ??= Promise.all([import("js-tiktoken/lite"), import("js-tiktoken/ranks/cl100k_base")])
    .then(([{ Tiktoken }, ranks]) => new Tiktoken(ranks.default));
  const tokenizer = await cl100k;
  // Its merges take quadratic time in a word's length, so only the start is checked.
  const start = ids.slice(0, CHECKED_IDS);
  const again = tokenizer.encode(tokenizer.decode(start), [], []);
  // A cut may change the last few.
  const sure = start.slice(0, ids.length > CHECKED_IDS ? -4 : undefined);
  return sure.every((id, at) => id === again[at]) ? tokenizer.decode(ids) : undefined;
}
