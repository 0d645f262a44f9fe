import type { Embedding } from "../../embed/queue.ts";
import type { Accepted, Delta, Finish } from "../../generate/protocol.ts";
import { ApiError, invalid } from "../errors.ts";
import type { HostEvent } from "./host.ts";
import { LIMITS } from "../limits.ts";

/** One request, from the moment that it is let in. Read it once, with `for await`. */
export class Exchange<Part extends Delta | Embedding = Delta> {
  /** How each choice ended, by its index. */
  readonly finishes: Finish[] = [];
  /** Undefined until it ends, and null if it ended well. */
  error?: ApiError | null;
  #unread: Part[] = [];
  #unfinished: number;
  #wake?: () => void;
  readonly #accepted = Promise.withResolvers<Accepted>();

  /** It fails once more than `maxUnread` parts wait for its reader, or `maxScored` tokens have come. */
  constructor(
    outputs: number,
    private readonly onEnd: (error: ApiError | null) => void,
    private readonly maxUnread = Infinity,
    private maxScored = Infinity,
  ) {
    this.#unfinished = outputs;
    // The reader of embeddings learns of a failure from the parts alone.
    this.#accepted.promise.catch(() => {});
  }

  /** Settles before any of the answer is sent, so that a refusal can still have its status. */
  get accepted(): Promise<Accepted> {
    return this.#accepted.promise;
  }

  receive(event: HostEvent): void {
    if (event.type === "accepted") return this.#accepted.resolve(event);
    if (event.type === "failed") {
      const { code, message, param } = event;
      return this.end(new ApiError(code ? 400 : 500, code ?? "generation_failed", message, param));
    }
    // A reader that is waiting takes all that arrives together, however much it is.
    if (this.#unread.push(event as Part) > this.maxUnread && !this.#wake) {
      this.#unread = [];
      const message = "The stream was dropped, because its client fell too far behind in reading";
      return this.end(new ApiError(408, "stream_unread", message));
    }
    if (event.type === "delta" && (this.maxScored -= event.logprobs?.length ?? 0) < 0) {
      const message = `The answer has over ${LIMITS.logprobs} log probabilities: stream it, or ` +
        "give max_tokens";
      return this.end(invalid(message, "max_tokens"));
    }
    if (event.type === "delta" && event.finish) this.finishes[event.index] = event.finish;
    if ((event.type === "embedding" || event.finish) && --this.#unfinished === 0) this.end(null);
    this.#wake?.();
  }

  end(error: ApiError | null): void {
    if (this.error !== undefined) return;
    this.error = error;
    if (error) this.#accepted.reject(error);
    this.onEnd(error);
    this.#wake?.();
  }

  /** Gives all the parts that have come since it last gave any, and forgets them. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Part[]> {
    while (true) {
      if (this.#unread.length) yield this.#unread.splice(0);
      else if (this.error) throw this.error;
      else if (this.error === null) return;
      else await new Promise<void>((resolve) => this.#wake = resolve);
      this.#wake = undefined;
    }
  }
}
