/** Ends a model's thinking when its budget runs out, by choosing the closing tag for it. */
import { Buffer } from "node:buffer";
import { THINK } from "../chat/call_formats.ts";
import type { Tokenizer } from "../model/tokenizer.ts";

/** The start of a UTF-8 character that lacks its end, as a character for each byte. */
const HALF_CHARACTER = /([\xc0-\xff]|[\xe0-\xff][\x80-\xbf]|[\xf0-\xff][\x80-\xbf]{2})$/;

export class ThinkingBudget {
  #state: "start" | "thinking" | "over";
  /** At the start, all of the output. Later, enough to find the closing tag in. */
  #bytes = "";
  #closingAt = 0;
  readonly #closing: number[];

  /** `leftTokens` includes the closing tag. */
  constructor(private readonly tokenizer: Tokenizer, isOpen: boolean, private leftTokens: number) {
    this.#state = isOpen ? "thinking" : "start";
    this.#closing = tokenizer.encode(THINK.close, { parseSpecial: true });
  }

  /** Once the budget is spent, leaves only the next token of the closing tag to be drawn. */
  steer(logits: Float32Array): void {
    if (this.#state !== "thinking" || this.leftTokens > this.#closing.length) return;
    if (!this.#closingAt && HALF_CHARACTER.test(this.#bytes)) return;
    const token = this.#closing[this.#closingAt++];
    if (token !== undefined) logits.fill(-Infinity)[token] = 0;
  }

  record(token: number): void {
    if (this.#state === "over") return;
    this.leftTokens--;
    this.#bytes += Buffer.from(this.tokenizer.tokenBytes(token)).toString("latin1");
    if (this.#state === "start") {
      const start = this.#bytes.trimStart();
      if (start.startsWith(THINK.open)) this.#state = "thinking";
      else if (!THINK.open.startsWith(start)) this.#state = "over";
    }
    if (this.#state !== "thinking") return;
    if (this.#bytes.includes(THINK.close)) this.#state = "over";
    this.#bytes = this.#bytes.slice(-THINK.close.length);
  }
}
