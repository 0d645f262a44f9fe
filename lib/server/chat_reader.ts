// The one stream of events, from which every API makes its reply.
import type { ReplyEvent, ReplyReader } from "../chat/reply.ts";
import type { Delta } from "../generate/protocol.ts";
import { newId } from "./answer.ts";

export interface Call {
  id: string;
  name: string;
  /** JSON, once the call has ended. */
  arguments: string;
}

export type ChatEvent =
  | Exclude<ReplyEvent, { type: "call" | "call_end" }>
  | { type: "call" | "call_end"; call: Call };

export interface ChatReply {
  thinking: string;
  text: string;
  /** Those that are whole. */
  calls: Call[];
}

/** Reads one of a chat's choices. */
export class ChatReader {
  /** All that it has read. */
  readonly reply: ChatReply = { thinking: "", text: "", calls: [] };
  #call?: Call;

  /** `onCalls` hears of a reply that has ended in calls. */
  constructor(
    private readonly reader: Pick<ReplyReader, "read">,
    private readonly callPrefix = "call_",
    private readonly onCalls?: (reply: ChatReply) => void,
  ) {}

  read({ text, finish }: Delta): ChatEvent[] {
    const events = this.reader.read(text, finish?.reason).map((event) => this.#add(event));
    if (finish?.reason === "stop" && this.reply.calls.length) this.onCalls?.(this.reply);
    return events;
  }

  #add(event: ReplyEvent): ChatEvent {
    if (event.type === "call") {
      this.#call = { id: newId(this.callPrefix), name: event.name, arguments: "" };
      return { type: "call", call: this.#call };
    }
    if (event.type === "call_end") {
      this.reply.calls.push(this.#call!);
      return { type: "call_end", call: this.#call! };
    }
    if (event.type === "arguments") this.#call!.arguments += event.text;
    else this.reply[event.type] += event.text;
    return event;
  }
}

/** What some events add to the thinking, or to the text. */
export function textOf(events: ChatEvent[], type: "thinking" | "text"): string {
  return events.map((event) => event.type === type ? event.text : "").join("");
}
