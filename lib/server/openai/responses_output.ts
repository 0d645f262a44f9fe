// Builds an answer of the Responses API from a reply, with the events that tell of it.
import type { ReplyEvent } from "../../chat/reply.ts";
import type { FinishReason } from "../../generate/protocol.ts";
import type { Totals } from "../answer.ts";
import type { ApiError } from "../errors.ts";
import { errorOf } from "./errors.ts";
import { newId } from "./choices.ts";
import type { OutputItem, ResponseObject, ResponseRequest } from "./responses_schemas.ts";

/** For each kind of text: the list of its item that holds it, and how its events begin. */
const TEXT_KINDS = {
  output_text: { list: "content", partEvent: "content_part", textEvent: "output_text" },
  reasoning_text: { list: "content", partEvent: "content_part", textEvent: "reasoning_text" },
  summary_text: {
    list: "summary",
    partEvent: "reasoning_summary_part",
    textEvent: "reasoning_summary_text",
  },
} as const;
type TextKind = keyof typeof TEXT_KINDS;

export class ResponseWriter {
  readonly response: ResponseObject;
  #events = "";
  #sequence = 0;
  /** The item that is being written, which is the last of the output. */
  #open?: { item: OutputItem; part?: { type: TextKind; text: string } };

  constructor(private readonly request: ResponseRequest, model: string) {
    this.response = {
      id: newId("resp_"),
      object: "response",
      created_at: Math.floor(Date.now() / 1000),
      model,
      status: "in_progress",
      output: [],
      error: null,
      incomplete_details: null,
      usage: null,
      instructions: request.instructions ?? null,
      max_output_tokens: request.max_output_tokens ?? null,
      metadata: request.metadata ?? {},
      parallel_tool_calls: request.parallel_tool_calls ?? true,
      previous_response_id: null,
      reasoning: { effort: null, summary: null, ...request.reasoning },
      store: false,
      temperature: request.temperature ?? null,
      text: { format: request.text?.format ?? { type: "text" } },
      tool_choice: request.tool_choice ?? "auto",
      tools: request.tools ?? [],
      top_p: request.top_p ?? null,
      truncation: "disabled",
    };
    for (const type of ["created", "in_progress"]) this.#emit(type, { response: this.response });
  }

  /** The server-sent events since the last call. */
  takeEvents(): string {
    const events = this.#events;
    this.#events = "";
    return events;
  }

  write(event: ReplyEvent): void {
    // Nothing summarizes, so a client that asks for a summary gets the reasoning in its place.
    const reasoning = this.request.reasoning?.summary ? "summary_text" : "reasoning_text";
    const call = this.#open?.item as OutputItem & { type: "function_call" };
    if (event.type === "call") {
      const item = { ...newItem("fc_"), call_id: newId("call_"), name: event.name, arguments: "" };
      this.#openItem({ type: "function_call", ...item });
    } else if (event.type === "arguments") {
      call.arguments += event.text;
      this.#emit("function_call_arguments.delta", { ...this.#place(), delta: event.text });
    } else if (event.type === "call_end") {
      const { name, arguments: json } = call;
      this.#emit("function_call_arguments.done", { ...this.#place(), name, arguments: json });
      this.#closeItem();
    } else this.#writeText(event.type === "text" ? "output_text" : reasoning, event.text);
  }

  finish(reason: FinishReason, totals: Totals): void {
    const status = reason === "length" ? "incomplete" : "completed";
    // Half a call is of no use, and only a stream has told of it already.
    if (!this.request.stream && this.#open?.item.type === "function_call") {
      this.response.output.pop();
      this.#open = undefined;
    }
    if (!this.response.output.length) this.#writeText("output_text", "");
    this.#closeItem(status);
    const reasoned = this.response.output.some(({ type }) => type === "reasoning");
    Object.assign(this.response, {
      status,
      incomplete_details: reason === "length" ? { reason: "max_output_tokens" } : null,
      usage: {
        input_tokens: totals.promptTokens,
        input_tokens_details: { cached_tokens: totals.cachedTokens },
        output_tokens: totals.outputTokens,
        // The tokens of reasoning are not counted apart.
        output_tokens_details: reasoned ? undefined : { reasoning_tokens: 0 },
        total_tokens: totals.promptTokens + totals.outputTokens,
      },
      timings: totals.timings,
    });
    this.#emit(status, { response: this.response });
  }

  fail(cause: ApiError): void {
    const error = errorOf(cause);
    Object.assign(this.response, { status: "failed", error });
    this.#emit("failed", { response: this.response });
    // OpenAI's clients throw only for an event with an `error` at its top.
    this.#send({ ...error, error, type: "error" });
  }

  #writeText(kind: TextKind, text: string): void {
    const { list, partEvent, textEvent } = TEXT_KINDS[kind];
    const isAnswer = kind === "output_text";
    if (this.#open?.part?.type !== kind) {
      const item = this.#openItem<OutputItem>(
        isAnswer
          ? { type: "message", ...newItem("msg_"), role: "assistant", content: [] }
          : { type: "reasoning", ...newItem("rs_"), content: [], summary: [] },
      );
      const part = { type: kind, text: "", ...isAnswer && { annotations: [], logprobs: [] } };
      Object.assign(item, { [list]: [this.#open!.part = part] });
      this.#emit(`${partEvent}.added`, { ...this.#place(), part });
    }
    this.#open!.part!.text += text;
    this.#emit(`${textEvent}.delta`, { ...this.#place(), delta: text, logprobs: [] });
  }

  #openItem<Item extends OutputItem>(item: Item): Item {
    this.#closeItem();
    this.#open = { item };
    this.#emit("output_item.added", { output_index: this.response.output.push(item) - 1, item });
    return item;
  }

  #closeItem(status: OutputItem["status"] = "completed"): void {
    if (!this.#open) return;
    const { item, part } = this.#open;
    if (part) {
      const { partEvent, textEvent } = TEXT_KINDS[part.type];
      this.#emit(`${textEvent}.done`, { ...this.#place(), text: part.text, logprobs: [] });
      this.#emit(`${partEvent}.done`, { ...this.#place(), part });
    }
    item.status = status;
    this.#emit("output_item.done", { output_index: this.response.output.length - 1, item });
    this.#open = undefined;
  }

  #place(): object {
    const { item, part } = this.#open!;
    const place = { item_id: item.id, output_index: this.response.output.length - 1 };
    return part ? { ...place, [`${TEXT_KINDS[part.type].list}_index`]: 0 } : place;
  }

  #emit(name: string, fields: object): void {
    this.#send({ type: `response.${name}`, ...fields });
  }

  #send(event: { type: string; [field: string]: unknown }): void {
    if (!this.request.stream) return;
    const json = JSON.stringify({ ...event, sequence_number: this.#sequence++ });
    this.#events += `event: ${event.type}\ndata: ${json}\n\n`;
  }
}

function newItem(prefix: string) {
  return { id: newId(prefix), status: "in_progress" as const };
}
