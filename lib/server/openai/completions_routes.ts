import type { OpenAPIHono } from "@hono/zod-openapi";
import type { Context } from "hono";
import type { Delta, Prompt } from "../../generate/protocol.ts";
import { type Answering, newId, totals, wholeChoices } from "../answer.ts";
import { chatOf, schemaOf } from "./chat.ts";
import { generate, generateChat } from "../generate.ts";
import { eventStream } from "../event_stream.ts";
import type { ModelPool } from "../pool/pool.ts";
import { OPENAI_ERRORS } from "./errors.ts";
import { chatChoice, chatChunks, completionChoices } from "./choices.ts";
import { CHAT, CHAT_CHUNK, CHAT_REQUEST, COMPLETION } from "./schemas.ts";
import { COMPLETION_REQUEST, type SharedRequest } from "./schemas.ts";
import { route } from "../routing.ts";
import type { ServedModel } from "../pool/served_model.ts";
import { alternativesOf } from "../logprobs.ts";
import { slicedJson } from "../sliced_json.ts";

/** OpenAI's default. It would cut most JSON short, so constrained output does not have it. */
const COMPLETION_TOKENS = 16;
const tag = "OpenAI";

export function addCompletionsRoutes(app: OpenAPIHono, pool: ModelPool): void {
  route(app, {
    method: "post",
    path: "/v1/completions",
    summary: "Continue a text",
    tag,
    body: COMPLETION_REQUEST,
    example: { model: pool.exampleName(), prompt: "The capital of France is" },
    lenient: true,
    answer: COMPLETION,
    event: COMPLETION,
  }, async (c, body) => {
    const model = await pool.use(c, body.model);
    const { prompt, n, echo, logprobs } = body;
    const several = Array.isArray(prompt) && prompt.length > 0 && typeof prompt[0] !== "number";
    const schema = schemaOf(body.response_format);
    const usualTokens = Math.max(COMPLETION_TOKENS, body.min_tokens ?? 0);
    const generation = await generate(c, model, body, {
      prompts: (several ? prompt : [prompt]) as Prompt[],
      maxTokens: body.max_tokens ??
        (schema !== undefined || body.grammar || model.options.hasTask ? undefined : usualTokens),
      constraint: schema === undefined ? undefined : { kind: "schema", schema },
      stream: body.stream,
      n,
      echo,
      logprobs,
    });
    const head = headOf("cmpl-", "text_completion", model);
    const choiceOf = completionChoices(logprobs !== undefined);
    if (body.stream) return stream(c, body, generation, head, (delta) => [choiceOf(delta)]);
    return await whole(c, body, generation, head, choiceOf);
  });

  route(app, {
    method: "post",
    path: "/v1/chat/completions",
    summary: "Answer a conversation",
    tag,
    body: CHAT_REQUEST,
    example: {
      model: pool.exampleName(),
      messages: [{ role: "user", content: "What is the capital of France?" }],
      max_tokens: 32,
    },
    lenient: true,
    answer: CHAT,
    event: CHAT_CHUNK,
  }, async (c, body) => {
    const model = await pool.use(c, body.model);
    const generation = await generateChat(c, model, body, {
      chat: chatOf(c, body),
      maxTokens: body.max_completion_tokens ?? body.max_tokens,
      logprobs: alternativesOf(body),
      stream: body.stream,
      n: body.n,
    });
    const style = {
      newReader: generation.newReader,
      scored: !!body.logprobs,
      custom: body.tools?.flatMap((tool) => tool.type === "custom" ? tool.custom.name : []) ?? [],
      isFunctionCall: !!body.functions?.length,
    };
    const head = headOf("chatcmpl-", `chat.completion${body.stream ? ".chunk" : ""}`, model);
    if (body.stream) return stream(c, body, generation, head, chatChunks(style));
    return await whole(c, body, generation, head, (delta) => chatChoice(delta, style));
  });
}

function headOf(prefix: string, object: string, { options }: ServedModel) {
  return { id: newId(prefix), object, created: Math.floor(Date.now() / 1000), model: options.name };
}

function figures(generation: Answering, n?: number) {
  const { promptTokens, outputTokens, timings, confidence, ...counts } = totals(generation, n);
  const usage = {
    prompt_tokens: promptTokens,
    completion_tokens: outputTokens,
    total_tokens: promptTokens + outputTokens,
    prompt_tokens_details: {
      cached_tokens: counts.cachedTokens,
      cache_write_tokens: counts.cacheWriteTokens,
    },
    completion_tokens_details: { reasoning_tokens: counts.thinkingTokens },
  };
  return { usage, timings, confidence };
}

async function whole(
  c: Context,
  body: SharedRequest,
  generation: Answering,
  head: object,
  choiceOf: (whole: Delta) => object,
): Promise<Response> {
  const deltas = await wholeChoices(generation);
  const choices = deltas.values().map(choiceOf);
  const answer = { ...head, choices, ...figures(generation, body.n) };
  // Only log probabilities make an answer large.
  return deltas.some(({ logprobs }) => logprobs.length)
    ? c.body(slicedJson(answer), 200, { "Content-Type": "application/json" })
    : c.json({ ...answer, choices: choices.toArray() });
}

function stream(
  c: Context,
  body: SharedRequest,
  generation: Answering,
  head: object,
  choicesOf: (delta: Delta) => { confidence?: number }[],
): Response {
  const withUsage = body.stream_options?.include_usage;
  const event = (data: object) => `data: ${JSON.stringify(data)}\n\n`;
  const chunk = (choice: { confidence?: number }) =>
    event({
      ...head,
      choices: [choice],
      confidence: choice.confidence,
      usage: withUsage ? null : undefined,
    });
  const usage = () => event({ ...head, choices: [], ...figures(generation, body.n) });
  return eventStream(c, generation.exchange, {
    delta: (delta) => choicesOf(delta).map(chunk).join(""),
    end: () => `${withUsage ? usage() : ""}data: [DONE]\n\n`,
    failure: (error) => event(OPENAI_ERRORS.body(error)),
  });
}
