import assert from "node:assert/strict";
import OpenAI from "openai";
import { zodResponseFormat } from "openai/helpers/zod";
import { z } from "zod";
import { seededRandom } from "../base/random.ts";
import { babbles, says } from "../runtimes/scripted.ts";
import { DispatchStats } from "./dispatch.ts";
import { CHAT, COMPLETION } from "./openai/schemas.ts";
import { ResponseCache } from "./pool/response_cache.ts";
import { scriptedServer, until } from "./testing.ts";

const model = "scripted";
const messages = [{ role: "user" as const, content: "Hello" }];
const answers = (text: string) => says(text, "<|im_start|>assistant\n");
const tool = (name: string) => ({
  type: "function" as const,
  function: {
    name,
    parameters: { properties: { city: { type: "string", maxLength: 20 } }, required: ["city"] },
  },
});
const call = (name: string, city: string) =>
  `<tool_call>\n{"name": "${name}", "arguments": {"city": "${city}"}}\n</tool_call>`;

Deno.test("the openai client gets completions with n, several prompts, usage and logprobs", async () => {
  const row = new Float32Array(258).fill(-Infinity);
  row.set([Math.log(3), 0], 97);
  await using server = await scriptedServer({ script: () => row });
  const request = { model, prompt: ["xy", "z"], n: 2, max_tokens: 2, temperature: 0, logprobs: 2 };
  const answer = COMPLETION.parse(await server.client.completions.create(request));
  assert.deepEqual(answer.choices.map(({ index, text }) => index + text), [
    "0aa",
    "1aa",
    "2aa",
    "3aa",
  ]);
  assert.deepEqual([answer.usage!.prompt_tokens, answer.usage!.completion_tokens], [3, 8]);
  const { top_logprobs: [{ a, b }], text_offset } = answer.choices[0].logprobs!;
  assert.ok(Math.abs(Math.exp(a) - 0.75) < 1e-6 && Math.abs(Math.exp(b) - 0.25) < 1e-6);
  assert.deepEqual(text_offset, [0, 1]);
  assert.equal((await server.complete({ prompt: "xy", echo: true })).text, "xy" + "a".repeat(16));
  const seeded = await server.complete({
    prompt: "x",
    n: 3,
    seed: 1,
    temperature: 2,
    max_tokens: 40,
  });
  assert.equal(new Set(seeded.choices.map(({ text }: { text: string }) => text)).size, 3);
  assert.equal((await server.client.models.list()).data[0].id, model);
  assert.equal((await server.client.models.retrieve(model)).id, model);
});

Deno.test("echo with logprobs scores each prompt of a batch, with or without a new token", async () => {
  const row = new Float32Array(258).fill(-Infinity);
  row.set([Math.log(3), 0], 97);
  await using server = await scriptedServer({ script: () => row });
  const request = { prompt: [[97, 98, 97], [98]], echo: true, logprobs: 1 };
  const odds = ({ logprobs }) =>
    logprobs.token_logprobs.map((p) => p && Math.round(4 * Math.exp(p)));
  const { choices, usage } = COMPLETION.parse(await server.complete({ ...request, max_tokens: 0 }));
  assert.deepEqual([choices.map(odds), usage.completion_tokens], [[[null, 1, 3], [null]], 0]);
  const { top_logprobs, text_offset } = choices[0].logprobs;
  assert.deepEqual(top_logprobs.map((top) => top && Object.keys(top)), [null, ["a", "b"], ["a"]]);
  assert.deepEqual([choices[0].text, text_offset], ["aba", [0, 1, 2]]);
  assert.deepEqual(odds(await server.complete({ ...request, max_tokens: 1 })), [null, 1, 3, 3]);
  const tooMany = { ...request, prompt: "a".repeat(200), n: 64, logprobs: 20, max_tokens: 0 };
  assert.match((await server.refusal("/v1/completions", tooMany)).message, /268800.*131072/);
});

