// Translates a request of the Responses API into a conversation.
import type { Context } from "hono";
import type { Chat, Message, Tool } from "../../chat/conversation.ts";
import { ApiError, invalid } from "../errors.ts";
import { LIMITS } from "../limits.ts";
import { nameIgnored } from "../unknown_fields.ts";
import { joined, schemaOf } from "./chat.ts";
import type { DeclaredTool, InputItem, ResponseRequest } from "./responses_schemas.ts";
import { customArguments, customTool, onlyAllowed } from "./tools.ts";

/** Gives the JSON of an output item that an `item_reference` may name. */
type RecentItems = (id: string) => string | undefined;

/** A tool that the model can call. */
export type CallableTool = Extract<DeclaredTool, { type: "function" | "custom" }> & {
  namespace?: string;
};

export function chatOfResponse(
  c: Context,
  request: ResponseRequest,
  recentItems: RecentItems,
): Chat {
  const { instructions, input = [], tool_choice: choice, text } = request;
  const messages = messagesOf(input.map((item) => dereference(item, recentItems)));
  if (instructions) messages.unshift({ role: "system", content: instructions });
  if (!messages.length) throw invalid("input is empty", "input");
  const hosted = declaredTools(request).filter((tool) => tool.type === "hosted");
  nameIgnored(c, hosted.map(({ name }) => `tools.${name}`));
  const tools = callableTools(request).map((tool): Tool => {
    const named = { name: fullName(tool), description: tool.description };
    if (tool.type === "function") {
      return { ...named, parameters: tool.parameters, strict: tool.strict };
    }
    return customTool(c, named, tool.format?.type === "grammar" ? tool.format : undefined);
  });
  if (tools.length > LIMITS.tools) throw invalid(`Give at most ${LIMITS.tools} tools`, "tools");
  return {
    messages,
    tools,
    ...typeof choice !== "object"
      ? { toolChoice: choice }
      : choice.type === "allowed_tools"
      ? onlyAllowed(
        tools,
        choice.mode,
        choice.tools.map(({ name, namespace }) => name && fullName({ name, namespace })),
      )
      : { toolChoice: { name: fullName(choice) } },
    parallelCalls: request.parallel_tool_calls,
    schema: schemaOf(text?.format),
    effort: request.reasoning?.effort,
    truncates: request.truncation === "auto",
    variables: request.chat_template_kwargs,
  };
}

export function callableTools(request: ResponseRequest): CallableTool[] {
  return declaredTools(request).flatMap((tool) => {
    if (tool.type !== "namespace") return tool.type === "hosted" ? [] : [tool];
    return tool.tools.map((inner) => ({
      ...inner,
      namespace: tool.name,
      description: inner.description ?? tool.description,
    }));
  });
}

/** The name by which the model knows a tool. */
export function fullName({ name, namespace }: { name: string; namespace?: string }): string {
  return namespace ? `${namespace}.${name}` : name;
}

function declaredTools({ tools = [], input = [] }: ResponseRequest): DeclaredTool[] {
  return [...tools, ...input.flatMap((item) => item.type === "additional_tools" ? item.tools : [])];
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
    } else if (item.type === "function_call" || item.type === "custom_tool_call") {
      const json = item.type === "function_call" ? item.arguments : customArguments(item.input);
      const call = { id: item.call_id, function: { name: fullName(item), arguments: json } };
      (turn(() => true).tool_calls ??= []).push(call);
    } else if ("output" in item) {
      messages.push({ role: "tool", tool_call_id: item.call_id, content: joined(item.output) });
    } else if ("content" in item) {
      const content = joined(item.content);
      if (item.role === "assistant") turn((last) => !last.content).content = content;
      else messages.push({ role: item.role === "user" ? "user" : "system", content });
    }
  }
  return messages;
}
