import { partialMatch } from "../generate/text.ts";
import { TOOL_CALL } from "../model/chat.ts";

const [THINK, END_THINK] = ["<think>", "</think>"];
/** The grammar fixes this form, and outside its strings JSON has no `<`. */
const CALL = new RegExp(
  String.raw`\n?${TOOL_CALL.open}\n?\{"name": ?"([^"]*)", ?"arguments": ?` +
    String.raw`((?:"(?:[^"\\]|\\.)*"|[^"<])*)\}\n?${TOOL_CALL.close}`,
  "gys",
);

interface ReplyParts {
  reasoning: string;
  content: string;
  calls: { name: string; arguments: string }[];
}

/** Tells a reply's thinking, answer and tool calls apart, the same however its text is cut up. */
export class ReplyReader {
  #state: "start" | "thinking" | "gap" | "answer";
  #held = "";
  /** The text from the first call on. Calls are given whole, at the end. */
  #callText = "";
  #maybeCall = "";

  constructor(thinking: boolean, private readonly hasTools: boolean) {
    this.#state = thinking ? "thinking" : "start";
  }

  read(text: string, isLast: boolean): ReplyParts {
    const parts: ReplyParts = { reasoning: "", content: "", calls: [] };
    this.#held += this.hasTools ? this.#withoutCalls(text, isLast, parts) : text;
    if (this.#state === "start") {
      const start = this.#held.trimStart();
      if (start.startsWith(THINK)) {
        [this.#state, this.#held] = ["thinking", start.slice(THINK.length)];
      } else if (isLast || !THINK.startsWith(start)) this.#state = "answer";
    }
    if (this.#state === "thinking") {
      const end = this.#held.indexOf(END_THINK);
      const kept = isLast ? 0 : partialMatch(this.#held, END_THINK);
      parts.reasoning = this.#held.slice(0, end >= 0 ? end : this.#held.length - kept);
      this.#held = this.#held.slice(end >= 0 ? end + END_THINK.length : parts.reasoning.length);
      if (end >= 0) this.#state = "gap";
    }
    if (this.#state === "gap" && (this.#held = this.#held.trimStart())) this.#state = "answer";
    if (this.#state === "answer") [parts.content, this.#held] = [this.#held, ""];
    return parts;
  }

  #withoutCalls(text: string, isLast: boolean, parts: ReplyParts): string {
    let before = "";
    if (this.#callText) this.#callText += text;
    else {
      const all = this.#maybeCall + text;
      const at = all.indexOf(TOOL_CALL.open);
      before = all.slice(0, at >= 0 ? at : all.length - partialMatch(all, TOOL_CALL.open));
      this.#callText = at >= 0 ? all.slice(at) : "";
      this.#maybeCall = at >= 0 ? "" : all.slice(before.length);
    }
    if (!isLast) return before;
    parts.calls = [...this.#callText.matchAll(CALL)]
      .map(([, name, json]) => ({ name, arguments: json }));
    // A first call that was cut off is no call, so it stays text.
    return before + this.#maybeCall + (parts.calls.length ? "" : this.#callText);
  }
}

/** Drops what follows the last full sentence, unless there is none. */
export function trimUnfinished(text: string): string {
  const ends = [...text.matchAll(/[.!?…]["'”’)\]]*(?=\s|$)|[。！？][」』”]*/g)];
  const last = ends.at(-1);
  return last ? text.slice(0, last.index + last[0].length) : text;
}
