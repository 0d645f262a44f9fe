import assert from "node:assert/strict";
import { serve } from "../server/serve.ts";
import { caller } from "../server/testing.ts";
import { cosine, referenceVectors } from "./testing.ts";

Deno.test("all-MiniLM-L6-v2 gives the vectors of sentence-transformers", async () => {
  const model = "sentence-transformers/all-MiniLM-L6-v2";
  await using server = await serve({ targets: [model], port: 0, settings: { threads: 1 } });
  const { texts, vectors } = await referenceVectors(model);
  const { data } = await caller(server.url).client.embeddings.create({ model, input: texts });
  const cosines = data.map(({ embedding }, index) => cosine(embedding, vectors[index]));
  assert.ok(cosines.length === texts.length && Math.min(...cosines) > 0.9999, `${cosines}`);
});
