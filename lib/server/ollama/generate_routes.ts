import type { OpenAPIHono } from "@hono/zod-openapi";
import type { Context } from "hono";
import { parseExactJson } from "../../base/exact_json.ts";
import type { Chat } from "../../chat/conversation.ts";
import type { Delta, GenerationRequest, Sampling } from "../../generate/protocol.ts";
import { type Answering, totals, wholeChoices } from "../answer.ts";
import { type ChatEvent, ChatReader, type ChatReply, textOf } from "../chat_reader.ts";
import { ApiError } from "../errors.ts";
import { eventStream } from "../event_stream.ts";
import { type ChatGeneration, generate, generateChat } from "../generate.ts";
import { alternativesOf, spellLogprobs } from "../logprobs.ts";
import type { ModelPool } from "../pool/pool.ts";
import type { ServedModel } from "../pool/served_model.ts";
import { route } from "../routing.ts";
import { nameIgnored } from "../unknown_fields.ts";
import { contextOf } from "./context.ts";
import { OLLAMA_ERRORS } from "./errors.ts";
import { chatOfMessages, chatOfPrompt, checkRaw, schemaOf } from "./input.ts";
import { CHAT, CHAT_REQUEST, GENERATE_REQUEST, GENERATED, type SharedRequest } from "./schemas.ts";
import { keepAliveMs, line, nanoseconds, NDJSON } from "./wire.ts";

/** Ollama's defaults, which its clients count on. A model's own settings come before them. */
const USUAL_SAMPLING: Sampling = { temperature: 0.8, topK: 40, topP: 0.9, penaltyWindow: 64 };
const tag = "Ollama";

/** The fields in which a route gives what some events add. `reply` comes with the last. */
type Spelling = (events: ChatEvent[], reply?: ChatReply) => object;

export function addGenerateRoutes(app: OpenAPIHono, pool: ModelPool): void {
  const example = { model: pool.exampleName(), stream: false, options: { num_predict: 32 } };
  const question = "What is the capital of France?";
  route(app, {
    method: "post",
    path: "/api/chat",
    summary: "Answer a conversation. A stream has such an object on each line",
    tag,
    body: CHAT_REQUEST,
    example: { ...example, messages: [{ role: "user", content: question }] },
    lenient: true,
    answer: CHAT,
  }, (c, body) => {
    let index = 0;
    return answer(c, pool, body, chatOfMessages(body), (events) => {
      // Ollama gives a call only once it is whole.
      const calls = events.filter((event) => "call" in event).filter(({ type }) =>
        type === "call_end"
      )
        .map(({ call: { id, name, arguments: json } }) => ({
          id,
          function: {
            index: index++,
            name,
            arguments: parseExactJson(json, { keepSpelling: true }),
          },
        }));
      const message = {
        role: "assistant",
        content: textOf(events, "text"),
        thinking: textOf(events, "thinking") || undefined,
        tool_calls: calls.length ? calls : undefined,
      };
      return { message };
    });
  });

  route(app, {
    method: "post",
    path: "/api/generate",
    summary: "Answer a prompt. A stream has such an object on each line",
    tag,
    body: GENERATE_REQUEST,
    example: { ...example, prompt: question },
    lenient: true,
    answer: GENERATED,
  }, (c, body) => {
    const { prompt, raw } = body;
    if (raw) checkRaw(body);
    const chat = prompt && !raw ? chatOfPrompt(body, prompt) : undefined;
    return answer(c, pool, body, chat ?? prompt, (events, reply) => ({
      response: textOf(events, "text"),
      thinking: textOf(events, "thinking") || undefined,
      context: chat && reply &&
        contextOf([...chat.messages, { role: "assistant", content: reply.text }]),
    }));
  });
}

