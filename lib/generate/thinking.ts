/** Ends a model's thinking when its budget runs out, by choosing the closing marker for it. */
import { type ReplyForm, ReplySplitter } from "../chat/reply_parts.ts";
import { THINK } from "../chat/thinking_formats.ts";
import type { Tokenizer } from "../model/tokenizer.ts";

/** The start of a UTF-8 character that lacks its end, as a character for each byte. */
const HALF_CHARACTER = /([\xc0-\xff]|[\xe0-\xff][\x80-\xbf]|[\xf0-\xff][\x80-\xbf]{2})$/;

export class ThinkingBudget {
  /** How many tokens the thinking has taken, its markers included. */
  tokens = 0;
  readonly #reply: ReplySplitter;
  readonly #decoder = new TextDecoder();
  #lastBytes = "";
  #recorded = 0;
  #closingAt = 0;
  readonly #closing: number[];

  /** `maxTokens` includes the closing marker. */
  constructor(private readonly tokenizer: Tokenizer, form: ReplyForm, private maxTokens: number) {
    this.#reply = new ReplySplitter(form);
    this.#closing = tokenizer.encode((form.thinkingFormat ?? THINK).close, { parseSpecial: true });
  }

  /** Once the budget is spent, leaves only the next token of the closing marker to be drawn. */
  steer(logits: Float32Array): void {
    if (!this.#reply.isThinking || this.maxTokens - this.#recorded > this.#closing.length) return;
    if (!this.#closingAt && HALF_CHARACTER.test(this.#lastBytes)) return;
    const token = this.#closing[this.#closingAt++];
    if (token !== undefined) logits.fill(-Infinity)[token] = 0;
  }

  record(token: number): void {
    if (this.#reply.hasBegunAnswer) return;
    const [bytes, wasThinking] = [this.tokenizer.tokenBytes(token), this.#reply.isThinking];
    this.#recorded++;
    this.#lastBytes = (this.#lastBytes + String.fromCharCode(...bytes)).slice(-3);
    this.#reply.split(this.#decoder.decode(bytes, { stream: true }));
    if (wasThinking || this.#reply.isThinking) this.tokens = this.#recorded;
  }
}
