// Builds an answer of the Responses API from a reply, with the events that tell of it.
import type { FinishReason, TokenLogprob } from "../../generate/protocol.ts";
import { newId, type Totals } from "../answer.ts";
import type { Call, ChatEvent } from "../chat_reader.ts";
import type { ApiError } from "../errors.ts";
import { namedEvent } from "../event_stream.ts";
import { spellLogprobs } from "../logprobs.ts";
import { errorOf } from "./errors.ts";
import { callableTools, fullName } from "./responses_input.ts";
import type { OutputItem, ResponseObject, ResponseRequest } from "./responses_schemas.ts";
import { customInputReader } from "./tools.ts";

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
  #open?: {
    item: OutputItem;
    part?: { type: TextKind; text: string; logprobs?: object[] };
    readInput?: (json: string) => string;
  };
  /** Of the tokens that no event has told of yet. */
  #logprobs: TokenLogprob[] = [];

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
      tools: request.tools?.filter(({ type }) => type !== "hosted") ?? [],
      top_p: request.top_p ?? null,
      truncation: request.truncation ?? "disabled",
    };
    for (const type of ["created", "in_progress"]) this.#emit(type, { response: this.response });
  }

  /** The server-sent events since the last call. */
  takeEvents(): string {
    const events = this.#events;
    this.#events = "";
    return events;
  }

  /** Some clients count only events as signs of life, and start afresh at each one of these. */
  keepAlive(): string | undefined {
    if (this.response.output.length) return undefined;
    this.#emit("in_progress", { response: this.response });
    return this.takeEvents();
  }

  /** `logprobs` are those of the tokens that made the events. */
  write(events: ChatEvent[], logprobs: TokenLogprob[] = []): void {
    this.#logprobs = this.#logprobs.concat(logprobs);
    // Nothing summarizes, so a client that asks for a summary gets the reasoning in its place.
    const { summary, generate_summary } = this.request.reasoning ?? {};
    const reasoning = summary ?? generate_summary ? "summary_text" : "reasoning_text";
    for (const event of events) {
      if (!("text" in event)) {
        event.type === "call" ? this.#openCall(event.call) : this.#closeCall();
      } else if (event.type === "arguments") this.#writeArguments(event.text);
      else this.#writeText(event.type === "text" ? "output_text" : reasoning, event.text);
    }
    if (events.length) this.#logprobs = [];
  }

  finish(reason: FinishReason, totals: Totals): void {
    const status = reason === "length" ? "incomplete" : "completed";
    // Half a call is of no use, and only a stream has told of it already.
    if (!this.request.stream && this.#open && !this.#open.part) {
      this.response.output.pop();
      this.#open = undefined;
    }
    if (!this.response.output.length) this.#writeText("output_text", "");
    this.#closeItem(status);
    Object.assign(this.response, {
      status,
      incomplete_details: reason === "length" ? { reason: "max_output_tokens" } : null,
      usage: {
        input_tokens: totals.promptTokens,
        input_tokens_details: {
          cached_tokens: totals.cachedTokens,
          cache_write_tokens: totals.cacheWriteTokens,
        },
        output_tokens: totals.outputTokens,
        output_tokens_details: { reasoning_tokens: totals.thinkingTokens },
        total_tokens: totals.promptTokens + totals.outputTokens,
      },
      timings: totals.timings,
      confidence: totals.confidence,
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

  #openCall({ id: call_id, name: called }: Call): void {
    const { type, name, namespace } = callableTools(this.request)
      .find((tool) => fullName(tool) === called)!;
    const call = { call_id, name, namespace };
    if (type === "function") {
      this.#openItem({ type: "function_call", ...newItem("fc_"), ...call, arguments: "" });
    } else {
      this.#openItem({ type: "custom_tool_call", ...newItem("ctc_"), ...call, input: "" });
      this.#open!.readInput = customInputReader();
    }
  }

  #writeArguments(json: string): void {
    const { item, readInput } = this.#open!;
    if (item.type === "function_call") {
      item.arguments += json;
      this.#emit("function_call_arguments.delta", { ...this.#place(), delta: json });
    } else if (item.type === "custom_tool_call") {
      const delta = readInput!(json);
      item.input += delta;
      if (delta) this.#emit("custom_tool_call_input.delta", { ...this.#place(), delta });
    }
  }

  #closeCall(): void {
    const { item } = this.#open!;
    if (item.type === "function_call") {
      const { name, arguments: json } = item;
      this.#emit("function_call_arguments.done", { ...this.#place(), name, arguments: json });
    } else if (item.type === "custom_tool_call") {
      this.#emit("custom_tool_call_input.done", { ...this.#place(), input: item.input });
    }
    this.#closeItem();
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
    const [part, logprobs] = [
      this.#open!.part!,
      isAnswer ? spellLogprobs(this.#logprobs.splice(0)) : [],
    ];
    part.text += text;
    for (const each of logprobs) part.logprobs!.push(each);
    this.#emit(`${textEvent}.delta`, { ...this.#place(), delta: text, logprobs });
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
      this.#emit(`${textEvent}.done`, {
        ...this.#place(),
        text: part.text,
        logprobs: part.logprobs,
      });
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
    this.#events += namedEvent({ ...event, sequence_number: this.#sequence++ });
  }
}

function newItem(prefix: string) {
  return { id: newId(prefix), status: "in_progress" as const };
}
