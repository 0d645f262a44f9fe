import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { babbles } from "../runtimes/scripted.ts";
import { scriptedServer } from "./testing.ts";

Deno.test("a body that is not UTF-8 is a 400, and one with a byte order mark is taken", async () => {
  await using server = await scriptedServer({ script: babbles });
  const json = '{"prompt": "café", "echo": true, "max_tokens": 0}';
  for (const encoding of ["latin1", "utf16le"] as const) {
    const body = Buffer.from(`\uFEFF${json}`.slice(encoding === "latin1" ? 1 : 0), encoding);
    const { status, message } = await server.refusal("/v1/completions", null, { body });
    assert.deepEqual([status, /not UTF-8/.test(message)], [400, true]);
  }
  assert.equal((await server.complete({}, { body: `\uFEFF${json}` })).text, "café");
});

Deno.test("a long grammar with many quotes is taken", async () => {
  await using server = await scriptedServer({ script: babbles });
  const grammar = `root ::= "ok"\n# ${'"'.repeat(59_000)}\n`;
  assert.equal((await server.complete({ prompt: "x", grammar })).text, "ok");
});

Deno.test("every digit of a seed counts, and its spelling does not", async () => {
  await using server = await scriptedServer({ script: babbles });
  const texts = [];
  for (const seed of ["18446744073709551615", "18446744073709551614", "7", "7.0"]) {
    const body = `{"prompt": "x", "temperature": 1.0, "seed": ${seed}}`;
    texts.push((await server.complete({}, { body })).text);
  }
  assert.deepEqual(texts.map((text) => texts.indexOf(text)), [0, 1, 2, 2]);
  assert.equal((await server.refusal("/infer", { prompt: "x", seed: 1.5 })).param, "seed");
});
