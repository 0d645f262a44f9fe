// Embeds the inputs of many requests in shared passes. Requests take turns, so none waits for a
// long one to end.
import { Buffer } from "node:buffer";
import { setImmediate } from "node:timers/promises";
import { InputError, messageOf } from "../base/errors.ts";
import type { Failure, Refusal } from "../generate/protocol.ts";
import type { Embedder } from "./embedder.ts";
import { type EmbeddingRequest, type Input, inputReader } from "./inputs.ts";

export type { EmbeddingRequest };

/** A larger pass is no faster for each token, and keeps other requests waiting. */
const PASS_TOKENS = 256;
/** The tokenizer has threads of its own, and reads so many of a request's inputs ahead. */
const INPUTS_AHEAD = 24;

export interface Embedding {
  type: "embedding";
  /** Which of the request's inputs. */
  index: number;
  tokens: number;
  /** Little-endian 32-bit floats, in base64. A reranker's has one: the score. */
  vector: string;
  warning?: string;
}

export type EmbeddingEvents = [request: number, event: Embedding | Failure][];

/** An input on its way through the model. */
interface Reading extends Input {
  index: number;
  tokens: number;
  taken: number;
  best?: Float32Array;
}

interface Waiting {
  request: EmbeddingRequest;
  read(index: number): Promise<Input>;
  /** How many inputs have gone to the tokenizer, and those of them that are not yet in a pass. */
  started: number;
  ahead: Promise<Reading>[];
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
    const waiting = { request, read: inputReader(this.embedder, request), started: 0, ahead: [] };
    this.#waiting.set(id, readingAhead(waiting));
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
      const vectors = await this.embedder.encode(pass.map(({ sequence }) => sequence));
      pass.forEach(({ id, input, sequence, dimensions }, at) => {
        const vector = this.#scaled(vectors[at].subarray(0, dimensions));
        if (!input.best || vector[0] > input.best[0]) input.best = vector;
        input.tokens += sequence.tokens.length;
        if (sequence !== input.sequences.at(-1)) return;
        const { index, tokens, best, warning } = input;
        const encoded = Buffer.from(best.buffer).toString("base64");
        events.push([id, { type: "embedding", index, tokens, vector: encoded, warning }]);
      });
      this.listener.report(events, this.#waiting.size);
      // A pass may block the thread, and other requests have come meanwhile.
      await setImmediate();
    } while (this.#waiting.size);
    this.#loop = undefined;
  }

  /** Takes one sequence of each request in turn, until the pass is full. */
  async #nextPass(failures: EmbeddingEvents) {
    const pass = [];
    let room = Math.min(PASS_TOKENS, this.embedder.contextTokens);
    for (const [id, waiting] of this.#waiting) {
      let input: Reading;
      try {
        input = await waiting.ahead[0];
      } catch (error) {
        const { code = "invalid_value", param } = error as Refusal;
        const blame = error instanceof InputError && { code, param };
        failures.push([id, { type: "failed", message: messageOf(error), ...blame }]);
        this.#waiting.delete(id);
        continue;
      }
      const sequence = input.sequences[input.taken];
      if (pass.length && sequence.tokens.length > room) break;
      room -= sequence.tokens.length;
      pass.push({ id, input, sequence, dimensions: waiting.request.dimensions });
      if (++input.taken === input.sequences.length) waiting.ahead.shift();
      const isWanted = this.#waiting.delete(id);
      if (isWanted && readingAhead(waiting).ahead.length) this.#waiting.set(id, waiting);
    }
    return pass;
  }

  #scaled(vector: Float32Array): Float32Array {
    const length = Math.sqrt(vector.reduce((sum, value) => sum + value * value, 0));
    if (!Number.isFinite(length)) throw new Error("The model gave NaN or infinity");
    const scale = this.embedder.normalizes && length ? 1 / length : 1;
    return vector.map((value) => value * scale);
  }
}

function readingAhead(waiting: Waiting): Waiting {
  const { request, read, ahead } = waiting;
  while (ahead.length < INPUTS_AHEAD && waiting.started < request.inputs.length) {
    const index = waiting.started++;
    ahead.push(read(index).then((input) => ({ ...input, index, tokens: 0, taken: 0 })));
    // Its failure is reported when its turn comes.
    ahead.at(-1)!.catch(() => {});
  }
  return waiting;
}
