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

  constructor(private readonly stops: readonly string[]) {}

  /** The text that is now safe to send. With `mayStop` off, stop strings pass as text. */
  push(bytes: Uint8Array, mayStop = true): string {
    const text = this.#held + this.#decoder.decode(bytes, { stream: true });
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
}
