import assert from "node:assert/strict";
import { Hono } from "hono";
import { says } from "../../runtimes/scripted.ts";
import { createApp } from "../app.ts";
import { requireOwner } from "../guard.ts";
import { caller, scriptedDeployment, until } from "../testing.ts";
import { pooled, sizeWithin } from "./memory_need.ts";
import { ModelPool } from "./pool.ts";
import { ServedModel } from "./served_model.ts";

/** Each model says its own name, and there is room for two. */
function threeModels({ onStep = () => {}, ...settings } = {}) {
  const inMemory = new Set();
  const seen = { most: 0 };
  const store = {
    list: () =>
      Promise.resolve(
        ["a", "b", "c", "huge", "broken"].map((name) => ({ name, kind: "language", digest: "0" })),
      ),
    prepare({ name }) {
      const { details, launch } = scriptedDeployment({ script: says(name), onStep });
      const counted = async (listener) => {
        assert.notEqual(name, "broken", "it is cut short");
        seen.most = Math.max(seen.most, inMemory.add(name).size);
        const host = await launch(listener);
        return { ...host, close: () => host.close().then(() => void inMemory.delete(name)) };
      };
      const bytes = name === "huge" ? 3 : 1;
      const options = { name, slots: 4, maxQueue: 64, memoryBytes: bytes };
      const start = () => new ServedModel(options, { details, launch: counted });
      return Promise.resolve({ bytes, start });
    },
  };
  const pool = new ModelPool([], { store, limitBytes: 2, idleMs: Infinity, ...settings });
  const app = createApp({ pool });
  const server = caller("http://localhost", async (url, init) => await app.request(url, init));
  const ask = async (model, init?) => (await server.complete({ model, prompt: "?" }, init)).text;
  return { ...server, ask, pool, inMemory, seen, [Symbol.asyncDispose]: () => pool.close() };
}

Deno.test("eight clients of three models, with room for two, each get their own model's answer", async () => {
  await using server = threeModels();
  await Promise.all(Array.from({ length: 8 }, async (_, client) => {
    for (let turn = 0; turn < 5; turn++) {
      const model = "abc"[(client + turn * (1 + client % 2)) % 3];
      assert.equal(await server.ask(turn ? model : `${model.toUpperCase()}:latest`), model);
    }
  }));
  assert.equal(server.seen.most, 2);
  assert.ok(await server.metric("loads_total") > 3);
  assert.equal(await server.metric("requests_total"), 40);
  const listed = (await server.get("/v1/models")).data.filter(({ loaded }) => loaded);
  assert.deepEqual(new Set(listed.map(({ id }) => id)), server.inMemory);
});

Deno.test("a stream holds its model, and a client that leaves the wait holds nothing", async () => {
  const gate = Promise.withResolvers<void>();
  await using server = threeModels({ limitBytes: 1, maxQueue: 1, onStep: () => gate.promise });
  const stream = await server.post("/v1/completions", { model: "a", prompt: "?", stream: true });
  const leaving = new AbortController();
  const left = server.pool.acquire("b", { signal: leaving.signal });
  await assert.rejects(server.pool.acquire("c"), { code: "queue_full" });
  leaving.abort();
  await assert.rejects(left, { code: "cancelled" });
  const next = server.ask("c");
  assert.deepEqual([...server.inMemory], ["a"]);
  gate.resolve();
  assert.match(await stream.text(), /"text":"a".*\[DONE\]/s);
  assert.equal(await next, "c");
  assert.equal(await server.metric("loads_total"), 2);
});

Deno.test("under a limit on memory, the bodies that wait for a model are bounded", async () => {
  await using server = threeModels({ limitBytes: 1, memoryLimited: true });
  const held = await server.pool.acquire("a");
  const large = () => server.pool.acquire("b", { bodyBytes: 5 * 2 ** 20 });
  const first = large();
  await assert.rejects(large(), { code: "queue_full" });
  held[Symbol.dispose]();
  assert.equal((await first).model.options.name, "b");
});

Deno.test("an idle model is unloaded when its time is up, which a request can set", async () => {
  await using server = threeModels({ idleMs: 1 });
  (await server.pool.acquire("a", { keepAliveMs: Infinity }))[Symbol.dispose]();
  await server.ask("b");
  await until(() => !server.inMemory.has("b"));
  assert.deepEqual(server.pool.loaded.map(({ expiresMs }) => expiresMs), [Infinity]);
  await server.pool.unload("a");
  assert.equal(server.inMemory.size, 0);
});

