// From a chat request's messages, tools and format to a generation.
import type { Context } from "hono";
import type { ConstraintSource } from "../generate/protocol.ts";
import type { Message } from "../model/chat.ts";
import { generate } from "./controls.ts";
import { invalid } from "./errors.ts";
import type { ChatRequest, SharedRequest } from "./openai_schemas.ts";
import type { ServedModel } from "./served_model.ts";

export async function startChat(c: Context, model: ServedModel, body: ChatRequest) {
  if (body.top_logprobs && !body.logprobs) {
    throw invalid("top_logprobs needs logprobs set to true", "top_logprobs");
  }
  const shared = sharedFields(body);
  const calls = toolConstraint(body, shared.constraint?.schema);
  const generation = await generate(c, model, body, {
    ...shared,
    prompts: [{
      messages: body.messages.map(plainMessage),
      tools: calls && body.tools!.map((tool) => tool.function),
      variables: body.chat_template_kwargs ?? undefined,
    }],
    constraint: calls ?? shared.constraint,
    maxTokens: body.max_completion_tokens ?? body.max_tokens ?? undefined,
    logprobs: body.logprobs ? body.top_logprobs ?? 0 : undefined,
  });
  const { thinking } = generation.accepted;
  return { generation, style: { thinking, hasTools: !!calls, scored: !!body.logprobs } };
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
  const tools = (body.tools ?? []).map((tool) => tool.function)
    .filter(({ name }) => named === undefined || name === named);
  if (choice === "none" || (choice === "auto" && !tools.length)) return undefined;
  if (!tools.length) throw invalid("tool_choice asks for a tool that tools lacks", "tool_choice");
  if (new Set(tools.map(({ name }) => name)).size < tools.length) {
    throw invalid("Two tools have the same name", "tools");
  }
  const parallel = named === undefined && body.parallel_tool_calls !== false;
  return { kind: "tools", tools, required: choice !== "auto", parallel, schema };
}

function plainMessage({ role, content, tool_calls }: ChatRequest["messages"][number]): Message {
  return {
    role: role === "developer" ? "system" : role,
    content: Array.isArray(content) ? content.map(({ text }) => text).join("\n") : content ?? "",
    tool_calls: tool_calls?.map(({ function: { name, arguments: json } }) => {
      // Templates want the arguments as a value.
      try {
        return { function: { name, arguments: JSON.parse(json || "{}") } };
      } catch {
        throw invalid(`The arguments of an earlier call of ${name} are not JSON`, "messages");
      }
    }),
  };
}
