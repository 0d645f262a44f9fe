// Translates a request of the Messages API into a conversation.
import type { Context } from "hono";
import type { Chat, Message, Tool } from "../../chat/conversation.ts";
import { invalid } from "../errors.ts";
import { nameIgnored } from "../unknown_fields.ts";
import type { Block, CountRequest, Shown } from "./schemas.ts";
import { thinkingIn } from "./signature.ts";

/** Claude Code starts its system prompt with this line, whose changes would defeat the cache. */
const BILLING_LINE = /^x-anthropic-billing-header:.*\n*/;

export function chatOfMessages(c: Context, request: CountRequest): Chat {
  const { tool_choice: choice, thinking, output_config } = request;
  const system = paragraphs(request.system?.map(({ text }) => text.replace(BILLING_LINE, "")));
  const messages = turnsOf(request).flatMap(messagesOf);
  if (!messages.length) throw invalid("messages has no content", "messages");
  const last = messages.at(-1)!;
  return {
    messages: system ? [{ role: "system", content: system }, ...messages] : messages,
    tools: toolsOf(c, request),
    toolChoice: choice?.type === "tool"
      ? { name: choice.name }
      : choice?.type === "any"
      ? "required"
      : choice?.type,
    parallelCalls: !choice?.disable_parallel_tool_use,
    schema: (output_config?.format ?? request.output_format)?.schema,
    effort: !thinking || thinking.type === "disabled" ? "none" : output_config?.effort ?? "high",
    thinkingTokens: thinking?.type === "enabled" ? thinking.budget_tokens : undefined,
    continues: last.role === "assistant" && !last.tool_calls?.length,
    variables: request.chat_template_kwargs,
  };
}

function toolsOf(c: Context, { tools = [] }: CountRequest): Tool[] {
  nameIgnored(c, tools.flatMap(({ type, name }) => type === "hosted" ? `tools.${name}` : []));
  return tools.filter((tool) => tool.type !== "hosted").map((tool) => {
    const examples = tool.input_examples?.map((input) => `Example: ${JSON.stringify(input)}`);
    const description = paragraphs([tool.description, ...examples ?? []]) || undefined;
    return { name: tool.name, description, parameters: tool.input_schema, strict: tool.strict };
  });
}

type Turn = CountRequest["messages"][number];

/** Messages of one role in a row are one turn. */
function turnsOf({ messages }: CountRequest): Turn[] {
  const turns: Turn[] = [];
  for (const [at, { role, content }] of messages.entries()) {
    const stray = role === "user" ? "tool_use" : role === "assistant" ? "tool_result" : undefined;
    if (content.some(({ type }) => type === stray)) {
      throw invalid(`messages[${at}] is the ${role}'s, and cannot hold a ${stray}`, "messages");
    }
    if (turns.at(-1)?.role !== role) turns.push({ role, content: [] });
    for (const block of content) turns.at(-1)!.content.push(block);
  }
  return turns;
}

function messagesOf({ role, content: blocks }: Turn): Message[] {
  const of = <Type extends Block["type"]>(...types: Type[]) =>
    blocks.filter((block): block is Block & { type: Type } => types.includes(block.type as Type));
  const results = of("tool_result").map(({ tool_use_id, content = [], is_error }): Message => ({
    role: "tool",
    tool_call_id: tool_use_id,
    content: (is_error ? "Error: " : "") + paragraphs(content.map(shownText)),
  }));
  const thoughts = of("thinking").map((block) => block.thinking || thinkingIn(block.signature));
  const message = {
    role,
    content: paragraphs(of("text", "document", "search_result", "tool_reference").map(shownText)),
    reasoning_content: paragraphs(thoughts) || undefined,
    tool_calls: of("tool_use").map(({ id, name, input }) => (
      { id, function: { name, arguments: input } }
    )),
  };
  return message.content || message.tool_calls.length ? [...results, message] : results;
}

function shownText(block: Shown): string {
  if (block.type === "text") return block.text;
  if (block.type === "tool_reference") return `The tool ${block.tool_name} can be called.`;
  if (block.type === "search_result") {
    return paragraphs([`${block.title} (${block.source})`, ...block.content.map(shownText)]);
  }
  const { title, context, source } = block;
  const texts = source.type === "text" ? [source.data] : source.content.map(shownText);
  return paragraphs([title, context, ...texts]);
}

function paragraphs(texts: (string | undefined)[] = []): string {
  return texts.filter(Boolean).join("\n\n");
}
