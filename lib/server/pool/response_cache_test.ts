import assert from "node:assert/strict";
import { babbles } from "../../runtimes/scripted.ts";
import { ResponseCache } from "./response_cache.ts";
import { scriptedServer } from "../testing.ts";

Deno.test("only repeats that are deterministic come from the cache, which no-cache bypasses", async () => {
  let steps = 0;
  await using server = await scriptedServer({ script: babbles, onStep: () => void steps++ });
  const computes = async (body: object, headers = {}) => {
    const before = steps;
    await (await server.post("/v1/completions", { prompt: "x", ...body }, { headers })).text();
    return steps > before;
  };
  for (const body of [{ temperature: 0 }, { seed: 1 }, { seed: 2 }]) {
    assert.deepEqual([await computes(body), await computes({ ...body, stream: true })], [
      true,
      false,
    ]);
    assert.ok(await computes(body, { "Cache-Control": "no-cache" }));
  }
  assert.deepEqual([await computes({}), await computes({})], [true, true]);
  assert.equal(await server.metric("cache_hits_total"), 3);

  const cache = new ResponseCache(8 * 2 ** 20);
  for (let i = 0; i <= 100; i++) {
    const recording = cache.record(`${i}`);
    recording.add({ type: "delta", index: 0, text: "x".repeat(i < 100 ? 100_000 : 2_000_000) });
    recording.save();
  }
  assert.deepEqual(["0", "99", "100"].map((key) => !!cache.get(key)), [false, true, false]);
});
