import type { OpenAPIHono } from "@hono/zod-openapi";
import { z } from "zod";
import { ReplyReader, wholeReply } from "../../chat/reply.ts";
import { CONFIDENCE, TIMINGS, totals, wholeChoices } from "../answer.ts";
import { CONTROLS, TOKEN_COUNT } from "../controls.ts";
import { generate } from "../generate.ts";
import { JSON_SCHEMA } from "../request_parts.ts";
import { route } from "../routing.ts";
import type { Served } from "../api.ts";

const TEXT_TOKENS = 256;

const REQUEST = CONTROLS.extend({
  prompt: z.string().min(1),
  format: z.union([z.enum(["raw", "json"]), JSON_SCHEMA], "Give raw, json or a schema").optional(),
  max_new_tokens: TOKEN_COUNT.describe("Another name for max_tokens"),
  chat: z.boolean().optional().describe("Ask as a user's message. Default: if the model can chat"),
  trim_unfinished: z.boolean().optional().describe("Drop a last sentence that was cut off"),
});

const ANSWER = z.object({
  response: z.string(),
  thinking: z.string().nullable(),
  finish_reason: z.enum(["stop", "length"]),
  model: z.string(),
  usage: z.object({
    prompt_tokens: z.int(),
    completion_tokens: z.int(),
    total_tokens: z.int(),
    prompt_tokens_details: z.object({ cached_tokens: z.int() }),
  }),
  timings: TIMINGS,
  confidence: CONFIDENCE,
});

export function addInferRoute(app: OpenAPIHono, { pool }: Served): void {
  route(app, {
    method: "post",
    path: "/infer",
    summary: "Answer a prompt, with sampling that suits small models",
    tag: "Lathe",
    body: REQUEST,
    example: {
      model: pool.exampleName(),
      prompt: "What is the capital of France?",
      max_tokens: 32,
    },
    lenient: true,
    answer: ANSWER,
  }, async (c, body) => {
    const model = await pool.use(c, body.model);
    const format = body.format ?? "raw";
    const schema = format === "raw" ? undefined : format === "json" ? { type: "object" } : format;
    const isProse = schema === undefined && !body.grammar;
    const asChat = body.chat ?? (await model.hostInfo()).hasChatTemplate;
    // A trained variant's task has defaults of its own.
    const { hasTask } = model.options;
    const usualTokens = isProse && !hasTask
      ? Math.max(TEXT_TOKENS, body.min_tokens ?? 0)
      : undefined;
    const controls = hasTask ? body : {
      ...body,
      temperature: body.temperature ?? 0.3,
      top_p: body.top_p ?? 0.7,
      top_k: body.top_k ?? 50,
      repetition_penalty: body.repetition_penalty ?? 1.2,
      // Structure has to repeat itself.
      no_repeat_ngram_size: body.no_repeat_ngram_size ?? (isProse ? 3 : 0),
    };
    const generation = await generate(c, model, controls, {
      prompts: [
        asChat ? { messages: [{ role: "user", content: body.prompt }], schema } : body.prompt,
      ],
      sampling: {
        penaltySparesPrompt: body.repetition_penalty === undefined,
        banSparesPrompt: body.no_repeat_ngram_size === undefined,
      },
      maxTokens: body.max_tokens ?? body.max_new_tokens ?? usualTokens,
      constraint: schema === undefined ? undefined : { kind: "schema", schema },
    });
    const [{ text, finish }] = await wholeChoices(generation);
    const reply = wholeReply(new ReplyReader(generation.accepted.form).read(text, finish.reason));
    const { promptTokens, cachedTokens, outputTokens, timings } = totals(generation);
    return {
      response: body.trim_unfinished && isProse ? trimUnfinished(reply.text) : reply.text,
      thinking: reply.thinking.trim() || null,
      finish_reason: finish.reason,
      model: model.options.name,
      usage: {
        prompt_tokens: promptTokens,
        completion_tokens: outputTokens,
        total_tokens: promptTokens + outputTokens,
        prompt_tokens_details: { cached_tokens: cachedTokens },
      },
      timings,
      confidence: finish.confidence,
    };
  });
}

/** Drops what follows the last full sentence, unless there is none. */
function trimUnfinished(text: string): string {
  const ends = [...text.matchAll(/[.!?…]["'”’)\]]*(?=\s|$)|[。！？][」』”]*/g)];
  const last = ends.at(-1);
  return last ? text.slice(0, last.index + last[0].length) : text;
}