Deno.test("a model that is too large, broken or unknown is refused, and holds no room", async () => {
  await using server = threeModels();
  const refusal = (model) => server.refusal("/v1/completions", { model, prompt: "?" });
  assert.partialDeepStrictEqual(await refusal("huge"), { status: 400, code: "model_too_large" });
  assert.match((await refusal("broken")).message, /did not load: it is cut short/);
  for (const name of ["../outside.gguf", "/outside.gguf", "__proto__"]) {
    const { status, message } = await refusal(name);
    assert.equal(status, 404);
    assert.doesNotMatch(message, /outside|\//);
  }
  assert.deepEqual([await server.ask("a"), await server.ask("b")], ["a", "b"]);
  assert.equal(server.inMemory.size, 2);
});

Deno.test("slots go to leave room for other models, and the context only to fit at all", () => {
  const bytesOf = ({ slots, contextTokens }) => 1000 + slots * contextTokens;
  const size = (roomBytes, fixed = {}) =>
    Object.values(sizeWithin(roomBytes, { slots: 4, contextTokens: 4096 }, fixed, bytesOf));
  assert.deepEqual([40_000, 20_000, 6000, 2500, 1].map((bytes) => size(bytes)), [
    [4, 4096],
    [2, 4096],
    [1, 4096],
    [1, 1024],
    [1, 512],
  ]);
  assert.deepEqual([size(6000, { slots: 4 }), size(1, { contextTokens: 99 })], [[4, 1024], [
    1,
    99,
  ]]);
});

Deno.test("with no key, only a local program or the server's own page is its owner", async () => {
  const isOwner = async (headers, remoteAddress = "127.0.0.1", needsKey = false) => {
    const app = new Hono().get("/", (c) => (requireOwner(c, { needsKey }), c.body(null)))
      .onError((_, c) => c.body(null, 403));
    const env = { incoming: { socket: { remoteAddress } } };
    return (await app.request("http://localhost:8000/", { headers }, env)).ok;
  };
  assert.ok(await isOwner({}) && await isOwner({ origin: "http://localhost:8000" }, "::1"));
  assert.ok(await isOwner({}, "192.0.2.1", true));
  assert.ok(!await isOwner({}, "192.0.2.1"));
  for (
    const headers of [
      { origin: "https://app.example" },
      { origin: "null" },
      { host: "app.example", origin: "http://app.example" },
      { "x-forwarded-for": "192.0.2.1" },
    ]
  ) assert.ok(!await isOwner(headers), JSON.stringify(headers));
});

Deno.test("a trained variant that is served alone answers to any name", async () => {
  const model = (name, hasTask) =>
    new ServedModel(
      { name, hasTask, slots: 1, maxQueue: 0 },
      scriptedDeployment({ script: says("") }),
    );
  const [trained, plain] = [model("trained", true), model("plain", false)];
  const find = (...models) => new ModelPool(models).find("gpt-4o-mini", "language");
  assert.equal((await find(trained)).name, "trained");
  await assert.rejects(find(plain), { status: 404 });
  await assert.rejects(find(trained, plain), { status: 404 });
  await Promise.all([trained.close(), plain.close()]);
});

Deno.test("a pool keeps every slot, and grows to the model's context where there is room", () => {
  const bytesOf = ({ slots, contextTokens, cacheTokens = slots * contextTokens }) =>
    1000 + cacheTokens;
  const size = (roomBytes) => {
    const apart = sizeWithin(roomBytes, { slots: 4, contextTokens: 4096 }, {}, bytesOf);
    const own = pooled(apart, { slots: 4, contextTokens: 32_768 }, roomBytes, bytesOf);
    assert.ok(bytesOf(own) <= roomBytes);
    return Object.values(own);
  };
  assert.deepEqual(size(1e6), [4, 32_768, 5 * 32_768]);
  assert.deepEqual(size(2e5), [4, 32_768, 48_640]);
  assert.deepEqual(size(1e4), [4, 8192, 8192]);
  assert.deepEqual(size(3500), [4, 2048, 2048]);
});
