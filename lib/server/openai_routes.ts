import type { OpenAPIHono } from "@hono/zod-openapi";
import type { Context } from "hono";
import { z } from "zod";
import type { ConstraintSource, Delta, Prompt } from "../generate/protocol.ts";
import type { Message } from "../model/chat.ts";
import { findModel, generate, totals, wholeChoices } from "./controls.ts";
import { ApiError, cancelled, invalid } from "./errors.ts";
import { chatChoice, chatChunks, completionChoices, newId } from "./openai_choices.ts";
import { CHAT, CHAT_CHUNK, CHAT_REQUEST, COMPLETION } from "./openai_schemas.ts";
import { type ChatRequest, COMPLETION_REQUEST, MODEL } from "./openai_schemas.ts";
import type { SharedRequest } from "./openai_schemas.ts";
import { route } from "./routing.ts";
import type { Generation, ServedModel } from "./served_model.ts";

/** OpenAI's default. It would cut most JSON short, so constrained output does not have it. */
const COMPLETION_TOKENS = 16;
const tag = "OpenAI";
const encoder = new TextEncoder();

export function addOpenAiRoutes(app: OpenAPIHono, models: readonly ServedModel[]): void {
  const created = nowS();
  const describe = ({ options, deployment, info }: ServedModel) => ({
    id: options.name,
    object: "model" as const,
    created,
    owned_by: "lathe",
    ...deployment.details,
    context_tokens: info?.contextTokens ?? null,
  });
  route(app, {
    method: "get",
    path: "/v1/models",
    summary: "The loaded models",
    tag,
    answer: z.object({ object: z.literal("list"), data: z.array(MODEL) }),
  }, () => ({ object: "list" as const, data: models.map(describe) }));
  app.get("/v1/models/:name{.+}", (c) => c.json(describe(findModel(models, c.req.param("name")))));

  route(app, {
    method: "post",
    path: "/v1/completions",
    summary: "Continue a text",
    tag,
    body: COMPLETION_REQUEST,
    answer: COMPLETION,
    event: COMPLETION,
  }, async (c, body) => {
    const model = findModel(models, body.model);
    const logprobs = body.logprobs ?? undefined;
    if (body.echo && logprobs !== undefined) {
      throw invalid("The prompt's tokens are not scored, so echo cannot go with logprobs", "echo");
    }
    const { prompt } = body;
    const several = Array.isArray(prompt) && prompt.length > 0 && typeof prompt[0] !== "number";
    const shared = sharedFields(body);
    const usualTokens = Math.max(COMPLETION_TOKENS, body.min_tokens ?? 0);
    const generation = await generate(c, model, body, {
      ...shared,
      prompts: (several ? prompt : [prompt]) as Prompt[],
      maxTokens: body.max_tokens ?? (shared.constraint || body.grammar ? undefined : usualTokens),
      logprobs,
      echo: body.echo ?? undefined,
    });
    const head = headOf("cmpl-", "text_completion", model);
    const choiceOf = completionChoices(logprobs !== undefined);
    if (body.stream) return stream(c, body, generation, head, (delta) => [choiceOf(delta)]);
    const choices = (await wholeChoices(generation)).map(choiceOf);
    return { ...head, choices, ...totals(generation, shared.n) };
  });

  route(app, {
    method: "post",
    path: "/v1/chat/completions",
    summary: "Answer a conversation",
    tag,
    body: CHAT_REQUEST,
    answer: CHAT,
    event: CHAT_CHUNK,
  }, async (c, body) => {
    const model = findModel(models, body.model);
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
    const style = { thinking, hasTools: !!calls, scored: !!body.logprobs };
    const head = headOf("chatcmpl-", `chat.completion${body.stream ? ".chunk" : ""}`, model);
    if (body.stream) return stream(c, body, generation, head, chatChunks(style));
    const choices = (await wholeChoices(generation)).map((whole) => chatChoice(whole, style));
    return { ...head, choices, ...totals(generation, shared.n) };
  });
}

function nowS(): number {
  return Math.floor(Date.now() / 1000);
}

function headOf(prefix: string, object: string, { options }: ServedModel) {
  return { id: newId(prefix), object, created: nowS(), model: options.name };
}

function sharedFields({ n, stream, response_format: format }: SharedRequest) {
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

/** Server-sent events. A failure after the headers comes as an event with an `error`. */
function stream(
  c: Context,
  body: SharedRequest,
  generation: Generation,
  head: object,
  choicesOf: (delta: Delta) => object[],
): Response {
  const withUsage = body.stream_options?.include_usage;
  const event = (data: object) => `data: ${JSON.stringify(data)}\n\n`;
  const chunk = (choice: object) =>
    event({ ...head, choices: [choice], usage: withUsage ? null : undefined });
  const news = generation.exchange[Symbol.asyncIterator]();
  const next = async (): Promise<[text: string, done: boolean]> => {
    try {
      for (let text = "";;) {
        const { done, value } = await news.next();
        if (done) break;
        if ((text = value.flatMap(choicesOf).map(chunk).join(""))) return [text, false];
      }
    } catch (error) {
      if (error instanceof ApiError) return [event(error.body), true];
      throw error;
    }
    const usage = withUsage && event({ ...head, choices: [], ...totals(generation, body.n ?? 1) });
    return [`${usage || ""}data: [DONE]\n\n`, true];
  };
  let open = true;
  const events = new ReadableStream<Uint8Array>({
    async pull(controller) {
      const [text, done] = await next();
      if (open) controller.enqueue(encoder.encode(text));
      if (open && done) controller.close();
    },
    cancel() {
      open = false;
      generation.exchange.end(cancelled());
    },
  });
  return c.body(events, 200, {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache, no-transform",
    "X-Accel-Buffering": "no",
  });
}
