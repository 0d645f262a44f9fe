/** Reads a reply into one stream of events, which every API turns into its own answer. */
import { CALL_FORMATS } from "./call_formats.ts";
import { type CallEvent, CallReader, type JsonTypes } from "./call_reader.ts";
import { type ReplyEnd, type ReplyForm, ReplySplitter } from "./reply_parts.ts";

export type ReplyEvent = { type: "thinking" | "text"; text: string } | CallEvent;

export interface Reply {
  thinking: string;
  text: string;
  /** Those that are whole. `arguments` is JSON. */
  calls: { name: string; arguments: string }[];
}

/** The tools that a reply may call. */
export interface Callable {
  names: string[];
  jsonTypes: JsonTypes;
}

/** Gives the same thinking, text and calls however the reply's text arrives. */
export class ReplyReader {
  readonly #splitter: ReplySplitter;
  readonly #calls?: CallReader;

  constructor(form: ReplyForm = {}, callable?: Callable) {
    this.#splitter = new ReplySplitter(form, callable?.names);
    const format = CALL_FORMATS[form.callFormat ?? "hermes"];
    this.#calls = callable && new CallReader(format, callable.jsonTypes);
  }

  /** `end` comes with the last text. */
  read(text: string, end?: ReplyEnd): ReplyEvent[] {
    return this.#splitter.split(text, end).flatMap(({ type, text }): ReplyEvent[] =>
      type === "calls" ? this.#calls!.read(text) : type === "markup" ? [] : [{ type, text }]
    );
  }
}

export function wholeReply(events: Iterable<ReplyEvent>): Reply {
  const reply: Reply = { thinking: "", text: "", calls: [] };
  let call = { name: "", arguments: "" };
  for (const event of events) {
    if (event.type === "call") call = { name: event.name, arguments: "" };
    else if (event.type === "arguments") call.arguments += event.text;
    else if (event.type === "call_end") reply.calls.push(call);
    else reply[event.type] += event.text;
  }
  return reply;
}
