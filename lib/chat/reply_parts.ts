/** Tells a reply's thinking, text and calls apart, the same however its text arrives. */
import { CALL_FORMATS, type CallFormatName } from "./call_formats.ts";
import { THINK, type ThinkingFormat } from "./thinking_formats.ts";

/** How a model will write its reply to one prompt. */
export interface ReplyForm {
  /** The template has opened a think block for the model, or knows them and leaves it to the model. */
  thinking?: "open" | "optional";
  /** `<think>`, unless the template has its own. */
  thinkingFormat?: ThinkingFormat;
  /** Hermes's, unless the template has its own. */
  callFormat?: CallFormatName;
}

/** Whether the model ended its reply, or was cut off. */
export type ReplyEnd = "stop" | "length";

export interface ReplyPart {
  /** Markup is what stands around the others. */
  type: "thinking" | "text" | "calls" | "markup";
  text: string;
}

/** How many characters at the end of `text` could be the start of `marker`. */
export function partialMatch(text: string, marker: string): number {
  for (let length = Math.min(text.length, marker.length - 1); length > 0; length--) {
    if (text[text.length - length] === marker[0] && marker.startsWith(text.slice(-length))) {
      return length;
    }
  }
  return 0;
}

/** The parts together are the whole reply. */
export class ReplySplitter {
  #state: "start" | "thinking" | "gap" | "opened" | "text" | "calls";
  #held = "";
  #parts: ReplyPart[] = [];
  readonly #thinking: ThinkingFormat;
  readonly #marker?: string;
  /** Where calls have no marker: how they begin, without spaces. */
  readonly #callStarts: string[] = [];

  constructor(
    { thinking, thinkingFormat = THINK, callFormat }: ReplyForm,
    toolNames: string[] = [],
  ) {
    this.#state = thinking === "open" ? "thinking" : "start";
    this.#thinking = thinkingFormat;
    const { marker, call: [beforeName] } = CALL_FORMATS[callFormat ?? "hermes"];
    if (toolNames.length) this.#marker = marker;
    if (!marker) this.#callStarts = toolNames.map((name) => squeezed(`${beforeName}${name}"`));
  }

  get isThinking(): boolean {
    return this.#state === "thinking";
  }

  /** No thinking can follow. */
  get hasBegunAnswer(): boolean {
    return this.#state !== "start" && this.#state !== "thinking";
  }

  /** Holds back what may yet become a marker. If the reply is cut off there, that is markup. */
  split(text: string, end?: ReplyEnd): ReplyPart[] {
    this.#held += text;
    while (this.#held && this.#step(end));
    if (end) this.#take("markup");
    return this.#parts.splice(0);
  }

  /** Says whether it came to a new state. */
  #step(end?: ReplyEnd): boolean {
    const { close, answerClose } = this.#thinking;
    if (this.#state === "calls") this.#take("calls");
    else if (this.#state === "thinking") {
      if (this.#takeUntil("thinking", [close], end)) return this.#enter("gap", close.length);
    } else if (this.#state === "text") {
      const found = this.#takeUntil("text", [this.#marker, answerClose], end);
      if (found && found === this.#marker) return this.#enter("calls", 0);
      if (found) return this.#enter("text", found.length);
    } else return this.#begin(end);
    return false;
  }

  /** Finds out what begins here, at the start or after a marker. */
  #begin(end?: ReplyEnd): boolean {
    if (this.#state !== "start") this.#take("markup", this.#held.search(/\S|$/));
    const { open, answerOpen } = this.#thinking;
    const words = this.#held.trimStart();
    const spaces = this.#held.length - words.length;
    const openers = [
      [this.#state === "start" ? open : undefined, "thinking"],
      [this.#state === "opened" ? undefined : answerOpen, "opened"],
      [this.#marker, "calls"],
    ] as const;
    for (const [opener, state] of openers) {
      if (!opener || !words.startsWith(opener)) continue;
      return this.#enter(state, spaces + (state === "calls" ? 0 : opener.length));
    }
    const bare = this.#callStarts.length ? squeezed(words) : "";
    if (this.#callStarts.some((start) => bare.startsWith(start))) {
      return this.#enter("calls", spaces);
    }
    const mayBeMarker = openers
      .some(([opener]) => opener?.startsWith(words)) ||
      this.#callStarts.some((start) => start.startsWith(bare));
    return (!mayBeMarker || end === "stop" || (!!end && !words)) && this.#enter("text", 0);
  }

  #enter(state: "thinking" | "gap" | "opened" | "text" | "calls", markupLength: number): true {
    this.#take("markup", markupLength);
    this.#state = state;
    return true;
  }

  /** Takes the held text that is sure to come before any of `markers`, and gives the one found. */
  #takeUntil(type: ReplyPart["type"], markers: (string | undefined)[], end?: ReplyEnd) {
    const held = this.#held;
    const given = markers.filter((marker) => marker !== undefined);
    const [found] = given.filter((marker) => held.includes(marker))
      .sort((a, b) => held.indexOf(a) - held.indexOf(b));
    const kept = end === "stop" ? 0 : Math.max(0, ...given.map((each) => partialMatch(held, each)));
    this.#take(type, found ? held.indexOf(found) : held.length - kept);
    return found;
  }

  #take(type: ReplyPart["type"], length = this.#held.length): void {
    if (length) this.#parts.push({ type, text: this.#held.slice(0, length) });
    this.#held = this.#held.slice(length);
  }
}

function squeezed(text: string): string {
  return text.replace(/\s/g, "");
}