Deno.test("a streamed chat adds up to the unstreamed one", async () => {
  await using server = await scriptedServer({ script: answers("Hi é") });
  const request = { model, messages, n: 2, logprobs: true, top_logprobs: 1 };
  const whole = CHAT.parse(await server.client.chat.completions.create(request));
  const joined = await server.client.chat.completions
    .stream({ ...request, stream_options: { include_usage: true } }).finalChatCompletion();
  for (const { choices, usage } of [whole, joined]) {
    assert.equal(usage!.completion_tokens, 12);
    for (const { message, finish_reason, logprobs } of choices) {
      assert.deepEqual([message.role, message.content, finish_reason], [
        "assistant",
        "Hi é",
        "stop",
      ]);
      assert.deepEqual(logprobs!.content!.flatMap(({ bytes }) => bytes), [72, 105, 32, 195, 169]);
    }
  }
});

Deno.test("the client's parse() gets what its Zod type asks for, whatever the stop strings", async () => {
  await using server = await scriptedServer({ script: babbles });
  const type = z.object({ name: z.string().max(4), kind: z.enum(["x", "y"]), ok: z.boolean() });
  const response_format = zodResponseFormat(type, "thing");
  const { choices } = await server.client.chat.completions
    .parse({ model, messages, response_format, stop: ['"'] });
  type.parse(choices[0].message.parsed);
  assert.match(
    (await server.complete({ prompt: "x", grammar: 'root ::= [0-9]{20} "!"' })).text,
    /^\d{20}!$/,
  );
});

Deno.test("tool calls come apart from text, streamed or not", async () => {
  const text = `Sure.${call("weather", "</tool_call>")}\n${call("time", "Oslo")}`;
  await using server = await scriptedServer({ script: answers(text), contextTokens: 1024 });
  const { completions } = server.client.chat;
  const request = { model, messages, tools: [tool("weather"), tool("time")], temperature: 0 };
  for (
    const { choices: [{ message, finish_reason }] } of [
      await completions.stream(request).finalChatCompletion(),
      await completions.create(request),
    ]
  ) {
    assert.deepEqual([message.content, finish_reason], ["Sure.", "tool_calls"]);
    const calls = message.tool_calls!.map((each) => each.type === "function" && each.function);
    assert.deepEqual(calls.map((each) => each && [each.name, JSON.parse(each.arguments).city]), [
      ["weather", "</tool_call>"],
      ["time", "Oslo"],
    ]);
    const result = { role: "tool" as const, tool_call_id: message.tool_calls![0].id, content: "9" };
    await completions.create({
      ...request,
      messages: [...messages, message, result],
      max_tokens: 1,
    });
  }
  const first = async (more: object) =>
    (await completions.create({ ...request, ...more })).choices[0];
  assert.equal((await first({ parallel_tool_calls: false })).message.tool_calls!.length, 1);
  assert.equal((await first({ tool_choice: "none" })).message.content, text);
  const cut = await first({ max_tokens: 20 });
  assert.deepEqual([cut.finish_reason, cut.message.tool_calls], ["length", undefined]);
});

Deno.test("a named tool is called with valid arguments by a model that only babbles", async () => {
  await using server = await scriptedServer({ script: babbles, contextTokens: 1024 });
  const { choices: [{ message }] } = await server.client.chat.completions.create({
    model,
    messages,
    tools: [tool("weather"), tool("time")],
    tool_choice: { type: "function", function: { name: "time" } },
  });
  const [only, ...others] = message.tool_calls!;
  assert.ok(only.type === "function" && only.function.name === "time" && !others.length);
  assert.equal(typeof JSON.parse(only.function.arguments).city, "string");
});

Deno.test("/infer parts thinking from the answer, and can trim a cut-off sentence", async () => {
  await using server = await scriptedServer({
    script: answers("<think>Hm</think>\nIt is 2.5. And"),
  });
  const infer = async (body: object) =>
    (await server.post("/infer", { prompt: "x", no_repeat_ngram_size: 0, ...body })).json();
  const { response, thinking, finish_reason, usage, timings } = await infer({});
  assert.deepEqual([response, thinking, finish_reason], ["It is 2.5. And", "Hm", "stop"]);
  assert.ok(usage.completion_tokens === 33 && timings.total_ms >= timings.first_token_ms);
  assert.equal((await infer({ trim_unfinished: true })).response, "It is 2.5.");
  assert.equal((await infer({ format: { enum: [[1, 1, 1, 1]] } })).response, "[1,1,1,1]");
});

