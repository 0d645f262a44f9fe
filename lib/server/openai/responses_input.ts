// Translates a request of the Responses API into a conversation.
import type { Chat, Message } from "../../chat/conversation.ts";
import { ApiError, invalid } from "../errors.ts";
import { schemaOf } from "./chat.ts";
import type { InputItem, ResponseRequest, Texts } from "./responses_schemas.ts";

/** Gives the JSON of an output item that an `item_reference` may name. */
type RecentItems = (id: string) => string | undefined;

export function chatOfResponse(request: ResponseRequest, recentItems: RecentItems): Chat {
  const { instructions, tools, tool_choice: choice, text } = request;
  const messages = messagesOf(request.input.map((item) => dereference(item, recentItems)));
  if (instructions) messages.unshift({ role: "system", content: instructions });
  if (!messages.length) throw invalid("input is empty", "input");
  return {
    messages,
    tools: tools?.map(({ type: _, ...tool }) => tool),
    toolChoice: typeof choice === "object" ? { name: choice.name } : choice,
    parallelCalls: request.parallel_tool_calls,
    schema: schemaOf(text?.format),
    effort: request.reasoning?.effort,
    variables: request.chat_template_kwargs,
  };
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
function messagesOf(items: InputItem[]): Message[] {
  const messages: Message[] = [];
  const turn = (canJoin: (last: Message) => boolean) => {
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
      (turn(() => true).tool_calls ??= []).push({ id, function: { name, arguments: json } });
    } else if (item.type === "function_call_output") {
      messages.push({ role: "tool", tool_call_id: item.call_id, content: joined(item.output) });
    } else if ("role" in item) {
      const content = joined(item.content);
      if (item.role === "assistant") turn((last) => !last.content).content = content;
      else messages.push({ role: item.role === "user" ? "user" : "system", content });
    }
  }
  return messages;
}

function joined(texts?: Texts): string {
  return texts?.map((part) => part.type === "refusal" ? part.refusal : part.text).join("\n") ?? "";
}
