import type { Accepted, Delta, GenerationEvent } from "../generate/protocol.ts";
import { ApiError } from "./errors.ts";

/** One request, from the moment that it is let in. Read it once, with `for await`. */
export class Exchange {
  readonly deltas: Delta[] = [];
  /** Undefined until it ends, and null if it ended well. */
  error?: ApiError | null;
  #unfinished: number;
  #wake?: () => void;
  readonly #accepted = Promise.withResolvers<Accepted>();

  constructor(readonly choices: number, private readonly onEnd: (error: ApiError | null) => void) {
    this.#unfinished = choices;
  }

  /** Settles before any of the answer is sent, so that a refusal can still have its status. */
  get accepted(): Promise<Accepted> {
    return this.#accepted.promise;
  }

  receive(event: GenerationEvent): void {
    if (event.type === "accepted") return this.#accepted.resolve(event);
    if (event.type === "failed") {
      const { code, message, param } = event;
      return this.end(new ApiError(code ? 400 : 500, code ?? "generation_failed", message, param));
    }
    this.deltas.push(event);
    if (event.finish && --this.#unfinished === 0) this.end(null);
    this.#wake?.();
  }

  end(error: ApiError | null): void {
    if (this.error !== undefined) return;
    this.error = error;
    if (error) this.#accepted.reject(error);
    this.onEnd(error);
    this.#wake?.();
  }

  /** Gives all the deltas that have come since it last gave any. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Delta[]> {
    for (let read = 0;;) {
      if (read < this.deltas.length) yield this.deltas.slice(read, read = this.deltas.length);
      else if (this.error) throw this.error;
      else if (this.error === null) return;
      else await new Promise<void>((resolve) => this.#wake = resolve);
    }
  }
}
