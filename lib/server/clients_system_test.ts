// The official clients, given nothing but the server's address, its key and a model's name.
import assert from "node:assert/strict";
import Anthropic from "@anthropic-ai/sdk";
import { Ollama } from "ollama";
import OpenAI from "openai";
import { cosine } from "../embed/testing.ts";
import { CITY } from "./chat_testing.ts";
import { clientServer, TEXTS, VECTORS } from "./clients_testing.ts";

const [model, apiKey] = ["scripted", "secret"];
const user = (content: unknown) => [{ role: "user", content }];
const tools = [{ type: "function", function: { name: "weather", parameters: CITY } }];
const CITIES = [{ city: "Oslo" }, { city: "Rome" }];

Deno.test("the official clients chat, stream, call tools and get errors", async (t) => {
  await using server = await clientServer(apiKey);

  await t.step("OpenAI's", async () => {
    const { completions } = new OpenAI({ baseURL: `${server.url}/v1`, apiKey }).chat;
    const ask = async (request: object) =>
      (await completions.create({ model, ...request })).choices[0].message;
    assert.equal((await ask({ messages: user("Hello") })).content, "Hi there.");
    const called = await completions.stream({ model, messages: user("Forecast"), tools })
      .finalMessage();
    assert.deepEqual(called.tool_calls.map((call) => JSON.parse(call.function.arguments)), CITIES);
    const results = called.tool_calls
      .map(({ id }) => ({ role: "tool", tool_call_id: id, content: "dry" }));
    const messages = [...user("Forecast"), called, ...results];
    assert.equal((await ask({ messages, tools })).content, "Both are dry.");
    await assert.rejects(ask({ messages, model: "other" }), OpenAI.NotFoundError);
  });

  await t.step("Anthropic's", async () => {
    const client = new Anthropic({ baseURL: server.url, apiKey, authToken: null });
    const hello = { model, max_tokens: 200, messages: user("Hello") };
    const { content, usage, _request_id } = await client.messages.create(hello);
    assert.deepEqual([content, !!_request_id], [[{ type: "text", text: "Hi there." }], true]);
    assert.equal(await client.beta.messages.stream(hello).finalText(), "Hi there.");
    const counted = await client.messages.countTokens({ model, messages: hello.messages });
    assert.equal(counted.input_tokens, usage.input_tokens + usage.cache_read_input_tokens);

    const forecast = { ...hello, tools: [{ name: "weather", input_schema: CITY }] };
    const called = await client.messages.stream({ ...forecast, messages: user("Forecast") })
      .finalMessage();
    assert.deepEqual([called.stop_reason, called.content.map(({ input }) => input)], [
      "tool_use",
      CITIES,
    ]);
    const results = called.content
      .map(({ id }) => ({ type: "tool_result", tool_use_id: id, content: "dry" }));
    const turn = { role: "assistant", content: called.content };
    const messages = [...user("Forecast"), turn, ...user(results)];
    const after = await client.messages.create({ ...forecast, messages });
    assert.deepEqual([after.content[0].text, after.stop_reason], ["Both are dry.", "end_turn"]);

    await assert.rejects(
      client.messages.create({ ...hello, model: "other" }),
      (error) => error instanceof Anthropic.NotFoundError && error.type === "not_found_error",
    );
    await assert.rejects(
      client.withOptions({ apiKey: "wrong" }).messages.create(hello),
      (error) =>
        error instanceof Anthropic.AuthenticationError && error.type === "authentication_error",
    );
  });

  await t.step("Ollama's", async () => {
    const client = new Ollama({ host: server.url, headers: { Authorization: `Bearer ${apiKey}` } });
    const { models: [{ name }] } = await client.list();
    const hello = { model: name, messages: user("Hello") };
    assert.equal((await client.chat(hello)).message.content, "Hi there.");
    const parts = await Array.fromAsync(await client.chat({ ...hello, stream: true }));
    assert.equal(parts.map(({ message }) => message.content).join(""), "Hi there.");

    const { message } = await client.chat({ model, messages: user("Forecast"), tools });
    assert.deepEqual(message.tool_calls.map((call) => call.function.arguments), CITIES);
    const result = { role: "tool", tool_name: "weather", content: "dry" };
    const messages = [...user("Forecast"), message, result, result];
    assert.equal((await client.chat({ model, messages, tools })).message.content, "Both are dry.");
    const { context } = await client.generate({ model, prompt: "Hello" });
    assert.equal(
      (await client.generate({ model, prompt: "Again", context })).response,
      "Hi again.",
    );

    const { embeddings } = await client.embed({ model: "embedder", input: TEXTS });
    assert.ok(embeddings.every((vector, at) => cosine(vector, VECTORS[at]) > 0.999));
    assert.ok(Math.abs(Math.hypot(...embeddings[0]) - 1) < 1e-6);
    const { embedding } = await client.embeddings({ model: "embedder", prompt: TEXTS[0] });
    assert.ok(cosine(embedding, VECTORS[0]) > 0.999);
    assert.deepEqual((await client.show({ model: "embedder" })).capabilities, ["embedding"]);
    await assert.rejects(client.chat({ ...hello, model: "other" }), {
      status_code: 404,
      message: /not found/,
    });
  });
});