Deno.test("/infer's defaults are the stated sampling controls", async () => {
  await using server = await scriptedServer({ script: babbles });
  const body = { prompt: "X", seed: 3, max_tokens: 150 };
  const { response } = await (await server.post("/infer", { ...body, chat: false })).json();
  const stated = { temperature: 0.3, top_p: 0.7, top_k: 50, repetition_penalty: 1.2 };
  assert.equal(
    response,
    (await server.complete({ ...body, ...stated, no_repeat_ngram_size: 3 })).text,
  );
  assert.doesNotMatch(response, /(...).*\1/);
});

Deno.test("/infer's defaults let an answer repeat its prompt, and given controls do not", async () => {
  const wish = says("Ada 1000000 Ada");
  // The wish wins by less than the penalty would take from it.
  const script = (tokens, tokenizer) =>
    Object.assign(Array(258).fill(0), { 33: 10, [wish(tokens, tokenizer)]: 11 });
  await using server = await scriptedServer({ script });
  const infer = async (more: object) => {
    const body = { prompt: "Ada 1000000?", chat: false, seed: 1, ...more };
    return (await (await server.post("/infer", body)).json()).response;
  };
  assert.equal(await infer({}), "Ada 1000000 Ada");
  assert.match(await infer({ no_repeat_ngram_size: 3 }), /^Ad!/);
  assert.match(await infer({ repetition_penalty: 1.2 }), /^!/);
});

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

  const cache = new ResponseCache();
  for (let i = 0; i <= 100; i++) {
    const recording = cache.record(`${i}`);
    recording.add({ type: "delta", index: 0, text: "x".repeat(i < 100 ? 100_000 : 2_000_000) });
    recording.save();
  }
  assert.deepEqual(["0", "99", "100"].map((key) => !!cache.get(key)), [false, true, false]);
});

