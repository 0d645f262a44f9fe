// Translates Ollama's requests into a conversation.
import type { Chat, Message } from "../../chat/conversation.ts";
import { invalid } from "../errors.ts";
import { messagesIn } from "./context.ts";
import type { ChatRequest, GenerateRequest, SharedRequest } from "./schemas.ts";

export function chatOfMessages(request: ChatRequest): Chat | undefined {
  const messages = request.messages?.map((message): Message => ({
    role: message.role,
    content: message.content ?? "",
    reasoning_content: message.thinking || undefined,
    name: message.tool_name || message.name,
    tool_call_id: message.tool_call_id || undefined,
    tool_calls: message.tool_calls?.map(({ id, function: { name, arguments: values = {} } }) => (
      { id: id || undefined, function: { name, arguments: values } }
    )),
  }));
  const last = messages?.at(-1);
  if (!messages || !last) return undefined;
  const isBegun = last.role === "assistant" && !last.tool_calls?.length;
  return {
    // Some clients hold the answer's place with an empty message.
    messages: isBegun && !last.content && messages.length > 1 ? messages.slice(0, -1) : messages,
    continues: isBegun && !!last.content,
    tools: request.tools?.map((tool) => tool.function),
    ...settingsOf(request),
  };
}

export function chatOfPrompt(request: GenerateRequest, prompt: string): Chat {
  const earlier = messagesIn(request.context);
  const messages: Message[] = request.system
    ? [
      { role: "system", content: request.system },
      ...earlier.filter(({ role }) => role !== "system"),
    ]
    : earlier;
  return { messages: [...messages, { role: "user", content: prompt }], ...settingsOf(request) };
}

/** For a prompt that goes to the model as it is. */
export function checkRaw({ system, context }: GenerateRequest): void {
  if (system || context?.length) throw invalid("raw cannot go with system or context", "raw");
}

export function schemaOf({ format }: SharedRequest): unknown {
  return format === "json" ? { type: "object" } : format === "" ? undefined : format;
}

function settingsOf(request: SharedRequest): Omit<Chat, "messages"> {
  const { think, truncate = true } = request;
  return {
    schema: schemaOf(request),
    effort: think === false ? "none" : think === true ? undefined : think,
    variables: think === true ? { enable_thinking: true } : undefined,
    truncates: truncate,
  };
}
