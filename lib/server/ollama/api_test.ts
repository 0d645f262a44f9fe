import assert from "node:assert/strict";
import { Ollama } from "ollama";
import { InputError } from "../../base/errors.ts";
import { tempHome } from "../../base/testing.ts";
import { babbles, says } from "../../runtimes/scripted.ts";
import { createApp } from "../app.ts";
import { callText, chatServer, CITY, eventsOf, THINKING_TEMPLATE } from "../chat_testing.ts";
import { ModelPool } from "../pool/pool.ts";
import { ServedModel } from "../pool/served_model.ts";
import { scriptedDeployment, scriptedServer } from "../testing.ts";
import { CHAT } from "./schemas.ts";
import { KEEP_ALIVE, keepAliveMs } from "./wire.ts";

const user = (content: string) => ({ role: "user", content });
const ask = { model: "scripted", messages: [user("Hello")] };
const tools = [{ type: "function", function: { name: "weather", parameters: CITY } }];
const clientOf = ({ fetch }) => new Ollama({ host: "http://localhost", fetch });

Deno.test("a chat streams by default, gives each call whole, and ends with its figures", async () => {
  const call = callText("weather", '{"city": "Oslo", "id": 12345678901234567891}');
  const tokenizer = { chatTemplate: THINKING_TEMPLATE };
  await using server = await chatServer(`<think>Hm</think>Sure.${call}\n${call}`, { tokenizer });
  const response = await server.post("/api/chat", { ...ask, tools, think: true });
  assert.equal(response.headers.get("Content-Type"), "application/x-ndjson");
  assert.match(await response.clone().text(), /"id":12345678901234567891/);
  const client = clientOf(server);
  for (const parts of [await eventsOf(response), [await client.chat({ ...ask, tools })]]) {
    const all = (key: string) => parts.flatMap((part) => CHAT.parse(part).message[key] ?? []);
    assert.deepEqual([all("thinking").join(""), all("content").join("")], ["Hm", "Sure."]);
    assert.deepEqual(
      all("tool_calls").map((call) => [call.function.index, call.function.arguments.city]),
      [[0, "Oslo"], [1, "Oslo"]],
    );
    const last = parts.at(-1);
    assert.deepEqual(parts.filter(({ done }) => done), [last]);
    assert.deepEqual([last.done_reason, last.eval_count], ["stop", server.state.reply.length + 1]);
    assert.ok(last.total_duration >= last.prompt_eval_duration + last.eval_duration);
  }
  assert.doesNotMatch((await client.chat({ ...ask, think: false })).message.thinking ?? "", /Hm/);
});

Deno.test("options act, those for Ollama's engine are let by, and the rest are refused by name", async () => {
  await using server = await scriptedServer({ script: babbles, contextTokens: 64 });
  const send = (fields: object) => server.post("/api/chat", { ...ask, stream: false, ...fields });
  const text = async (options: object, fields = {}) =>
    (await (await send({ options: { num_predict: 12, ...options }, ...fields })).json()).message
      .content;
  const greedy = await text({ temperature: 0 });
  assert.equal(greedy.length, 12);
  assert.equal(await text({ top_k: 1 }), greedy);
  assert.equal(await text({ temperature: 0, stop: [greedy.slice(4, 8)] }), greedy.slice(0, 4));
  assert.notEqual(await text({ temperature: 0, repeat_penalty: 9 }), greedy);
  assert.equal(await text({ seed: 1 }), await text({ seed: 1, temperature: 0.8, top_p: 0.9 }));
  assert.notEqual(await text({ seed: 1 }), await text({ seed: 2 }));
  assert.equal((await text({ num_predict: -2 })).length, 64 - 24);
  assert.deepEqual(JSON.parse(await text({}, { format: { const: [7] } })), [7]);
  const tuning = { num_ctx: 8192, num_gpu: 0, num_thread: 4, use_mmap: true, logits_all: false };
  const neutral = { mirostat: 0, mirostat_eta: 0.1, tfs_z: 1, typical_p: 1, stop: null };
  const empty = {
    format: "",
    tools: [],
    think: false,
    messages: [{ role: "User", content: "Hello", images: [] }],
  };
  assert.equal(await text({ temperature: 0, ...tuning, ...neutral }, empty), greedy);
  const { logprobs } =
    await (await send({ options: { num_predict: 2 }, logprobs: true, top_logprobs: 3 })).json();
  assert.deepEqual(logprobs.map(({ top_logprobs }) => top_logprobs.length), [3, 3]);

  for (
    const [fields, cause] of [
      [{ options: { mirostat: 2 } }, /^options.mirostat/],
      [{ options: { typical_p: 0.5 } }, /^options.typical_p/],
      [{ options: { temprature: 0 } }, /did you mean temperature/],
      [{ messages: [{ ...user("See"), images: ["aGk="] }] }, /^messages\[0\].images/],
      [{ think: true }, /does not support thinking/],
      [{ keep_alive: "soon" }, /^keep_alive/],
      [{ messages: [user("x".repeat(99))], options: { num_ctx: 8192 } }, /^options.num_ctx/],
    ]
  ) {
    const response = await send(fields);
    assert.equal(response.status, 400);
    assert.match((await response.json()).error, cause);
  }
});

