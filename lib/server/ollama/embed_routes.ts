import type { OpenAPIHono } from "@hono/zod-openapi";
import type { Context } from "hono";
import { z } from "zod";
import { LIMITS } from "../limits.ts";
import type { ModelPool } from "../pool/pool.ts";
import { route } from "../routing.ts";
import { IGNORED } from "../unknown_fields.ts";
import { floatsOf } from "../vectors.ts";
import { KEEP_ALIVE, keepAliveMs, nanoseconds } from "./wire.ts";

/** Clients send their sampling options here too, and none of them bears on a vector. */
const SHARED = z.object({ model: z.string().optional(), keep_alive: KEEP_ALIVE, options: IGNORED });

const REQUEST = SHARED.extend({
  input: z.union(
    [z.string(), z.array(z.string()).max(LIMITS.embeddingInputs)],
    `Give a string, or up to ${LIMITS.embeddingInputs} of them`,
  ).optional(),
  truncate: z.boolean().optional().describe("false refuses an input that is too long"),
  dimensions: z.int().min(0).optional().describe("Keep only so many leading values"),
});
const VECTOR = z.array(z.number());

export function addEmbedRoutes(app: OpenAPIHono, pool: ModelPool): void {
  const model = pool.exampleName("embedding");
  const shared = {
    method: "post",
    tag: "Ollama",
    lenient: true,
    maxBodyBytes: LIMITS.embeddingBodyBytes,
  } as const;
  const json = { "Content-Type": "application/json" };
  route(app, {
    ...shared,
    path: "/api/embed",
    summary: "A vector of length 1 for each text. It needs an embedding model",
    body: REQUEST,
    example: { model, input: ["A lathe", "A mill"] },
    answer: z.object({
      model: z.string(),
      embeddings: z.array(VECTOR),
      total_duration: z.int(),
      load_duration: z.int(),
      prompt_eval_count: z.int(),
    }),
  }, async (c, body) => {
    const { vectors, ...rest } = await embed(c, pool, body, true);
    return c.body(`{"embeddings":[${vectors}],${JSON.stringify(rest).slice(1)}`, 200, json);
  });

  route(app, {
    ...shared,
    path: "/api/embeddings",
    summary: "The older form of /api/embed, for one text",
    body: SHARED.extend({ prompt: z.string().optional() }),
    example: { model, prompt: "A lathe" },
    answer: z.object({ embedding: VECTOR }),
  }, async (c, body) => {
    const { vectors: [vector = "[]"] } = await embed(
      c,
      pool,
      { ...body, input: body.prompt },
      false,
    );
    return c.body(`{"embedding":${vector}}`, 200, json);
  });
}

/** Each vector is spelled as it arrives. All of them at once would hold up every other answer. */
async function embed(
  c: Context,
  pool: ModelPool,
  body: z.infer<typeof REQUEST>,
  normalize: boolean,
) {
  const startMs = performance.now();
  const use = { kind: "embedding", keepAliveMs: keepAliveMs(body.keep_alive) } as const;
  const model = await pool.use(c, body.model, use);
  const loadMs = performance.now() - startMs;
  const { input, dimensions, truncate = true } = body;
  const request = {
    inputs: input ? [input].flat() : [],
    dimensions: dimensions || undefined,
    truncate,
  };
  const vectors: string[] = [];
  let count = 0;
  for await (
    const embeddings of request.inputs.length ? model.embed(request, c.req.raw.signal) : []
  ) {
    for (const { index, tokens, vector } of embeddings) {
      vectors[index] = JSON.stringify(floatsOf(vector, { normalize }));
      count += tokens;
    }
  }
  return {
    vectors,
    model: body.model ?? model.options.name,
    total_duration: nanoseconds(performance.now() - startMs),
    load_duration: nanoseconds(loadMs),
    prompt_eval_count: count,
  };
}
