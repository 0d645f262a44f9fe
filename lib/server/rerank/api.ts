// Ranks documents by a query, in the forms that Cohere's and Jina's clients send.
import { Buffer } from "node:buffer";
import type { OpenAPIHono } from "@hono/zod-openapi";
import { z } from "zod";
import type { Served } from "../api.ts";
import { invalid } from "../errors.ts";
import { LIMITS } from "../limits.ts";
import { route } from "../routing.ts";
import { IGNORED } from "../unknown_fields.ts";

const COUNT = z.int().min(1).optional();
const FIELDS = z.record(z.string(), z.unknown());
const REQUEST = z.object({
  model: z.string().optional().describe("May be left out when one reranker is loaded"),
  query: z.string(),
  documents: z.array(z.union([z.string(), FIELDS], "Give a string, or an object with a text"))
    .max(LIMITS.embeddingInputs),
  top_n: COUNT.describe("Give only so many of the best"),
  return_documents: z.boolean().optional().describe("Default: true in /v1, and false in /v2"),
  rank_fields: z.array(z.string()).min(1).optional().describe("Of objects. Default: text"),
  max_tokens_per_doc: COUNT.describe("Read only so many tokens of a document"),
  max_chunks_per_doc: COUNT.describe("Read only so many parts of a long document"),
  truncate: z.boolean().optional().describe(
    "true cuts a pair that is too long, and false refuses it. By default it is read in parts",
  ),
  truncation: z.boolean().optional().describe("Another name for truncate"),
  priority: IGNORED,
});

const ANSWER = z.object({
  id: z.string(),
  model: z.string(),
  results: z.array(
    z.object({ index: z.int(), relevance_score: z.number(), document: FIELDS.optional() }),
  ),
  usage: z.object({ prompt_tokens: z.int(), total_tokens: z.int() }),
  meta: z.object({
    tokens: z.object({ input_tokens: z.int() }),
    warnings: z.array(z.string()).optional().describe("Which documents were split or cut"),
  }),
});

export function addRerankRoutes(app: OpenAPIHono, { pool }: Served): void {
  for (const version of ["v1", "v2"]) {
    route(app, {
      method: "post",
      path: `/${version}/rerank`,
      summary: "Documents in the order of their relevance to a query. It needs a reranker",
      tag: "Rerank",
      body: REQUEST,
      example: {
        model: pool.exampleName("reranking"),
        query: "What turns steel?",
        documents: ["A loom weaves cloth", "A lathe turns steel"],
      },
      lenient: true,
      maxBodyBytes: LIMITS.embeddingBodyBytes,
      answer: ANSWER,
    }, async (c, { query, documents, rank_fields = ["text"], ...body }) => {
      const inputs = documents.map((document, index) => textOf(document, rank_fields, index));
      const model = await pool.use(c, body.model, { kind: "reranking" });
      const request = {
        inputs,
        truncate: body.truncate ?? body.truncation,
        ranking: {
          query,
          maxDocumentTokens: body.max_tokens_per_doc,
          maxParts: body.max_chunks_per_doc,
        },
      };
      const scored = inputs.length
        ? (await Array.fromAsync(model.embed(request, c.req.raw.signal))).flat()
        : [];
      const tokens = scored.reduce((sum, { tokens }) => sum + tokens, 0);
      const warnings = scored.flatMap(({ warning }) => warning ?? []);
      // Jina's clients expect them unasked, and Cohere's pass over them.
      const returnsDocuments = body.return_documents ?? version === "v1";
      const results = scored.map(({ index, vector }) => {
        const given = documents[index];
        const document = typeof given === "string" ? { text: given } : given;
        const relevance_score = Buffer.from(vector, "base64").readFloatLE();
        return { index, relevance_score, ...returnsDocuments && { document } };
      }).sort((a, b) => b.relevance_score - a.relevance_score || a.index - b.index);
      return {
        id: crypto.randomUUID(),
        model: model.options.name,
        results: results.slice(0, body.top_n),
        usage: { prompt_tokens: tokens, total_tokens: tokens },
        meta: { tokens: { input_tokens: tokens }, ...warnings.length && { warnings } },
      };
    });
  }
}

function textOf(document: string | Record<string, unknown>, fields: string[], index: number) {
  if (typeof document === "string") return document;
  const param = `documents[${index}]`;
  const texts = fields.map((field) => document[field] ?? undefined)
    .filter((text) => text !== undefined);
  if (!texts.length || texts.some((text) => typeof text === "object")) {
    throw invalid(`${param} needs a text in ${fields.join(" or ")}`, param);
  }
  return texts.join("\n");
}
