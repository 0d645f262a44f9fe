import assert from "node:assert/strict";
import { tempHome } from "../../base/testing.ts";
import { referenceScores, tinyReranker } from "../../embed/testing.ts";
import { serve } from "../serve.ts";

Deno.test("a served cross-encoder", async (t) => {
  await using home = await tempHome();
  const targets = [await tinyReranker(home.path)];
  await using server = await serve({ targets, port: 0, settings: { threads: 1 } });
  const post = async (path: string, body: object) => {
    const response = await fetch(server.url + path, { method: "POST", body: JSON.stringify(body) });
    return { status: response.status, ...await response.json() };
  };
  const [{ query, documents, scores }] = await referenceScores("bert");
  const short = documents.slice(0, -1);
  const order = [...short.keys()].sort((a, b) => scores[b] - scores[a]);

  await t.step("answers Cohere's second form with the best documents first", async () => {
    const body = {
      model: "tiny-bert",
      query,
      documents: short,
      top_n: 3,
      max_tokens_per_doc: 4000,
    };
    const { results, meta } = await post("/v2/rerank", { ...body, priority: 0 });
    assert.deepEqual(results.map(({ index }) => index), order.slice(0, 3));
    for (const { index, relevance_score, document } of results) {
      assert.ok(Math.abs(relevance_score - scores[index]) < 1e-3 && !document);
    }
    assert.equal(meta.warnings, undefined);
  });

  await t.step("gives Jina's clients their documents back, objects whole", async () => {
    const objects = short.map((text, id) => ({ text, id }));
    const { results, usage } = await post("/v1/rerank", { query, documents: objects });
    assert.deepEqual(results.map(({ document }) => document), order.map((at) => objects[at]));
    assert.ok(usage.total_tokens > 0);
  });

  await t.step("reads the fields that Cohere's first form names, in their order", async () => {
    const { results } = await post("/v1/rerank", {
      query,
      documents: [{ text: "steel", title: "turns", author: "x" }],
      rank_fields: ["title", "text"],
      return_documents: false,
    });
    assert.ok(Math.abs(results[0].relevance_score - scores[0]) < 1e-3 && !results[0].document);
  });

  await t.step("names a document that it splits, and refuses it if asked to", async () => {
    const { meta } = await post("/v2/rerank", { query, documents });
    assert.match(meta.warnings.join("\n"), /^documents\[4\] was read in 2 parts[^\n]*$/);
    const { status, error } = await post("/v2/rerank", { query, documents, truncate: false });
    assert.deepEqual(
      [status, error.code, error.param],
      [400, "context_length_exceeded", "documents[4]"],
    );
  });

  await t.step("takes no documents, but not one without a text, and embeds nothing", async () => {
    assert.deepEqual((await post("/v1/rerank", { query, documents: [] })).results, []);
    const { error } = await post("/v1/rerank", { query, documents: ["a", { image: "b" }] });
    assert.equal(error.param, "documents[1]");
    assert.match((await post("/v1/embeddings", { input: "a" })).error.message, /no embedding/i);
  });
});
