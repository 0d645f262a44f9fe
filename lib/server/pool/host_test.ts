// Each test runs on real engines, with the logits replaced by a script so that the right answer is
// known exactly.
import assert from "node:assert/strict";
import { tempHome } from "../../base/testing.ts";
import { CHUNK_TOKENS } from "../../generate/scheduler.ts";
import { tinyCheckpoint } from "../../model/testing.ts";
import { babbles } from "../../runtimes/scripted.ts";
import { compile } from "../../variant/compile.ts";
import { loadVariant } from "../../variant/target.ts";
import { listen } from "../listen.ts";
import { heldSteps, rawPost, scriptedServer, type TestOptions, until } from "../testing.ts";

type Server = Awaited<ReturnType<typeof scriptedServer>>;
type Open = (options: TestOptions) => Promise<Server>;
const cases: [string, (open: Open) => Promise<void>][] = [];
const test = (claim: string, body: (open: Open) => Promise<void>) => cases.push([claim, body]);

test("a prompt past the context is refused, and a full context ends with length", async (open) => {
  await using server = await open({ script: babbles });
  const error = await server.refusal("/v1/completions", { prompt: Array(400).fill(5) });
  assert.deepEqual([error.status, error.code], [400, "context_length_exceeded"]);
  assert.match(error.message, /maximum context length is 256 tokens.* 400 tokens/);
  const answer = await server.complete({ prompt: Array(250).fill(5), max_tokens: 100 });
  assert.deepEqual([answer.finish_reason, answer.usage.total_tokens], ["length", 256]);
});

test("a closed socket frees its slot within a step, in any phase", async (open) => {
  const engine = heldSteps();
  const middleware = { apiKey: "k", corsOrigins: ["https://a.example"], log() {} };
  await using server = await open({ script: babbles, slots: 1, ...engine, ...middleware });
  await using http = await listen(server.app.fetch, { host: "127.0.0.1", port: 0 });
  let cancelled = 0;
  server.model.on("outcome", (outcome) => cancelled += Number(outcome === "cancelled"));
  const call = async (fields: object) => {
    // As long as the official client's requests, which do not arrive in one piece.
    const body = { max_tokens: 50, priority: "batch", cache_prompt: false, user: "u".repeat(2000) };
    const socket = await rawPost(http.url, "/v1/completions", { ...body, ...fields }, "k");
    return async () => {
      const before = cancelled;
      socket.close();
      await until(() => cancelled === before + 1);
    };
  };
  for (const stream of [false, true]) {
    for (const prompt of ["decode", "prefill ".repeat(25)]) {
      const start = engine.limit = engine.steps.length;
      const hangUp = await call({ prompt, stream });
      await engine.runTo(start + 2);
      const hangUpQueued = await call({ prompt: "queued", stream });
      await until(() => server.model.load.running + server.model.load.waiting === 2);
      await hangUpQueued();
      await hangUp();
      engine.limit = Infinity;
      await until(() => server.model.load.running + server.model.load.waiting === 0);
      assert.equal(engine.steps.length, start + 3);
    }
  }
  assert.equal(cancelled, 8);
});

test("a seed gives the same text alone and in company, and no seed does not", async (open) => {
  await using server = await open({ script: babbles });
  const ask = async (seed?: number) =>
    (await server.complete({ prompt: "x", temperature: 1, max_tokens: 30, seed }, {
      headers: { "Cache-Control": "no-cache" },
    })).text;
  const alone = await ask(7);
  const texts = await Promise.all([ask(), ask(7), ask(8), ask()]);
  assert.equal(texts[1], alone);
  assert.equal(new Set(texts).size, 4);
});

test("interactive work takes a slot at once, and the evicted job loses nothing", async (open) => {
  const engine = heldSteps();
  await using server = await open({ script: babbles, slots: 2, ...engine });
  const init = { headers: { "Cache-Control": "no-cache" } };
  const request = { priority: "batch", max_tokens: 30, temperature: 1, seed: 1 };
  const batch = (prompt: string) =>
    // A repeat that may draw on earlier answers would end in too few steps.
    server.complete({ prompt, ...request, cache_prompt: false }, init);
  const expected = [(await batch("a")).text, (await batch("b")).text];
  // One interloper leaves the evicted job its cache, and two take it.
  for (const n of [1, 2]) {
    const start = engine.limit = engine.steps.length;
    const jobs = Promise.all([batch("a"), batch("b")]);
    await engine.runTo(start + 5);
    const urgent = server.complete({ prompt: "HI", max_tokens: 3, n, cache_prompt: false }, init);
    await until(() => server.model.load.waiting === n);
    engine.limit = Infinity;
    await urgent;
    assert.deepEqual((await jobs).map(({ text }) => text), expected);
    assert.ok(engine.steps[start + 6].every(({ tokens }) => tokens.at(-1) === 73));
  }
  assert.equal(await server.metric("preemptions_total"), 3);
});

test("a long batch prompt delays interactive work by one chunk", async (open) => {
  const engine = heldSteps();
  await using server = await open({ script: babbles, ...engine });
  engine.limit = 0;
  const long = server.complete({ prompt: "x".repeat(240), priority: "batch" });
  await engine.runTo(1);
  const short = server.complete({ prompt: "hi" });
  await until(() => server.model.load.waiting === 1);
  engine.limit = Infinity;
  await Promise.all([long, short]);
  const sizes = engine.steps.slice(0, 3).map((feeds) => feeds.map(({ tokens }) => tokens.length));
  assert.deepEqual(sizes, [[CHUNK_TOKENS.batch], [CHUNK_TOKENS.batch], [2]]);
});

test("one slot comes back after each of 50 requests, half of them aborted", async (open) => {
  await using server = await open({ script: babbles, slots: 1, maxQueue: 0 });
  for (let i = 0; i < 50; i++) {
    const body = { prompt: `${i}`, stream: true, max_tokens: i % 2 ? 200 : 3 };
    const response = await server.post("/v1/completions", body);
    if (i % 2) await response.body!.cancel();
    else assert.match(await response.text(), /"length".*\[DONE\]/s);
  }
  await until(async () => await server.metric("slots_busy") === 0);
  assert.equal(await server.metric("requests_total.*cancelled"), 25);
  assert.equal(await server.metric("requests_total.*completed"), 25);
});

test("slots with a gap between them share one forward pass", async (open) => {
  const engine = heldSteps();
  await using server = await open({ script: babbles, ...engine });
  await Promise.all(
    [9, 1, 9].map((max_tokens, i) => server.complete({ prompt: `${i}`, max_tokens })),
  );
  const sequences = engine.steps.map((feeds) => feeds.map(({ sequence }) => sequence).join());
  assert.deepEqual(sequences, ["0,1,2", ...Array(8).fill("0,2")]);
});

for (const runtime of ["onnx", "gguf"] as const) {
  Deno.test(`slots and caches on ${runtime}`, async (t) => {
    await using home = await tempHome();
    const variant = await compile(await tinyCheckpoint(home.path, "llama"), { runtime });
    const open: Open = async (options) => {
      const sequences = (options.slots ?? 4) + 1;
      const model = await loadVariant(variant, { threads: 1, sequences });
      return await scriptedServer({ ...options, under: model.engine });
    };
    for (const [claim, body] of cases) await t.step(claim, () => body(open));
  });
}