/** With no prompt, it only loads the model, or unloads it. */
async function answer(
  c: Context,
  pool: ModelPool,
  body: SharedRequest,
  prompt: Chat | string | undefined,
  spell: Spelling,
): Promise<Response> {
  const startMs = performance.now();
  const keepAlive = { keepAliveMs: keepAliveMs(body.keep_alive) };
  const name = body.model || (await pool.find(undefined, "language")).name;
  const part = (events: ChatEvent[], reply?: ChatReply) => (
    { model: name, created_at: new Date().toISOString(), ...spell(events, reply), done: false }
  );
  if (!prompt) {
    const unloads = keepAlive.keepAliveMs === 0;
    await (unloads ? pool.unload(name) : pool.use(c, name, { ...keepAlive, kind: "any" }));
    return c.json({ ...part([]), done: true, done_reason: unloads ? "unload" : "load" });
  }
  const model = await pool.use(c, name, keepAlive);
  const { contextTokens, hasChatTemplate } = await model.hostInfo();
  const loadMs = performance.now() - startMs;
  // As in Ollama, a model with no template continues a lone prompt.
  const isPlain = typeof prompt !== "string" && "prompt" in body && !hasChatTemplate &&
    prompt.messages.length === 1;
  const generation = await start(
    c,
    model,
    body,
    isPlain ? prompt.messages[0].content : prompt,
    contextTokens,
  );
  const reader = generation.newReader();
  const partOf = (delta: Delta) => {
    const events = reader.read(delta);
    const logprobs = delta.logprobs?.length ? spellLogprobs(delta.logprobs) : undefined;
    return { events, logprobs };
  };
  const ending = () => ({ done: true, ...figures(generation, startMs, loadMs) });
  if (body.stream === false) {
    const { events, logprobs } = partOf((await wholeChoices(generation))[0]);
    return c.json({ ...part(events, reader.reply), logprobs, ...ending() });
  }
  return eventStream(c, generation.exchange, {
    mediaType: NDJSON,
    keepAlive: () => line(part([])),
    delta(delta) {
      const { events, logprobs } = partOf(delta);
      const isNews = logprobs || events.some(({ type }) => type !== "call" && type !== "arguments");
      return isNews ? line({ ...part(events), logprobs }) : "";
    },
    end: () => line({ ...part([], reader.reply), ...ending() }),
    failure: (error) => line(OLLAMA_ERRORS.body(error)),
  });
}

async function start(
  c: Context,
  model: ServedModel,
  body: SharedRequest,
  prompt: Chat | string,
  contextTokens: number,
): Promise<ChatGeneration> {
  const { num_predict, num_ctx = 0, repeat_penalty, ...options } = body.options ?? {};
  const controls = { ...body, ...options };
  controls.repetition_penalty = repeat_penalty ?? controls.repetition_penalty;
  const maxTokens = num_predict ?? controls.max_tokens;
  const request: Partial<GenerationRequest> = {
    maxTokens: maxTokens !== undefined && maxTokens < 0 ? contextTokens : maxTokens,
    logprobs: alternativesOf(body),
    stream: body.stream !== false,
    usualSampling: USUAL_SAMPLING,
  };
  if (num_ctx && num_ctx !== contextTokens) nameIgnored(c, ["options.num_ctx"]);
  const lacksContext = num_ctx > contextTokens;
  try {
    if (typeof prompt === "string") {
      const schema = schemaOf(body);
      const constraint = schema === undefined ? undefined : { kind: "schema" as const, schema };
      const generation = await generate(c, model, controls, {
        ...request,
        prompts: [prompt],
        constraint,
      });
      const read = (text: string) => text ? [{ type: "text" as const, text }] : [];
      return { ...generation, newReader: () => new ChatReader({ read }) };
    }
    // A client that counts on a larger context must not lose turns unawares.
    const chat = { ...prompt, truncates: prompt.truncates && !lacksContext };
    const generation = await generateChat(c, model, controls, { ...request, chat });
    if (!body.think || body.think === "none" || generation.accepted.form?.thinkingFormat) {
      return generation;
    }
    const message = `"${model.options.name}" does not support thinking: leave out think`;
    const error = new ApiError(400, "unsupported_parameter", message, "think");
    generation.exchange.end(error);
    throw error;
  } catch (error) {
    if (lacksContext && error instanceof ApiError && error.code === "context_length_exceeded") {
      error.message = `options.num_ctx cannot enlarge the context. ${error.message}`;
    }
    throw error;
  }
}

function figures(generation: Answering, startMs: number, loadMs: number) {
  const { promptTokens, cachedTokens, outputTokens, timings, confidence } = totals(generation);
  return {
    done_reason: generation.exchange.finishes[0].reason,
    // An answer from the response cache has the times of its first run.
    total_duration: nanoseconds(Math.max(performance.now() - startMs, loadMs + timings.total_ms)),
    load_duration: nanoseconds(loadMs),
    prompt_eval_count: promptTokens,
    prompt_eval_cached_count: cachedTokens,
    prompt_eval_duration: nanoseconds(timings.first_token_ms - timings.queue_ms),
    eval_count: outputTokens,
    eval_duration: nanoseconds(timings.total_ms - timings.first_token_ms),
    confidence,
  };
}
