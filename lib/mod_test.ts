import assert from "node:assert/strict";
import { tempHome } from "./base/testing.ts";
import * as lathe from "./mod.ts";
import { tinyCheckpoint } from "./model/testing.ts";

Deno.test("the public API compiles, scores and serves a model, and exports no more than it promises", async () => {
  await using home = await tempHome();
  assert.deepEqual(Object.keys(lathe), [
    "InputError",
    "LimitError",
    "compile",
    "evaluate",
    "optimize",
    "plan",
    "profile",
    "serve",
  ]);
  await assert.rejects(lathe.serve(), lathe.InputError);
  const model = await tinyCheckpoint(home.path);
  const { path } = await lathe.compile(model, { precision: "q8", method: "quick" });
  const { tokens, kl } = await lathe.evaluate(path, { baseline: model, max_tokens: 100 });
  assert.ok(tokens === 99 && kl > 0 && kl < 0.01);
  const server = await lathe.serve({ targets: [path], port: 0 });
  try {
    assert.equal((await (await fetch(`${server.url}/v1/models`)).json()).data[0].id, "tiny-gpt2");
  } finally {
    await server.close();
  }
});
