import type { OpenAPIHono } from "@hono/zod-openapi";
import { z } from "zod";
import type { EmbeddingRequest } from "../../embed/queue.ts";
import { invalid } from "../errors.ts";
import { LIMITS } from "../limits.ts";
import { route } from "../routing.ts";
import type { ModelPool } from "../pool/pool.ts";
import { IGNORED } from "../unknown_fields.ts";
import { floatsOf } from "../vectors.ts";

const TOKENS = z.array(z.int().min(0));
const REQUEST = z.object({
  model: z.string().optional().describe("May be left out when one embedding model is loaded"),
  input: z.union(
    [z.string(), z.array(z.string()), TOKENS, z.array(TOKENS)],
    "Give a string, token ids, or an array of either",
  ),
  encoding_format: z.enum(["float", "base64"]).optional(),
  dimensions: z.int().min(1).optional().describe("Keep only so many leading values"),
  truncate: z.boolean().optional().describe(
    "true cuts any input that is too long, and false refuses it",
  ),
  user: IGNORED,
});

const ANSWER = z.object({
  object: z.literal("list"),
  data: z.array(z.object({
    object: z.literal("embedding"),
    index: z.int(),
    embedding: z.union([z.array(z.number()), z.string()]),
  })),
  model: z.string(),
  usage: z.object({ prompt_tokens: z.int(), total_tokens: z.int() }),
});

export function addEmbeddingsRoute(app: OpenAPIHono, pool: ModelPool): void {
  route(app, {
    method: "post",
    path: "/v1/embeddings",
    summary: "A vector for each text. It needs an embedding model",
    tag: "OpenAI",
    body: REQUEST,
    example: { model: pool.exampleName("embedding"), input: ["A lathe", "A mill"] },
    lenient: true,
    maxBodyBytes: LIMITS.embeddingBodyBytes,
    answer: ANSWER,
  }, async (c, { input, ...body }) => {
    const model = await pool.use(c, body.model, { kind: "embedding" });
    const isOne = typeof input === "string" || typeof input[0] === "number";
    const inputs = (isOne ? [input] : input) as EmbeddingRequest["inputs"];
    if (!inputs.length || inputs.length > LIMITS.embeddingInputs) {
      throw invalid(`Give 1 to ${LIMITS.embeddingInputs} inputs, not ${inputs.length}`, "input");
    }
    const request = {
      inputs,
      dimensions: body.dimensions,
      truncate: body.truncate,
    };
    // Each vector is spelled as it arrives. All of them at once would hold up every other answer.
    const data: string[] = [];
    let total = 0;
    for await (const embeddings of model.embed(request, c.req.raw.signal)) {
      for (const { index, tokens, vector } of embeddings) {
        const embedding = body.encoding_format === "base64" ? vector : floatsOf(vector);
        data[index] = JSON.stringify({ object: "embedding", index, embedding });
        total += tokens;
      }
    }
    const usage = { prompt_tokens: total, total_tokens: total };
    const rest = JSON.stringify({ object: "list", model: model.options.name, usage }).slice(1);
    return c.body(`{"data":[${data}],${rest}`, 200, { "Content-Type": "application/json" });
  });
}
