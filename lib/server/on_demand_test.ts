import assert from "node:assert/strict";
import { join } from "node:path";
import { shippedPath } from "../base/paths.ts";
import { tempHome, withEnv } from "../base/testing.ts";
import { serve } from "../jobs/serve.ts";
import { filesIn, mockHub } from "../model/hub_testing.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { readResult, saveResult } from "../optimize/choice.ts";
import { compile } from "../variant/compile.ts";
import { caller } from "./testing.ts";

Deno.test("local models load by name, a choice with its settings and draft, and nothing else does", async () => {
  await using home = await tempHome();
  await using hub = await mockHub();
  using _ = withEnv({ OLLAMA_MODELS: join(home.path, "none") });
  const folder = await tinyCheckpoint(home.path, "llama");
  hub.add("me/tiny", filesIn(folder));
  const { path } = await compile(folder, { precision: "q8", method: "quick" });
  const stored = await readResult(shippedPath("lib/optimize/testdata/choice_v1.json"));
  const settings = { threads: 1, sequences: 1, context_tokens: 96, gpu_layers: 0, engine: "lathe" };
  const choice = { ...stored.choice, path, runtime: "gguf", settings };
  await saveResult("key", { ...stored, limits: {}, choice, draft: { path } });

  await using server = await serve({ on_demand: true, max_memory: "1GiB", threads: 1, port: 0 });
  const { complete, get, refusal } = caller(server.url);
  const listed = async () => (await get("/v1/models")).data.map(({ id, loaded }) => [id, loaded]);
  assert.deepEqual(await listed(), [["choice", false], ["tiny-llama:q8", false]]);
  for (const model of [path, folder, "me/tiny"]) {
    assert.equal((await refusal("/v1/completions", { model, prompt: "x" })).status, 404);
  }
  assert.deepEqual(hub.requests, []);

  assert.equal(
    (await complete({ model: "tiny-llama:choice", prompt: "x" })).model,
    "tiny-llama:q8",
  );
  const loaded = await get("/v1/models/tiny-llama:q8");
  assert.partialDeepStrictEqual(loaded, { context_tokens: 96, draft: "tiny-llama" });

  await server.pool.pull("me/tiny");
  const requests = hub.requests.length;
  assert.ok((await complete({ model: "me/tiny", prompt: "the rain" })).text);
  assert.equal(hub.requests.length, requests);
  await assert.rejects(server.pool.remove("tiny-llama"), /give that name/);
  await server.pool.remove("tiny-llama:q8");
  assert.deepEqual(await listed(), [["me/tiny", true], ["me/tiny:f32", false]]);
});

Deno.test("--on-demand refuses what it could not honour", async () => {
  await using _home = await tempHome();
  await assert.rejects(serve({ on_demand: true, max_memory: "10MiB" }), /raise --max-memory/);
  await assert.rejects(serve({ on_demand: true, max_latency_ms: 5 }), /any budget but/);
  await assert.rejects(serve({ idle_minutes: 1 }), /needs --on-demand/);
});
