// Builds a message from a reply, with the events that tell of it.
import { parseExactJson } from "../../base/exact_json.ts";
import type { Finish } from "../../generate/protocol.ts";
import { newId, type Totals } from "../answer.ts";
import type { ChatEvent } from "../chat_reader.ts";
import { namedEvent } from "../event_stream.ts";
import type { MessageObject, MessagesRequest } from "./schemas.ts";
import { signatureOf } from "./signature.ts";

type Block = MessageObject["content"][number];

export class MessageWriter {
  readonly message: MessageObject;
  #events = "";
  /** The block that is being written, which is the last of the content. */
  #open?: Block;
  #hiddenThinking = "";
  /** The API refuses a block of only spaces when it is sent back, so they wait for a word. */
  #spaces = "";

  constructor(private readonly request: MessagesRequest, model: string, promptTokens: number) {
    this.message = {
      id: newId("msg_"),
      type: "message",
      role: "assistant",
      model,
      content: [],
      stop_reason: null,
      stop_sequence: null,
      stop_details: null,
      container: null,
      usage: usageOf({ promptTokens, cachedTokens: 0, outputTokens: 0, thinkingTokens: 0 }),
    };
    this.#emit("message_start", { message: this.message });
  }

  /** The server-sent events since the last call. */
  takeEvents(): string {
    const events = this.#events;
    this.#events = "";
    return events;
  }

  write(event: ChatEvent): void {
    if ("text" in event) {
      if (event.type !== "arguments") this.#writeText(event.type, event.text);
      else this.#emitDelta({ type: "input_json_delta", partial_json: event.text });
    } else if (event.type === "call") {
      const { id, name } = event.call;
      const block = { type: "tool_use" as const, id, name, input: {}, caller: { type: "direct" } };
      this.#openBlock(block);
    } else {
      const input = parseExactJson(event.call.arguments, { keepSpelling: true });
      Object.assign(this.#open!, { input });
      this.#closeBlock();
    }
  }

  finish(end: Finish, totals: Totals): void {
    const { content } = this.message;
    // Half a call is of no use, and only a stream has told of it already.
    const isCut = this.#open?.type === "tool_use";
    this.#closeBlock();
    if (isCut) content.pop();
    const delta = { ...this.#stopOf(end), stop_details: null, container: null };
    const figures = { usage: usageOf(totals), timings: totals.timings, confidence: end.confidence };
    Object.assign(this.message, delta, figures);
    this.#emit("message_delta", { delta, ...figures });
    this.#emit("message_stop", {});
  }

  #stopOf({ reason, stop, tokens }: Finish): Pick<MessageObject, "stop_reason" | "stop_sequence"> {
    const { max_tokens, stop_sequences = this.request.stop } = this.request;
    const plainly = (stop_reason: MessageObject["stop_reason"]) => ({
      stop_reason,
      stop_sequence: null,
    });
    if (reason === "length") {
      return plainly(tokens < max_tokens ? "model_context_window_exceeded" : "max_tokens");
    }
    if (this.message.content.some(({ type }) => type === "tool_use")) return plainly("tool_use");
    // A model may have stop strings of its own.
    const isAsked = stop !== undefined && [stop_sequences].flat().includes(stop);
    return isAsked ? { stop_reason: "stop_sequence", stop_sequence: stop } : plainly("end_turn");
  }

  #writeText(type: "text" | "thinking", added: string): void {
    const text = this.#spaces + added;
    if (this.#open?.type !== type) {
      if (!text.trim()) return void (this.#spaces = type === "text" ? text : "");
      this.#openBlock(type === "text" ? { type, text: "" } : { type, thinking: "", signature: "" });
    }
    const block = this.#open!;
    if (block.type === "text") {
      block.text += text;
      this.#emitDelta({ type: "text_delta", text });
    } else if (this.request.thinking?.display === "omitted") this.#hiddenThinking += text;
    else if (block.type === "thinking") {
      block.thinking += text;
      this.#emitDelta({ type: "thinking_delta", thinking: text });
    }
  }

  #openBlock(block: Block): void {
    this.#closeBlock();
    [this.#open, this.#spaces] = [block, ""];
    const index = this.message.content.push(block) - 1;
    this.#emit("content_block_start", { index, content_block: block });
  }

  #closeBlock(): void {
    if (!this.#open) return;
    if (this.#open.type === "thinking") {
      const signature = this.#open.signature = signatureOf(this.#hiddenThinking);
      this.#emitDelta({ type: "signature_delta", signature });
    }
    this.#emit("content_block_stop", { index: this.message.content.length - 1 });
    this.#open = undefined;
  }

  #emitDelta(delta: object): void {
    this.#emit("content_block_delta", { index: this.message.content.length - 1, delta });
  }

  #emit(type: string, fields: object): void {
    if (this.request.stream) this.#events += namedEvent({ type, ...fields });
  }
}

/** The three counts of input add up to the prompt. Nothing is charged for, so none is a write. */
function usageOf(
  counts: Pick<Totals, "promptTokens" | "cachedTokens" | "outputTokens" | "thinkingTokens">,
): MessageObject["usage"] {
  return {
    input_tokens: counts.promptTokens - counts.cachedTokens,
    cache_read_input_tokens: counts.cachedTokens,
    cache_creation_input_tokens: 0,
    output_tokens: counts.outputTokens,
    output_tokens_details: { thinking_tokens: counts.thinkingTokens },
  };
}
