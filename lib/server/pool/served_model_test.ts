import assert from "node:assert/strict";
import { babbles, says } from "../../runtimes/scripted.ts";
import { scriptedDeployment, scriptedServer, until } from "../testing.ts";

Deno.test("under a limit on memory, the next engine loads only after the last has ended", async () => {
  const gate = Promise.withResolvers<void>();
  const options = { script: says("old"), memoryLimited: true, onStep: () => gate.promise };
  await using server = await scriptedServer(options);
  const early = server.complete({ prompt: "?" });
  await until(() => server.model.busy);
  const next = scriptedDeployment({ script: says("new") });
  const order: string[] = [];
  server.model.on("outcome", () => order.push("answered"));
  const replaced = server.model.replace({
    ...next,
    launch: (listener) => (order.push("loaded"), next.launch(listener)),
  });
  const late = server.complete({ prompt: "?" });
  gate.resolve();
  await replaced;
  assert.deepEqual([(await early).text, (await late).text], ["old", "new"]);
  assert.deepEqual(order, ["answered", "loaded", "answered"]);

  const broken = { ...next, launch: () => Promise.reject(new Error("no such file")) };
  await assert.rejects(server.model.replace(broken), /no such file/);
  assert.equal((await server.complete({ prompt: "again?" })).text, "new");
});

Deno.test("under a limit on memory, the queue is bounded by the size of its requests", async () => {
  const gate = Promise.withResolvers<void>();
  const options = { script: babbles, memoryLimited: true, onStep: () => gate.promise };
  await using server = await scriptedServer(options);
  const large = { prompt: "x", max_tokens: 1, grammar: `root ::= "a"\n#${"-".repeat(500_000)}\n` };
  const admitted = [server.complete(large), server.complete(large)];
  await until(async () => await server.metric("(queue_depth|slots_busy)") === 2);
  assert.equal((await server.refusal("/v1/completions", large)).code, "queue_full");
  gate.resolve();
  await Promise.all(admitted);
  await server.complete(large);
});

Deno.test("a queue that is full of batch work refuses more of it, but not interactive work", async () => {
  const gate = Promise.withResolvers<void>();
  const options = { script: babbles, slots: 1, maxQueue: 1, onStep: () => gate.promise };
  await using server = await scriptedServer(options);
  const batch = { prompt: "x", priority: "batch" };
  const admitted = [batch, batch, { prompt: "y" }].map((body) => server.complete(body));
  await until(async () => await server.metric("(queue_depth|slots_busy)") === 3);
  const refused = await server.post("/v1/completions", batch);
  assert.deepEqual([refused.status, refused.headers.get("Retry-After")], [429, "1"]);
  gate.resolve();
  await Promise.all(admitted);
});

Deno.test("an engine that throws fails its stream clearly, and the next request works", async () => {
  let steps = 0;
  const onStep = () => assert.ok(++steps !== 3, "lost the device");
  await using server = await scriptedServer({ script: babbles, onStep });
  const stream = await server.client.completions.create({
    model: "scripted",
    prompt: "x",
    stream: true,
  });
  await assert.rejects(
    Array.fromAsync(stream),
    ({ message }) =>
      /crashed and is restarting/.test(message) && !message.includes("lost the device"),
  );
  assert.equal((await server.complete({ prompt: "x" })).text.length, 16);
  assert.equal(await server.metric("engine_restarts_total"), 1);
});

Deno.test("queued requests outlive a crash, and one that crashes every engine fails alone", async () => {
  const gate = Promise.withResolvers<void>();
  const onStep = async (feeds) => {
    await gate.promise;
    assert.ok(feeds.every(({ tokens }) => tokens.length < 20), "lost the device");
  };
  await using server = await scriptedServer({ script: says("fine"), slots: 1, onStep });
  const poison = server.refusal("/v1/completions", { prompt: "z".repeat(30) });
  await until(() => server.model.busy);
  const queued = ["a?", "b?", "c?"].map((prompt) => server.complete({ prompt }));
  await until(async () => await server.metric("(queue_depth|slots_busy)") === 4);
  gate.resolve();
  assert.equal((await poison).code, "engine_crashed");
  assert.deepEqual((await Promise.all(queued)).map(({ text }) => text), Array(3).fill("fine"));
  assert.equal(await server.metric("engine_restarts_total"), 2);
});
