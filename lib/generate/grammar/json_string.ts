/** Matches a string of JSON whose text is of a language. */
import type { Language } from "./language.ts";
import { character, Later, type Matcher } from "./matcher.ts";

const [QUOTE, SLASH, BACKSLASH, U] = [...'"/\\u'].map((letter) => letter.charCodeAt(0));
/** From the letter after a backslash to the character. */
const ESCAPES = new Map(
  [...'"\\\b\f\n\r\t'].map((c) => [JSON.stringify(c).charCodeAt(2), c.charCodeAt(0)]),
);
const SHORT = new Set(ESCAPES.values());
/** Where even this may come, the text is free. Elsewhere only needed escapes are offered. */
const PRIVATE_USE = 0xe000;

/** From after the opening quote. The language must not be empty. */
export class JsonString implements Matcher {
  readonly done = false;

  constructor(
    private readonly language: Language,
    private readonly then: (text: string) => Matcher,
    private readonly quote = QUOTE,
    private readonly text = "",
  ) {}

  next(byte: number): Matcher | undefined {
    const { language } = this;
    if (byte === this.quote) {
      return language.nullable ? new Later(() => this.then(this.text)) : undefined;
    }
    if (byte === BACKSLASH) return this.#escape();
    if (byte < 0x20) return undefined;
    return character(byte, (min, max) => language.canStart(min, max), (c) => this.#with(c));
  }

  #with(c: number): Matcher {
    return new JsonString(
      this.language.derive(c),
      this.then,
      this.quote,
      this.text + String.fromCodePoint(c),
    );
  }

  #escape(): Matcher | undefined {
    const { language } = this;
    const isFree = language.canStart(PRIVATE_USE);
    const next = (byte: number) => {
      if (byte === U) return this.#hex(0, 4, isFree);
      const c = (byte === SLASH && isFree) || byte === this.quote ? byte : ESCAPES.get(byte);
      return c !== undefined && language.canStart(c) ? this.#with(c) : undefined;
    };
    return [...ESCAPES.keys(), SLASH, U, this.quote].some(next) ? { done: false, next } : undefined;
  }

  /** Surrogates are left out: alone they are no character, and a pair can be written as one. */
  #hex(code: number, left: number, isFree: boolean): Matcher | undefined {
    const { language } = this;
    const [min, max] = [code << 4 * left, (code + 1 << 4 * left) - 1];
    if (min >= 0xd800 && max <= 0xdfff) return undefined;
    let fits = isFree && language.canStart(min, max);
    for (let c = min; !fits && c <= max && c < 0x20; c++) {
      fits = !SHORT.has(c) && language.canStart(c);
    }
    if (!fits) return undefined;
    if (!left) return this.#with(code);
    return {
      done: false,
      next: (byte) => {
        const digit = parseInt(String.fromCharCode(byte), 16);
        return digit >= 0 ? this.#hex(code << 4 | digit, left - 1, isFree) : undefined;
      },
    };
  }
}
