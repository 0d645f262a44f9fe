// Translates OpenAI's chat request into a conversation.
import { isJsonObject, orderedObject } from "../../base/exact_json.ts";
import type { Chat, Message } from "../../chat/conversation.ts";
import { invalid } from "../errors.ts";
import type { ChatRequest } from "./schemas.ts";

interface Format {
  type: "text" | "json_object" | "json_schema";
  schema?: unknown;
  description?: string;
}

export function chatOf(body: ChatRequest): Chat {
  const { tool_choice: choice, continue_final_message: continues = false } = body;
  if (body.add_generation_prompt === continues) {
    const message = "add_generation_prompt must be the opposite of continue_final_message";
    throw invalid(message, "add_generation_prompt");
  }
  return {
    messages: body.messages.map(plainMessage),
    tools: body.tools?.map((tool) => tool.function),
    toolChoice: typeof choice === "string" ? choice : choice?.function,
    parallelCalls: body.parallel_tool_calls,
    schema: schemaOf(body.response_format),
    effort: body.reasoning_effort,
    thinkingTokens: body.thinking_budget_tokens,
    continues,
    variables: body.chat_template_kwargs,
  };
}

/** The model is told of a schema's descriptions, so that of the format joins them. */
export function schemaOf(format?: Format & { json_schema?: Omit<Format, "type"> }): unknown {
  if (!format || format.type === "text") return undefined;
  const { schema = { type: "object" }, description } = format.json_schema ?? format;
  if (!description || !isJsonObject(schema)) return schema;
  const both = [...new Set([description, schema.description ?? description])].join("\n");
  return orderedObject([...Object.entries(schema), ["description", both]]);
}

function plainMessage({ role, content = "", ...others }: ChatRequest["messages"][number]): Message {
  return {
    ...others,
    role: role === "developer" ? "system" : role,
    content: Array.isArray(content) ? content.map(({ text }) => text).join("\n") : content,
  };
}
