/** How many characters at the end of `text` could be the start of `marker`. */
export function partialMatch(text: string, marker: string): number {
  for (let length = Math.min(text.length, marker.length - 1); length > 0; length--) {
    if (text[text.length - length] === marker[0] && marker.startsWith(text.slice(-length))) {
      return length;
    }
  }
  return 0;
}

/** Turns token bytes into text, holding back what may yet become a character or a stop string. */
export class TextStream {
  stopped = false;
  readonly #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  #held = "";
  #betweenCharacters = true;

  constructor(private readonly stops: readonly string[]) {}

  /** The text that is now safe to send. With `mayStop` off, stop strings pass as text. */
  push(bytes: Uint8Array, mayStop = true): string {
    const text = this.#held + this.#decode(bytes);
    let [stopAt, kept] = [Infinity, 0];
    for (const stop of this.stops) {
      const at = mayStop ? text.indexOf(stop) : -1;
      if (at >= 0) stopAt = Math.min(stopAt, at);
      kept = Math.max(kept, partialMatch(text, stop));
    }
    this.stopped = stopAt < Infinity;
    this.#held = this.stopped ? "" : text.slice(text.length - kept);
    return text.slice(0, this.stopped ? stopAt : text.length - kept);
  }

  /** What was held for a stop string that never came. The bytes of half a character are dropped. */
  flush(): string {
    return this.#held;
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
