import assert from "node:assert/strict";
import { join } from "node:path";
import { shippedPath } from "../base/paths.ts";
import { runLathe, tempHome } from "../base/testing.ts";
import * as lathe from "../mod.ts";
import { writeSyntheticCheckpoint } from "../model/synthetic.ts";
import { TINY_CONFIGS, tinyCheckpoint } from "../model/testing.ts";
import { readResult, saveResult, storedPathOf } from "../optimize/choice.ts";
import { writeServing } from "../optimize/serving.ts";
import { compile } from "../variant/compile.ts";
import { exportFor } from "../export/export.ts";
import { serve } from "./serve.ts";

const SETTINGS = { threads: 1, sequences: 1, context_tokens: 64, gpu_layers: 0, engine: "lathe" };

async function sizesOf(options) {
  await using server = await serve({ ...options, port: 0 });
  return server.models.map(({ options, info }) => [options.slots, info.contextTokens]);
}

Deno.test("the library's serve refuses an unknown option, and takes every flag of the command", async () => {
  await using _home = await tempHome();
  await assert.rejects(lathe.serve({ apiKey: "k", model: false, port: 0 }), {
    name: "InputError",
    message: "There is no option apiKey: did you mean api_key?",
  });
  await assert.rejects(lathe.serve({ model: false, text: "a.txt" }), /need a budget/);
  const origin = "https://app.example";
  const server = await lathe.serve({ model: false, port: 0, api_key: "k", cors_origin: origin });
  try {
    const ask = async (headers) => {
      const response = await fetch(`${server.url}/v1/models`, { headers });
      await response.text();
      return [response.status, response.headers.get("access-control-allow-origin")];
    };
    assert.equal((await ask({}))[0], 401);
    assert.deepEqual(await ask({ "x-api-key": "k", origin }), [200, origin]);
  } finally {
    await server.close();
  }
});

Deno.test("each target keeps its own settings, however it is named", async () => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "llama");
  const { id, path } = await compile(model, { runtime: "gguf" });
  const folder = join(home.path, "exported");
  await exportFor(id, folder);
  const kept = { format: 1, runtime: "gguf", concurrency: 3, memory_limited: false, slots: 3 };
  await writeServing(folder, { ...kept, settings: SETTINGS });
  const stored = await readResult(shippedPath("lib/optimize/testdata/choice_v1.json"));
  const settings = { ...SETTINGS, context_tokens: 96 };
  const result = {
    ...stored,
    choice: { ...stored.choice, path, runtime: "gguf", settings },
    report: join(home.path, "reports", "key.html"),
  };
  await saveResult("key", result);

  const targets = [folder, id.slice(0, 6), "choice", storedPathOf(result)];
  assert.deepEqual(await sizesOf({ targets }), [[3, 64], [4, 256], [4, 96], [4, 96]]);
  await assert.rejects(serve({ targets: ["0123abc"] }), /No cached variant has the id "0123abc"/);
  const { stdout } = await runLathe(["measure", "choice", "--seconds", "0.01", "--json"]);
  assert.partialDeepStrictEqual(JSON.parse(stdout), { path, threads: 1 });
});

Deno.test("a choice under a limit on memory is served with the slots and context that were measured", async (t) => {
  await using home = await tempHome();
  const model = join(home.path, "long");
  await writeSyntheticCheckpoint(model, { ...TINY_CONFIGS.llama, max_position_embeddings: 8192 });
  const { path } = await compile(model, { runtime: "gguf" });
  const quick = { max_builds: 0, max_tokens: 64, threads: 1, output_tokens: 8, concurrency: 2 };
  const result = await lathe.optimize({
    model: path,
    max_memory: "8GiB",
    context_tokens: 300,
    ...quick,
  });
  const { capacity, measured } = result.choice;

  await t.step("the limit is held against a whole server", async () => {
    assert.partialDeepStrictEqual(capacity, { slots: 2, context_tokens: 300, basis: "measured" });
    assert.ok(capacity.memory_bytes > measured.peak_memory_bytes);
    assert.match(result.reasons.join(), /2 slots and a context of 300 tokens.*takes at most/);
    assert.doesNotMatch(result.reasons.join(), /Pruning/);
    assert.deepEqual(await sizesOf({}), [[2, 300]]);
  });

  await t.step(
    "a choice of an earlier release is measured, and shortened, before it is served",
    async () => {
      const { capacity: _, ...choice } = result.choice;
      const settings = { ...choice.settings, context_tokens: 1536 };
      const limits = { max_memory_bytes: measured.peak_memory_bytes };
      await saveResult("old", { ...result, limits, choice: { ...choice, settings } });
      assert.deepEqual(await sizesOf({}), [[2, 1024]]);
    },
  );
});
