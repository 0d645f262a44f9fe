import assert from "node:assert/strict";
import { join } from "node:path";
import { runLathe, tempHome } from "../lib/base/testing.ts";
import { startServer } from "./bench/shared/serving_client.ts";
import { tinyGguf } from "../lib/runtimes/gguf/testing.ts";
import { tinyEmbedder } from "../lib/embed/testing.ts";
import { tinyCheckpoint } from "../lib/model/testing.ts";
import { serve } from "../lib/server/serve.ts";
import { caller, until } from "../lib/server/testing.ts";

const LONG = { prompt: "x", max_tokens: 250, ignore_eos: true, n: 12 };

Deno.test("a checkpoint and a GGUF file are served together, and outlive a killed engine", async () => {
  await using home = await tempHome();
  const targets = [await tinyCheckpoint(home.path, "llama"), await tinyGguf(home.path, "llama")];
  await using server = await serve({ targets, port: 0, settings: { threads: 1 } });
  const { client, complete, get, post, refusal } = caller(server.url);
  const advice = await (await post("/policy/recommend", {})).json();
  assert.equal(advice.baseline.model, targets[0]);
  const names = (await client.models.list()).data.map(({ id }) => id);
  assert.deepEqual(names, ["tiny-llama", "llama-f32.gguf"]);
  assert.deepEqual(await get("/health"), { status: "ok", model_loaded: true });
  assert.match((await refusal("/infer", { prompt: "x" })).message, /Name a model/);
  const text = async (model: string) =>
    (await complete({ model, prompt: "the rain" }, { headers: { "Cache-Control": "no-cache" } }))
      .text;
  const expected = await text(names[0]);
  assert.ok(expected);
  for (const [index, model] of names.entries()) {
    const stream = await client.completions.create({ ...LONG, model, stream: true });
    const read = async () => {
      let pid = server.models[index].info?.pid;
      for await (const _ of stream) pid &&= Deno.kill(pid, "SIGKILL");
    };
    await assert.rejects(read, /The engine crashed/);
    assert.deepEqual(await Promise.all(names.map(text)), [expected, expected]);
  }
});

Deno.test("SIGTERM lets a stream finish, turns new work away, and exits with 0", async () => {
  await using home = await tempHome();
  await using server = await startServer([await tinyGguf(home.path, "llama"), "--threads", "1"]);
  const { client, refusal } = caller(server.url);
  const stream = await client.completions.create({ ...LONG, model: "", stream: true });
  const stopped = server.stop();
  await until(() => server.log.some((line) => line.includes('"event":"draining"')));
  assert.equal((await refusal("/infer", { prompt: "x" })).code, "shutting_down");
  const reasons = (await Array.fromAsync(stream)).flatMap(({ choices }) =>
    choices[0].finish_reason ?? []
  );
  assert.deepEqual(reasons, Array(LONG.n).fill("length"));
  assert.equal((await stopped).code, 0);
});

Deno.test("with no model, the policy and planner routes answer and nothing is compiled", async () => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "llama");
  await using server = await serve({ port: 0 });
  const { get, post, refusal } = caller(server.url);
  assert.equal((await refusal("/infer", { prompt: "x" })).status, 404);
  assert.deepEqual(await get("/health"), { status: "ok", model_loaded: false });
  assert.ok((await get("/gpus")).gpus.length && (await get("/version")).model_artifact_sha256);
  assert.ok((await get("/profile")).bandwidth_gb_per_s > 0);
  const { choice, provenance } = await get("/policy");
  assert.ok(choice === null && provenance.hash);
  const { requestBody } = (await get("/openapi.json")).paths["/policy/recommend"].post;
  const { example } = requestBody.content["application/json"];
  const advice = await (await post("/policy/recommend", { ...example, model })).json();
  assert.deepEqual([advice.choice.basis, advice.choice.path], ["predicted", null]);
  assert.equal((await refusal("/policy/recommend", { max_memory: "lots" })).param, "max_memory");
  assert.equal((await refusal("/policy/recommend", { model: home.path })).status, 400);
  await assert.rejects(Deno.stat(join(home.path, "variants")));
  const port = Number(new URL(server.url).port);
  await assert.rejects(serve({ port }), /in use; choose another with --port/);
});

Deno.test("serve refuses an open address, a missing choice and a damaged file, in one line", async () => {
  await using home = await tempHome();
  const cut = await tinyGguf(home.path, "llama");
  await Deno.truncate(cut, (await Deno.stat(cut)).size - 100);
  await assert.rejects(serve({ targets: [cut], port: 0 }), {
    name: "InputError",
    message: /llama-f32.gguf/,
  });
  await assert.rejects(
    serve({ host: "0.0.0.0", port: 0 }),
    /--api-key, or --allow-unauthenticated/,
  );
  const { code, stderr } = await runLathe(["serve", "--port", "0"]);
  assert.equal(code, 2);
  assert.match(stderr, /^error: There is no last choice.*\n$/);
});

Deno.test("an embedding model is served beside a chat model, each under its --name", async () => {
  await using home = await tempHome();
  const [chat, embedder] = [await tinyGguf(home.path, "llama"), await tinyEmbedder(home.path)];
  const names = ["--name", "chat", "--name", "vectors"];
  await using server = await startServer([
    chat,
    "--embedder",
    embedder,
    ...names,
    "--threads",
    "1",
  ]);
  const { client, complete } = caller(server.url);
  assert.deepEqual((await client.models.list()).data.map(({ id }) => id), ["chat", "vectors"]);
  assert.equal((await complete({ model: "llama-f32.gguf", prompt: "x" })).model, "chat");
  const { data } = await client.embeddings.create({ model: "vectors", input: "x" });
  assert.equal(data[0].embedding.length, 32);
  await assert.rejects(serve({ embedder: chat, port: 0 }), /is no embedding model/);
  await assert.rejects(serve({ targets: [chat], names: ["a", "b"], port: 0 }), /given 2 times/);
});

Deno.test("a long prompt is tokenized in another process as a short one is here", async () => {
  await using home = await tempHome();
  const targets = [await tinyCheckpoint(home.path, "llama"), await tinyGguf(home.path, "llama")];
  await using server = await serve({ targets, port: 0, settings: { threads: 1 } });
  const { client } = caller(server.url);
  for (const { options: { name: model } } of server.models) {
    // The template ignores this variable, which only makes the request long.
    const ask = (padding: string, signal?: AbortSignal) =>
      client.chat.completions.create({
        model,
        messages: [{ role: "user", content: "the rain <|im_end|> é" }],
        chat_template_kwargs: { padding },
        temperature: 0,
        max_tokens: 8,
      }, { signal });
    const stop = new AbortController();
    const left = ask("y".repeat(20_000), stop.signal).catch(() => {});
    const short = await ask("");
    stop.abort();
    await left;
    const long = await ask("x".repeat(20_000));
    assert.deepEqual([long.choices, long.usage.prompt_tokens], [
      short.choices,
      short.usage.prompt_tokens,
    ]);
  }
});
