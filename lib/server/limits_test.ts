import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { tempHome } from "../base/testing.ts";
import { babbles } from "../runtimes/scripted.ts";
import { listen } from "./listen.ts";
import { caller, rawPost, scriptedServer, until } from "./testing.ts";

const LOOPBACK = { host: "127.0.0.1", port: 0 };
const messages = [{ role: "user" as const, content: "Hello" }];

Deno.test("the official client's abort cancels a request that is not streamed", async () => {
  const gate = Promise.withResolvers<void>();
  await using server = await scriptedServer({ script: babbles, onStep: () => gate.promise });
  await using http = await listen(server.app.fetch, LOOPBACK);
  const stop = new AbortController();
  const answer = caller(http.url).client.chat.completions
    .create({ model: "scripted", messages, user: "u".repeat(5000) }, { signal: stop.signal });
  await until(() => server.model.busy);
  stop.abort();
  await assert.rejects(answer);
  await until(() => !server.model.busy).finally(gate.resolve);
  assert.equal(await server.metric("requests_total.*cancelled"), 1);
});

Deno.test("an answer with too many log probabilities must be streamed, and is never cut short", async () => {
  await using server = await scriptedServer({ script: babbles });
  const body = { messages, n: 64, logprobs: true, top_logprobs: 20 };
  const error = await server.refusal("/v1/chat/completions", { ...body, max_tokens: 4000 });
  assert.deepEqual([error.status, error.param], [400, "max_tokens"]);
  assert.match(error.message, /344064 log probabilities.*131072.*max_tokens to 97/);
  const stream = await server.post("/v1/chat/completions", { ...body, stream: true });
  assert.equal(stream.status, 200);
  await stream.body!.cancel();
  const late = await server.refusal("/v1/chat/completions", body);
  assert.deepEqual([late.status, late.param], [400, "max_tokens"]);
});

Deno.test("a stream that nobody reads is dropped, and one that is read is not", async () => {
  await using server = await scriptedServer({ script: babbles });
  const body = { prompt: "x", n: 4, max_tokens: 250, logprobs: 20, stream: true };
  const unread = await server.post("/v1/completions", body);
  await until(() => !server.model.busy);
  assert.ok(await server.metric("generated_tokens_total") < 800);
  assert.match(await unread.text(), /^data: \{"error".*"stream_unread"\}\}\n\n$/);
  const read = await (await server.post("/v1/completions", body)).text();
  assert.equal(read.match(/"finish_reason":"length"/g)!.length, 4);
});

Deno.test("a connection is closed when its client stops reading, not when its answer is slow", async () => {
  let cancelled = false;
  const endless = () =>
    new ReadableStream({
      pull: (controller) => controller.enqueue(new Uint8Array(2 ** 16)),
      cancel: () => void (cancelled = true),
    });
  await using http = await listen(
    async ({ method }) => new Response(method === "POST" ? endless() : await sleep(200, "late")),
    { ...LOOPBACK, stallMs: 30 },
  );
  assert.equal(await (await fetch(http.url)).text(), "late");
  using _socket = await rawPost(http.url, "/", {});
  await until(() => cancelled);
});

Deno.test("more choices than the queue could ever hold are a 400", async () => {
  await using server = await scriptedServer({ script: babbles, slots: 2, maxQueue: 3 });
  const error = await server.refusal("/v1/completions", { prompt: "x", n: 6 });
  assert.deepEqual([error.status, error.param], [400, "n"]);
  assert.equal((await server.complete({ prompt: "x", n: 5 })).choices.length, 5);
});

Deno.test("every route that takes a body accepts its own example", async () => {
  await using _home = await tempHome();
  await using server = await scriptedServer({ script: babbles });
  const { paths } = await server.get("/openapi.json");
  const headers = { "Content-Type": "application/json" };
  for (const [path, { post }] of Object.entries(paths)) {
    if (!post?.requestBody) continue;
    const { example } = post.requestBody.content["application/json"];
    assert.ok(example, path);
    // One profiles the host and some need other kinds of model, so other tests send them.
    if (/policy\/recommend|embed|rerank/.test(path)) continue;
    const response = await server.post(path, example, { headers });
    assert.equal(response.status, 200, `${path}: ${await response.text()}`);
  }
});
