import assert from "node:assert/strict";
import { setImmediate } from "node:timers/promises";
import { tempHome } from "../../base/testing.ts";
import { tinyCheckpoint } from "../../model/testing.ts";
import { compile } from "../../variant/compile.ts";
import { longPromptEncoder } from "./long_prompts.ts";

Deno.test("a hang-up ends the tokenizing of a long prompt, begun or not", async () => {
  await using home = await tempHome();
  const encode = longPromptEncoder(await compile(await tinyCheckpoint(home.path, "llama")));
  const stop = new AbortController();
  const both = Promise.allSettled([1, 2].map(() => encode("ab".repeat(500_000), stop.signal)));
  await setImmediate();
  stop.abort();
  assert.deepEqual(await both, Array(2).fill({ status: "rejected", reason: stop.signal.reason }));
});