Deno.test("a prompt is a user's turn, or raw, and goes on from its context", async () => {
  await using server = await chatServer("Hi.");
  const client = clientOf(server);
  const model = "scripted";
  const { context } = await client.generate({
    model,
    prompt: "Héllo",
    system: "Be brief",
    suffix: "",
    template: "",
  });
  await client.generate({ model, prompt: "Again", context });
  assert.match(server.state.seen, /system\nBe brief.*user\nH..llo.*assistant\nHi.*user\nAgain/s);
  server.state.reply = "<think>Raw";
  const raw = await client.generate({ model, prompt: "<|im_start|>assistant\n", raw: true });
  assert.deepEqual([raw.response, raw.context, raw.prompt_eval_count], [
    "<think>Raw",
    undefined,
    11,
  ]);
  for (
    const [name, value] of Object.entries({
      context: [1, 504],
      suffix: "}",
      template: "{{ .Prompt }}",
    })
  ) {
    await assert.rejects(client.generate({ model, prompt: "a", [name]: value }), {
      message: RegExp(`^${name}`),
    });
  }
});

Deno.test("keep_alive is seconds, or a duration as Go spells it", () => {
  for (
    const [given, ms] of [
      [0, 0],
      ["0", 0],
      ["-0s", 0],
      [1.5, 1500],
      ["90", 90_000],
      ["5m0s", 300_000],
      ["1.5h30m", 7_200_000],
      ["250ms", 250],
      [-1, Infinity],
      ["-1m", Infinity],
    ]
  ) assert.equal(keepAliveMs(KEEP_ALIVE.parse(given)), ms, `${given}`);
});

Deno.test("a model is pulled, listed, loaded, unloaded and deleted", async () => {
  await using home = await tempHome();
  await Deno.writeTextFile(`${home.path}/chat_template.jinja`, THINKING_TEMPLATE);
  await Deno.writeTextFile(`${home.path}/config.json`, '{"max_position_embeddings": 8192}');
  const offers = [];
  const digest = "ab".repeat(32);
  const store = {
    list: () => Promise.resolve(offers),
    prepare: ({ name }) =>
      Promise.resolve({
        bytes: 700,
        start: () =>
          new ServedModel(
            { name, slots: 1, maxQueue: 1, memoryBytes: 700 },
            scriptedDeployment({ script: says("Hi") }),
          ),
      }),
    async pull(name, { onProgress }) {
      if (name === "missing") throw new InputError("No such repository");
      for (const doneBytes of [0, 9]) {
        await onProgress({ file: "model", digest, doneBytes, totalBytes: 9 });
      }
      if (name === "broken") throw new InputError("The download stalled");
      const about = {
        runtime: "gguf",
        precision: "q4_k_m",
        family: "llama",
        parameters: 134_515_008,
      };
      offers.push({
        name,
        kind: "language",
        path: home.path,
        bytes: 9,
        modified: "2026-01-02T03:04:05Z",
        digest,
        ...about,
      });
      return name;
    },
    remove: () => Promise.resolve(void offers.pop()),
  };
  const pool = new ModelPool([], { store, limitBytes: 1000, idleMs: 60_000 });
  await using _ = { [Symbol.asyncDispose]: () => pool.close() };
  const app = createApp({ pool, corsOrigins: ["http://page.test"] });
  const client = clientOf({ fetch: async (url, init) => await app.request(url, init) });
  const pull = async (model: string) =>
    await Array.fromAsync(await client.pull({ model, stream: true }));
  await assert.rejects(pull("missing"), { status_code: 400, message: /No such repository/ });
  await assert.rejects(pull("broken"), /stalled/);
  assert.deepEqual((await pull("tiny")).slice(-2), [
    { status: "pulling model", digest: `sha256:${digest}`, total: 9, completed: 9 },
    { status: "success" },
  ]);
  const { models: [{ model, details }] } = await client.list();
  assert.deepEqual([model, details.parameter_size, details.quantization_level], [
    "tiny:latest",
    "134.5M",
    "Q4_K_M",
  ]);
  const { capabilities, model_info } = await client.show({ model });
  assert.deepEqual(capabilities, ["completion", "tools", "thinking"]);
  assert.equal(model_info["llama.context_length"], 8192);
  assert.deepEqual((await client.ps()).models, []);

  assert.equal((await client.generate({ model, keep_alive: "1h" })).done_reason, "load");
  const { models: [{ size, expires_at, context_length }] } = await client.ps();
  assert.deepEqual([size, context_length], [700, 256]);
  assert.equal(Math.round((Date.parse(expires_at) - Date.now()) / 3_600_000), 1);
  assert.equal((await client.chat({ model, messages: [], keep_alive: 0 })).done_reason, "unload");
  assert.deepEqual((await client.ps()).models, []);

  for (const [method, path] of [["POST", "/api/pull"], ["DELETE", "/api/delete"]]) {
    const init = {
      method,
      body: JSON.stringify({ model }),
      headers: { Origin: "http://page.test" },
    };
    assert.equal((await app.request(path, init)).status, 403);
  }
  await client.delete({ model });
  await assert.rejects(client.show({ model }), { status_code: 404 });
});
