import { partialMatch, type ReplyPart, type ReplySplitter } from "../chat/reply_parts.ts";

/** Turns token bytes into text, holding back what may yet become a character or a stop string. */
export class TextStream {
  /** The stop string that ended the text. */
  stoppedBy?: string;
  readonly #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  #held = "";
  #betweenCharacters = true;

  /** With `reply`, stop strings count only in its text, and not in its thinking or calls. */
  constructor(private readonly stops: readonly string[], private readonly reply?: ReplySplitter) {}

  get stopped(): boolean {
    return this.stoppedBy !== undefined;
  }

  /** The text that is now safe to send. With `mayStop` off, stop strings pass as text. */
  push(bytes: Uint8Array, mayStop = true): string {
    const text = this.#decode(bytes);
    return this.reply
      ? this.#pass(this.reply.split(text), mayStop)
      : this.#untilStop(text, mayStop);
  }

  /** What was held for a stop string that never came. The bytes of half a character are dropped. */
  flush(): string {
    return this.#pass(this.reply?.split("", "stop") ?? [], true) + this.#release();
  }

  #pass(parts: ReplyPart[], mayStop: boolean): string {
    let safe = "";
    for (const { type, text } of parts) {
      if (this.stopped) break;
      safe += type === "text" ? this.#untilStop(text, mayStop) : this.#release() + text;
    }
    return safe;
  }

  #untilStop(added: string, mayStop: boolean): string {
    const text = this.#held + added;
    let [stopAt, kept] = [Infinity, 0];
    for (const stop of this.stops) {
      const at = mayStop ? text.indexOf(stop) : -1;
      if (at >= 0 && at < stopAt) [stopAt, this.stoppedBy] = [at, stop];
      kept = Math.max(kept, partialMatch(text, stop));
    }
    this.#held = this.stopped ? "" : text.slice(text.length - kept);
    return text.slice(0, this.stopped ? stopAt : text.length - kept);
  }

  #release(): string {
    const held = this.#held;
    this.#held = "";
    return held;
  }

  /** With cold caches a call of the decoder costs a tenth of a token's budget, so ASCII skips it. */
  #decode(bytes: Uint8Array): string {
    let ascii = "";
    for (let i = 0; i < bytes.length && bytes[i] < 0x80; i++) {
      ascii += String.fromCharCode(bytes[i]);
    }
    if (this.#betweenCharacters && ascii.length === bytes.length) return ascii;
    if (bytes.length) this.#betweenCharacters = bytes[bytes.length - 1] < 0x80;
    return this.#decoder.decode(bytes, { stream: true });
  }
}
