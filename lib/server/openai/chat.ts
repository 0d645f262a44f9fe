// From a chat request's messages, tools and format to a generation.
import type { Context } from "hono";
import type { ConstraintSource } from "../../generate/protocol.ts";
import { CALL_FORMATS } from "../../chat/call_formats.ts";
import type { Message, Tool } from "../../chat/conversation.ts";
import { generate } from "../controls.ts";
import { invalid } from "../errors.ts";
import type { ChatRequest, SharedRequest } from "./schemas.ts";
import type { ServedModel } from "../pool/served_model.ts";

/** By `reasoning_effort`. Higher efforts have no limit of their own. */
const THINKING_TOKENS = new Map([["none", 0], ["minimal", 128], ["low", 512], ["medium", 2048]]);

export async function startChat(c: Context, model: ServedModel, body: ChatRequest) {
  if (body.top_logprobs && !body.logprobs) {
    throw invalid("top_logprobs needs logprobs set to true", "top_logprobs");
  }
  const shared = sharedFields(body);
  const calls = toolConstraint(body, shared.constraint?.schema);
  const effort = body.reasoning_effort ?? undefined;
  const thinkingTokens = body.thinking_budget_tokens ?? THINKING_TOKENS.get(effort!);
  const skipThinking = thinkingTokens === 0;
  // Templates have two names for the switch.
  const switches = skipThinking || effort
    ? { enable_thinking: !skipThinking, thinking: !skipThinking }
    : {};
  const generation = await generate(c, model, body, {
    ...shared,
    prompts: [{
      messages: body.messages.map(plainMessage),
      tools: calls && toolsOf(body),
      variables: { ...switches, reasoning_effort: effort, ...body.chat_template_kwargs },
      skipThinking,
    }],
    constraint: calls ?? shared.constraint,
    thinkingTokens,
    maxTokens: body.max_completion_tokens ?? body.max_tokens ?? undefined,
    logprobs: body.logprobs ? body.top_logprobs ?? 0 : undefined,
  });
  const { thinking, callFormat = "hermes" } = generation.accepted;
  const callable = calls && { format: CALL_FORMATS[callFormat], tools: toolsOf(body) };
  return { generation, style: { thinking, callable, scored: !!body.logprobs } };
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

function toolConstraint(body: ChatRequest, schema: unknown): ConstraintSource | undefined {
  const choice = body.tool_choice ?? "auto";
  const named = typeof choice === "object" ? choice.function.name : undefined;
  const tools = toolsOf(body).filter(({ name }) => named === undefined || name === named);
  if (choice === "none" || (choice === "auto" && !tools.length)) return undefined;
  if (!tools.length) throw invalid("tool_choice asks for a tool that tools lacks", "tool_choice");
  if (new Set(tools.map(({ name }) => name)).size < tools.length) {
    throw invalid("Two tools have the same name", "tools");
  }
  const parallel = named === undefined && body.parallel_tool_calls !== false;
  return { kind: "tools", tools, required: choice !== "auto", parallel, schema };
}

function toolsOf({ tools }: ChatRequest): Tool[] {
  return (tools ?? []).map(({ function: tool }) => ({ ...tool, strict: tool.strict ?? undefined }));
}

function plainMessage(message: ChatRequest["messages"][number]): Message {
  const { role, content, tool_calls, ...others } = message;
  // Templates ask whether a field is there, and clients send nulls and empty lists.
  const given = Object.entries(others).filter(([, value]) => value !== null);
  const calls = tool_calls?.map(({ id, function: { name, arguments: json } }) => (
    { id, function: { name, arguments: valueOf(json) } }
  ));
  return {
    ...typeof others.reasoning === "string" && { reasoning_content: others.reasoning },
    ...Object.fromEntries(given),
    role: role === "developer" ? "system" : role,
    content: Array.isArray(content) ? content.map(({ text }) => text).join("\n") : content ?? "",
    tool_calls: calls?.length ? calls : undefined,
  };
}

/** Templates want the arguments as a value. Those that a model left unfinished stay text. */
function valueOf(json: string): unknown {
  try {
    return JSON.parse(json || "{}");
  } catch {
    return json;
  }
}
