// Spells a request of the Responses API as a chat request, so that both are answered alike.
import { ApiError, invalid } from "../errors.ts";
import { CHAT_REQUEST, type ChatRequest } from "./schemas.ts";
import type { InputItem, ResponseRequest, Texts } from "./responses_schemas.ts";
import { validate } from "../routing.ts";

interface ChatMessage {
  role: string;
  content: string;
  reasoning_content?: string;
  tool_calls?: object[];
  tool_call_id?: string;
}

/** Gives the JSON of an output item that an `item_reference` may name. */
type RecentItems = (id: string) => string | undefined;

export function asChatRequest(request: ResponseRequest, recentItems: RecentItems): ChatRequest {
  const { instructions, tools, tool_choice: choice, text } = request;
  const messages = messagesOf(request.input.map((item) => dereference(item, recentItems)));
  if (instructions) messages.unshift({ role: "system", content: instructions });
  if (!messages.length) throw invalid("input is empty", "input");
  const format = text?.format;
  return validate(CHAT_REQUEST, {
    ...request,
    messages,
    max_completion_tokens: request.max_output_tokens,
    reasoning_effort: request.reasoning?.effort ?? undefined,
    response_format: format?.type === "json_schema"
      ? { type: format.type, json_schema: format }
      : format,
    tools: tools?.map(({ type, ...tool }) => ({
      type,
      function: Object.fromEntries(Object.entries(tool).filter(([, value]) => value !== null)),
    })),
    tool_choice: choice && typeof choice === "object" ? { ...choice, function: choice } : choice,
  });
}

function dereference(item: InputItem, recentItems: RecentItems): InputItem {
  if (item.type !== "item_reference") return item;
  const json = recentItems(item.id);
  if (json) return JSON.parse(json);
  throw new ApiError(
    400,
    "item_not_found",
    "An item_reference names an item that this server no longer holds: send the item itself, " +
      "which clients do when store is false",
    "input",
  );
}

/** The reasoning, text and calls of one turn are separate items, and make one message. */
function messagesOf(items: InputItem[]): ChatMessage[] {
  const messages: ChatMessage[] = [];
  const turn = (canJoin: (last: ChatMessage) => boolean) => {
    const last = messages.at(-1);
    if (last?.role !== "assistant" || !canJoin(last)) {
      messages.push({ role: "assistant", content: "" });
    }
    return messages.at(-1)!;
  };
  for (const item of items) {
    if (item.type === "reasoning") {
      const reasoning = joined(item.content) || joined(item.summary);
      if (reasoning) turn(() => false).reasoning_content = reasoning;
    } else if (item.type === "function_call") {
      const { call_id: id, name, arguments: json } = item;
      const call = { id, type: "function", function: { name, arguments: json } };
      (turn(() => true).tool_calls ??= []).push(call);
    } else if (item.type === "function_call_output") {
      messages.push({ role: "tool", tool_call_id: item.call_id, content: joined(item.output) });
    } else if ("role" in item) {
      const content = joined(item.content);
      if (item.role === "assistant") turn((last) => !last.content).content = content;
      else messages.push({ role: item.role, content });
    }
  }
  return messages;
}

function joined(texts?: Texts | null): string {
  return texts?.map((part) => part.type === "refusal" ? part.refusal : part.text).join("\n") ?? "";
}