Deno.test("bad requests get OpenAI's errors, with the field at fault", async () => {
  await using server = await scriptedServer({ script: babbles });
  await assert.rejects(
    server.client.chat.completions.create({ model, messages, temperature: 3 }),
    (error) => error instanceof OpenAI.BadRequestError && error.param === "temperature",
  );
  for (
    const [body, param] of [
      [{ prompt: "x", temprature: 1 }, "temprature"],
      [{ prompt: "" }, "prompt"],
      [{ prompt: "x", max_tokens: 1e9 }, "max_tokens"],
      [{ prompt: ["x", "y"], n: 64 }, "n"],
      [{ prompt: "x", stop: [""] }, "stop[0]"],
      [{ prompt: "x".repeat(100_000) }, "prompt"],
    ] as const
  ) {
    const error = await server.refusal("/v1/completions", body);
    assert.deepEqual([error.status, error.type, error.param], [
      400,
      "invalid_request_error",
      param,
    ]);
  }
  assert.equal((await server.refusal("/infer", null, { body: "{" })).code, "invalid_json");
  assert.equal((await server.refusal("/infer", { prompt: "x".repeat(2 ** 20) })).status, 413);
  assert.equal((await server.refusal("/nowhere", {})).status, 404);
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

Deno.test("a key guards all but /health, CORS is opt-in, and the log holds no secret", async () => {
  const entries: unknown[] = [];
  const Origin = "https://app.example";
  const log = (...entry: unknown[]) => void entries.push(entry);
  await using server = await scriptedServer({
    script: babbles,
    apiKey: "secret",
    corsOrigins: [Origin],
    log,
  });
  const { app } = server;
  const headers = { Authorization: "Bearer secret", Origin };
  const { openapi, paths } = await (await app.request("/openapi.json", { headers })).json();
  assert.equal(openapi, "3.1.0");
  assert.ok(paths["/infer"].post.requestBody.content["application/json"].schema.properties.top_k);
  assert.ok(["/gpus", "/policy/recommend", "/metrics/dispatch/reset"].every((path) => paths[path]));
  for (const path of [...Object.keys(paths), "/docs", "/openapi.json"]) {
    const method = paths[path]?.post ? "POST" : "GET";
    const { status } = await app.request(path, { method, headers: { Authorization: "Bearer no" } });
    assert.equal(status, path === "/health" ? 200 : 401, path);
  }
  const preflight = { Origin, "Access-Control-Request-Method": "POST" };
  assert.equal(
    (await app.request("/infer", { method: "OPTIONS", headers: preflight })).status,
    204,
  );
  const answer = await server.post("/infer?secret", { prompt: "secret", max_tokens: 1 }, {
    headers,
  });
  assert.equal(answer.headers.get("Access-Control-Allow-Origin"), Origin);
  await server.post("/v1/nowhere?secret", { secret: 1 }, { headers });
  assert.match(JSON.stringify(entries), /"path":"\/v1\/nowhere","status":404/);
  assert.match(JSON.stringify(entries), /"route":"\/infer","status":200/);
  assert.doesNotMatch(JSON.stringify(entries), /secret/);

  const browser = { headers: { Authorization: `Basic ${btoa("me:secret")}` } };
  const page = await (await app.request("/docs", browser)).text();
  assert.doesNotMatch(page, /https?:/);
  for (const [asset] of page.matchAll(/docs\/[\w.-]+/g)) {
    assert.ok((await (await app.request(`/${asset}`, browser)).text()).length > 100_000);
  }
});

Deno.test("an engine that throws fails its stream clearly, and the next request works", async () => {
  let steps = 0;
  const onStep = () => assert.ok(++steps !== 3, "lost the device");
  await using server = await scriptedServer({ script: babbles, onStep });
  const stream = await server.client.completions.create({ model, prompt: "x", stream: true });
  await assert.rejects(
    Array.fromAsync(stream),
    ({ message }) =>
      /crashed and is restarting/.test(message) && !message.includes("lost the device"),
  );
  assert.equal((await server.complete({ prompt: "x" })).text.length, 16);
  assert.equal(await server.metric("engine_restarts_total"), 1);
});

Deno.test("dispatch figures match exact ones from microseconds to seconds", () => {
  const [random, stats] = [seededRandom(1), new DispatchStats()];
  const times = Array.from({ length: 5000 }, () => 10 ** (7 * random() - 3)).sort((a, b) => a - b);
  for (const ms of times) stats.add(ms, 0);
  for (const [ms, share] of [[0.002, 1], [0.004, 0.5]]) stats.add(ms, share);
  const { cpu, gpu, overall } = stats.summary();
  const near = (actual: number | null, exact: number, share = 1e-9) =>
    assert.ok(Math.abs(actual! / exact - 1) <= share, `${actual} for ${exact}`);
  for (const p of [50, 95, 99] as const) near(cpu[`p${p}_ms`], times[p * 50 - 1], 0.01);
  const mean = times.reduce((a, b) => a + b) / times.length;
  near(cpu.variance_ms2, times.reduce((sum, ms) => sum + (ms - mean) ** 2, 0) / times.length);
  for (const { above_ms, up_to_ms, count } of cpu.histogram) {
    assert.equal(count, times.filter((ms) => ms > above_ms && ms <= (up_to_ms ?? Infinity)).length);
  }
  near(gpu.p50_ms, 0.002, 0.01);
  near(gpu.coefficient_of_variation, 1 / 3);
  near(overall.gpu_speedup, mean / 0.003);
  assert.deepEqual([overall.gpu_share, overall.partly_offloaded_count], [2 / 5002, 1]);
});

Deno.test("steps count for their device, and a reset leaves nulls", async () => {
  await using server = await scriptedServer({ script: babbles, gpuShare: 0.5 });
  await server.complete({ prompt: "x", max_tokens: 3 });
  const { cpu, gpu, overall } = await server.get("/metrics/dispatch");
  assert.deepEqual([cpu.mean_ms, gpu.count, overall.gpu_share, overall.gpu_speedup], [
    null,
    3,
    1,
    null,
  ]);
  await server.post("/metrics/dispatch/reset", {});
  const after = await server.get("/metrics/dispatch");
  assert.deepEqual([after.gpu.count, after.gpu.p99_ms, after.overall.gpu_share], [0, null, null]);
  assert.equal(await server.metric("first_token_seconds_count"), 1);
  assert.equal(await server.metric("inter_token_seconds_count"), 2);
  assert.equal(await server.metric("request_seconds_count"), 1);
});
