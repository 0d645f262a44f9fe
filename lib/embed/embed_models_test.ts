import assert from "node:assert/strict";
import { serve } from "../server/serve.ts";
import { caller } from "../server/testing.ts";
import { compileEmbedder } from "./compile.ts";
import { cosine, referenceScores, referenceVectors } from "./testing.ts";

const OPTIONS = { port: 0, settings: { threads: 1 } };

for (const [precision, least] of [["q8", 0.998], ["f32", 0.99999]]) {
  Deno.test(`all-MiniLM-L6-v2 in ${precision} gives the vectors of sentence-transformers`, async () => {
    const model = "sentence-transformers/all-MiniLM-L6-v2";
    const target = precision === "q8" ? model : (await compileEmbedder(model, precision)).path;
    await using server = await serve({ targets: [target], ...OPTIONS });
    const { details } = server.models[0].deployment;
    assert.deepEqual([details.engine, details.precision], ["lathe", precision]);
    const { texts, vectors } = await referenceVectors(model);
    const { data } = await caller(server.url).client.embeddings.create({ model, input: texts });
    const cosines = data.map(({ embedding }, index) => cosine(embedding, vectors[index]));
    assert.ok(cosines.length === texts.length && Math.min(...cosines) > least, `${cosines}`);
  });
}

Deno.test("ms-marco-MiniLM-L6-v2 gives the scores of sentence-transformers", async () => {
  const model = "cross-encoder/ms-marco-MiniLM-L6-v2";
  await using server = await serve({ targets: [model], ...OPTIONS });
  for (const { scores, ...pairs } of await referenceScores(model)) {
    const body = JSON.stringify({ model, ...pairs, truncate: true });
    const reply = await fetch(`${server.url}/v2/rerank`, { method: "POST", body });
    const { results } = await reply.json();
    const errors = results.map((each) => Math.abs(each.relevance_score - scores[each.index]));
    assert.ok(errors.length === scores.length && Math.max(...errors) < 0.001, `${errors}`);
  }
});
