import assert from "node:assert/strict";
import * as fc from "fast-check";
import { slicedJson } from "./sliced_json.ts";

Deno.test("sliced JSON is what JSON.stringify writes, with an iterator as an array", async () => {
  const lists = fc.array(fc.jsonValue({ maxDepth: 3 }), { maxLength: 70, size: "max" });
  await fc.assert(
    fc.asyncProperty(lists, async (list) => {
      const value = { absent: undefined, list, late: list.values() };
      const text = await new Response(slicedJson(value)).text();
      assert.equal(text, JSON.stringify({ list, late: list }));
    }),
    { seed: 1, numRuns: 30 },
  );
});

Deno.test("other work is done while a slow answer is written", async () => {
  let isHeard = false;
  function* untilHeard() {
    setTimeout(() => isHeard = true);
    for (const deadlineMs = Date.now() + 30_000; !isHeard && Date.now() < deadlineMs;) yield 0;
    yield isHeard;
  }
  assert.equal((await new Response(slicedJson(untilHeard())).json()).at(-1), true);
});
