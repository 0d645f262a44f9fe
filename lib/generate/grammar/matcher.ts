/** The state of a grammar after some bytes. It never changes, so going back costs nothing. */
import { Buffer } from "node:buffer";
import type { CharSet } from "refa";
import { MAX_CODE_POINT } from "./characters.ts";
import type { Language } from "./language.ts";

/** Every matcher can be finished: `next` gives none for a byte that leads only to a dead end. */
export interface Matcher {
  /** Whether the text may end here. */
  readonly done: boolean;
  next(byte: number): Matcher | undefined;
}

export const END: Matcher = { done: true, next: () => undefined };

/** A matcher that is made when it is first used. */
export class Later implements Matcher {
  #made?: Matcher;

  constructor(private readonly make: () => Matcher) {}

  get done(): boolean {
    return (this.#made ??= this.make()).done;
  }

  next(byte: number): Matcher | undefined {
    return (this.#made ??= this.make()).next(byte);
  }
}

class Either implements Matcher {
  constructor(private readonly first: Matcher, private readonly second: Matcher) {}

  get done(): boolean {
    return this.first.done || this.second.done;
  }

  next(byte: number): Matcher | undefined {
    return either(this.first.next(byte), this.second.next(byte));
  }
}

export function either(first?: Matcher, second?: Matcher): Matcher | undefined {
  return first && second ? new Either(first, second) : first ?? second;
}

/** One matcher's text, and then another's. */
export function chain(first: Matcher, then: Matcher): Matcher {
  if (first === END || then === END) return first === END ? then : first;
  const going: Matcher = {
    done: false,
    next(byte) {
      const next = first.next(byte);
      return next && chain(next, then);
    },
  };
  return first.done ? new Either(going, then) : going;
}

export function literal(text: string, then = END): Matcher {
  const bytes = Buffer.from(text);
  const from = (at: number): Matcher =>
    at === bytes.length
      ? then
      : { done: false, next: (byte) => byte === bytes[at] ? from(at + 1) : undefined };
  return from(0);
}

/** The matcher after some bytes, given as a character for each. */
export function after(matcher: Matcher | undefined, bytes: string): Matcher | undefined {
  for (let at = 0; matcher && at < bytes.length; at++) matcher = matcher.next(bytes.charCodeAt(at));
  return matcher;
}

/** Takes the first byte of a character in UTF-8. `allows` is asked about ranges of characters. */
export function character(
  byte: number,
  allows: (min: number, max: number) => boolean,
  then: (character: number) => Matcher,
): Matcher | undefined {
  if (byte < 0x80) return allows(byte, byte) ? then(byte) : undefined;
  const length = Math.clz32(~byte << 24);
  if (length < 2 || length > 4) return undefined;
  const from = (bits: number, left: number): Matcher | undefined => {
    const min = Math.max(bits << 6 * left, [0x80, 0x800, 0x10000][length - 2]);
    const end = (bits + 1 << 6 * left) - 1;
    const max = Math.min(end, min >> 12 === 0xd ? 0xd7ff : MAX_CODE_POINT);
    if (min > max || !allows(min, max)) return undefined;
    if (!left) return then(bits);
    return {
      done: false,
      next: (byte) => byte >> 6 === 2 ? from(bits << 6 | byte & 63, left - 1) : undefined,
    };
  };
  return from(byte & 0x7f >> length, length - 1);
}

export function oneCharacter(set: CharSet): Matcher {
  const allows = (min: number, max: number) => !set.isDisjointWith({ min, max });
  return { done: false, next: (byte) => character(byte, allows, () => END) };
}

/** A text of a language that is not empty, as it stands. */
export function plainText(
  language: Language,
  then: (text: string) => Matcher = () => END,
  text = "",
): Matcher {
  const going: Matcher = {
    done: false,
    next: (byte) =>
      character(
        byte,
        (min, max) => language.canStart(min, max),
        (c) => plainText(language.derive(c), then, text + String.fromCodePoint(c)),
      ),
  };
  return language.nullable ? new Either(going, new Later(() => then(text))) : going;
}
