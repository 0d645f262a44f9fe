// Translates OpenAI's chat request into a conversation.
import type { Context } from "hono";
import { isJsonObject, orderedObject } from "../../base/exact_json.ts";
import type { Chat, Message, Tool, ToolCall } from "../../chat/conversation.ts";
import { invalid } from "../errors.ts";
import type { ChatRequest } from "./schemas.ts";
import { customArguments, customTool, onlyAllowed } from "./tools.ts";

interface Format {
  type: "text" | "json_object" | "json_schema";
  schema?: unknown;
  description?: string;
}

export function chatOf(c: Context, body: ChatRequest): Chat {
  const { continue_final_message: continues = false } = body;
  if (body.add_generation_prompt === continues) {
    const message = "add_generation_prompt must be the opposite of continue_final_message";
    throw invalid(message, "add_generation_prompt");
  }
  return {
    messages: body.messages.map(plainMessage),
    ...toolUse(c, body),
    schema: schemaOf(body.response_format),
    effort: body.reasoning_effort,
    thinkingTokens: body.thinking_budget_tokens,
    continues,
    variables: body.chat_template_kwargs,
  };
}

function toolUse(
  c: Context,
  body: ChatRequest,
): Pick<Chat, "tools" | "toolChoice" | "parallelCalls"> {
  const { functions, function_call, tool_choice: choice, parallel_tool_calls: parallelCalls } =
    body;
  if (functions?.length) {
    if (body.tools?.length) throw invalid("Give tools or functions, not both", "functions");
    return { tools: functions, toolChoice: function_call, parallelCalls: false };
  }
  const tools = (body.tools ?? []).map((tool): Tool =>
    tool.type === "custom" ? customTool(c, tool.custom, tool.custom.format?.grammar) : tool.function
  );
  if (typeof choice !== "object") return { tools, toolChoice: choice, parallelCalls };
  const named = (tool: Exclude<typeof choice, { type: "allowed_tools" }>) =>
    tool.type === "custom" ? tool.custom : tool.function;
  if (choice.type !== "allowed_tools") return { tools, toolChoice: named(choice) };
  const { mode, tools: allowed } = choice.allowed_tools;
  return { ...onlyAllowed(tools, mode, allowed.map((tool) => named(tool).name)), parallelCalls };
}

/** The model is told of a schema's descriptions, so that of the format joins them. */
export function schemaOf(format?: Format & { json_schema?: Omit<Format, "type"> }): unknown {
  if (!format || format.type === "text") return undefined;
  const { schema = { type: "object" }, description } = format.json_schema ?? format;
  if (!description || !isJsonObject(schema)) return schema;
  const both = [...new Set([description, schema.description ?? description])].join("\n");
  return orderedObject([...Object.entries(schema), ["description", both]]);
}

function plainMessage(message: ChatRequest["messages"][number]): Message {
  const { role, content, refusal = "", tool_calls = [], function_call, ...others } = message;
  const calls = tool_calls.map((call): ToolCall =>
    call.type !== "custom" ? call : {
      id: call.id,
      type: "function",
      function: { name: call.custom.name, arguments: customArguments(call.custom.input) },
    }
  );
  return {
    ...others,
    role: role === "developer" ? "system" : role === "function" ? "tool" : role,
    content: joined(content) || refusal,
    tool_calls: function_call ? [...calls, { function: function_call }] : calls,
  };
}

export function joined(parts: ({ text: string } | { refusal: string })[] = []): string {
  return parts.map((part) => "text" in part ? part.text : part.refusal).join("\n");
}
