// Translates OpenAI's chat request into a conversation.
import type { Context } from "hono";
import type { Chat, Message } from "../../chat/conversation.ts";
import { chatRequest, replyReader } from "../../generate/chat_request.ts";
import { generate } from "../controls.ts";
import { invalid } from "../errors.ts";
import type { ChatRequest, SharedRequest } from "./schemas.ts";
import type { ServedModel } from "../pool/served_model.ts";

export async function startChat(c: Context, model: ServedModel, body: ChatRequest) {
  if (body.top_logprobs && !body.logprobs) {
    throw invalid("top_logprobs needs logprobs set to true", "top_logprobs");
  }
  const shared = sharedFields(body);
  const chat = chatOf(body, shared.constraint?.schema);
  const generation = await generate(c, model, body, {
    ...shared,
    ...chatRequest(chat),
    maxTokens: body.max_completion_tokens ?? body.max_tokens ?? undefined,
    logprobs: body.logprobs ? body.top_logprobs ?? 0 : undefined,
  });
  const newReader = () => replyReader(chat, generation.accepted);
  return { generation, style: { newReader, scored: !!body.logprobs } };
}

export function sharedFields({ n, stream, response_format: format }: SharedRequest) {
  const schema = format?.type === "json_schema"
    ? format.json_schema.schema
    : format?.type === "json_object"
    ? format.schema ?? { type: "object" }
    : undefined;
  const constraint = schema === undefined ? undefined : { kind: "schema" as const, schema };
  return { n: n ?? 1, stream: !!stream, constraint };
}

function chatOf(body: ChatRequest, schema: unknown): Chat {
  const { tool_choice: choice } = body;
  return {
    messages: body.messages.map(plainMessage),
    tools: body.tools?.map(({ function: tool }) => ({ ...tool, strict: tool.strict ?? undefined })),
    toolChoice: typeof choice === "string" ? choice : choice?.function,
    parallelCalls: body.parallel_tool_calls ?? undefined,
    schema,
    effort: body.reasoning_effort ?? undefined,
    thinkingTokens: body.thinking_budget_tokens ?? undefined,
    variables: body.chat_template_kwargs ?? undefined,
  };
}

function plainMessage(message: ChatRequest["messages"][number]): Message {
  const { role, content, tool_calls, ...others } = message;
  // Templates ask whether a field is there, and clients send nulls.
  const given = Object.entries(others).filter(([, value]) => value !== null);
  return {
    ...typeof others.reasoning === "string" && { reasoning_content: others.reasoning },
    ...Object.fromEntries(given),
    role: role === "developer" ? "system" : role,
    content: Array.isArray(content) ? content.map(({ text }) => text).join("\n") : content ?? "",
    tool_calls: tool_calls ?? undefined,
  };
}
