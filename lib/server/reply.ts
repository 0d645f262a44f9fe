import { partialMatch } from "../generate/text.ts";
import { type CallFormat, THINK } from "../chat/call_formats.ts";
import type { Tool } from "../chat/conversation.ts";
import { type Call, readCalls } from "./calls.ts";

interface ReplyParts {
  reasoning: string;
  content: string;
  calls: Call[];
}

/** What a reply may call, and how. */
export interface Callable {
  format: CallFormat;
  tools: Tool[];
}

/** Tells a reply's thinking, answer and tool calls apart, the same however its text is cut up. */
export class ReplyReader {
  #state: "start" | "thinking" | "gap" | "first words" | "answer" | "calls";
  #held = "";

  constructor(thinking: boolean, private readonly callable?: Callable) {
    this.#state = thinking ? "thinking" : "start";
  }

  /** Calls are given whole, at the end. */
  read(text: string, isLast: boolean): ReplyParts {
    const parts: ReplyParts = { reasoning: "", content: "", calls: [] };
    this.#held += text;
    if (this.#state === "start") {
      const start = this.#held.trimStart();
      if (start.startsWith(THINK.open)) {
        [this.#state, this.#held] = ["thinking", start.slice(THINK.open.length)];
      } else if (isLast || !THINK.open.startsWith(start)) this.#state = "first words";
    }
    if (this.#state === "thinking") {
      parts.reasoning = this.#takeUntil(THINK.close, isLast);
      if (this.#held.startsWith(THINK.close)) {
        [this.#state, this.#held] = ["gap", this.#held.slice(THINK.close.length)];
      }
    }
    if (this.#state === "gap" && (this.#held = this.#held.trimStart())) this.#state = "first words";
    const marker = this.callable?.format.marker;
    if (this.#state === "first words") {
      const mayBeCall = this.callable && !marker && this.#held.trimStart().startsWith("{");
      this.#state = mayBeCall ? "calls" : "answer";
    }
    if (this.#state === "answer") {
      parts.content = this.#takeUntil(marker, isLast);
      if (marker && this.#held.startsWith(marker)) this.#state = "calls";
    }
    if (this.#state === "calls" && isLast) {
      parts.calls = readCalls(this.#held, this.callable!.format, this.callable!.tools);
      // A first call that was cut off is no call, so it stays text.
      if (!parts.calls.length) parts.content += this.#held;
    }
    return parts;
  }

  /** Takes the held text that is sure to come before `marker`. */
  #takeUntil(marker: string | undefined, isLast: boolean): string {
    const all = this.#held;
    const at = marker ? all.indexOf(marker) : -1;
    const end = at >= 0 ? at : all.length - (marker && !isLast ? partialMatch(all, marker) : 0);
    this.#held = all.slice(end);
    return all.slice(0, end);
  }
}

/** Drops what follows the last full sentence, unless there is none. */
export function trimUnfinished(text: string): string {
  const ends = [...text.matchAll(/[.!?…]["'”’)\]]*(?=\s|$)|[。！？][」』”]*/g)];
  const last = ends.at(-1);
  return last ? text.slice(0, last.index + last[0].length) : text;
}
