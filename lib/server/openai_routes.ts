import type { OpenAPIHono } from "@hono/zod-openapi";
import type { Context } from "hono";
import { z } from "zod";
import type { Delta, Prompt } from "../generate/protocol.ts";
import { sharedFields, startChat } from "./chat.ts";
import { findModel, generate, totals, wholeChoices } from "./controls.ts";
import { ApiError, cancelled, invalid } from "./errors.ts";
import { chatChoice, chatChunks, completionChoices, newId } from "./openai_choices.ts";
import { CHAT, CHAT_CHUNK, CHAT_REQUEST, COMPLETION } from "./openai_schemas.ts";
import { COMPLETION_REQUEST, MODEL, type SharedRequest } from "./openai_schemas.ts";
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
    const { generation, style } = await startChat(c, model, body);
    const head = headOf("chatcmpl-", `chat.completion${body.stream ? ".chunk" : ""}`, model);
    if (body.stream) return stream(c, body, generation, head, chatChunks(style));
    const choices = (await wholeChoices(generation)).map((whole) => chatChoice(whole, style));
    return { ...head, choices, ...totals(generation, body.n ?? 1) };
  });
}

function nowS(): number {
  return Math.floor(Date.now() / 1000);
}

function headOf(prefix: string, object: string, { options }: ServedModel) {
  return { id: newId(prefix), object, created: nowS(), model: options.name };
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
