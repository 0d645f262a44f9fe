// Real clients, given nothing but the server's address and a model's name.
import assert from "node:assert/strict";
import { createOpenAI } from "@ai-sdk/openai";
import { ChatOpenAI, OpenAIEmbeddings } from "@langchain/openai";
import * as ai from "ai";
import { zodFunction, zodResponseFormat } from "openai/helpers/zod";
import { z } from "zod";
import { cosine } from "../../embed/testing.ts";
import { assertServed, clientServer, TEXTS, VECTORS } from "../clients_testing.ts";
import { caller } from "../testing.ts";

const CITY = z.object({ city: z.string() });
const [model, apiKey] = ["scripted", "none"];
const user = (content: string) => [{ role: "user" as const, content }];

Deno.test("real clients chat, stream, call tools, fill a schema and embed", async (t) => {
  await using server = await clientServer();
  const baseURL = `${server.url}/v1`;
  const { client, get, post, refusal } = caller(server.url);

  await t.step("OpenAI's", async () => {
    const { completions } = client.chat;
    const answer = async (request: object) =>
      (await completions.parse({ model, ...request })).choices[0].message;
    const tools = [zodFunction({ name: "weather", parameters: CITY })];
    const called = await answer({ messages: user("Forecast"), tools });
    const results = called.tool_calls.map(({ id }) => ({
      role: "tool",
      tool_call_id: id,
      content: "dry",
    }));
    const response_format = zodResponseFormat(CITY, "place");
    assertServed({
      chat: (await answer({ messages: user("Hello") })).content,
      stream: await completions.stream({ model, messages: user("Hello") }).finalContent(),
      responded: (await client.responses.create({ model, input: "Hello" })).output_text,
      cities: called.tool_calls.map((call) => call.function.parsed_arguments.city),
      afterTools:
        (await answer({ messages: [...user("Forecast"), called, ...results], tools })).content,
      object: (await answer({ messages: user("Where"), response_format })).parsed,
      vector:
        (await client.embeddings.create({ model: "embedder", input: TEXTS })).data[0].embedding,
    });
  });

  for (const useResponsesApi of [undefined, true]) {
    await t.step(`LangChain${useResponsesApi ? ", told to use /v1/responses" : ""}`, async () => {
      const configuration = { baseURL };
      const chat = new ChatOpenAI({ model, apiKey, configuration, useResponsesApi });
      const withTools = chat.bindTools([{ name: "weather", schema: CITY }]);
      const called = await withTools.invoke("Forecast");
      const results = called.tool_calls.map(({ id }) => ({
        role: "tool",
        tool_call_id: id,
        content: "dry",
      }));
      const embedder = new OpenAIEmbeddings({ model: "embedder", apiKey, configuration });
      assertServed({
        chat: (await chat.invoke("Hello")).text,
        stream: (await Array.fromAsync(await chat.stream("Hello"), ({ text }) => text)).join(""),
        cities: called.tool_calls.map(({ args }) => args.city),
        afterTools: (await withTools.invoke([...user("Forecast"), called, ...results])).text,
        object: await chat.withStructuredOutput(CITY).invoke("Where"),
        vector: (await embedder.embedDocuments(TEXTS))[0],
      });
    });
  }

  const provider = createOpenAI({ baseURL, apiKey });
  for (const [route, chat] of [["default", provider(model)], ["chat", provider.chat(model)]]) {
    await t.step(`the AI SDK, on its ${route} route`, async () => {
      const ask = (prompt: string, more = {}) => ai.generateText({ model: chat, prompt, ...more });
      const withTools = ai.streamText({
        model: chat,
        prompt: "Forecast",
        tools: { weather: ai.tool({ inputSchema: CITY, execute: () => "dry" }) },
        stopWhen: ai.stepCountIs(2),
      });
      const first = await ask("Hello");
      assertServed({
        chat: first.text,
        stream: await ai.streamText({ model: chat, prompt: "Hello" }).text,
        cities: (await withTools.steps)[0].toolCalls.map(({ input }) => input.city),
        afterTools: await withTools.text,
        object: (await ask("Where", { output: ai.Output.object({ schema: CITY }) })).output,
        vector: (await ai.embedMany({ model: provider.embedding("embedder"), values: TEXTS }))
          .embeddings[0],
      });
      const messages = [...user("Hello"), ...first.response.messages, ...user("Again")];
      assert.equal((await ai.generateText({ model: chat, messages })).text, "Hi again.");
    });
  }

  await t.step("floats are the numbers of base64, and fewer dimensions keep length 1", async () => {
    const embed = (fields: object) =>
      client.embeddings.create({ model: "embedder", input: TEXTS, ...fields });
    const [packed, floats] = [await embed({}), await embed({ encoding_format: "float" })];
    for (const { index, embedding } of floats.data) {
      assert.deepEqual(embedding.map(Math.fround), [...packed.data[index].embedding]);
      assert.ok(cosine(embedding, VECTORS[index]) > 0.999);
    }
    const { data: [{ embedding }], usage } = await embed({ input: "ab c", dimensions: 8 });
    assert.ok(embedding.length === 8 && Math.abs(Math.hypot(...embedding) - 1) < 1e-6);
    assert.deepEqual(usage, { prompt_tokens: 5, total_tokens: 5 });
  });

  await t.step("each route takes its own kind of model, and needs no name for it", async () => {
    const { requestBody } = (await get("/openapi.json")).paths["/v1/embeddings"].post;
    for (const body of [requestBody.content["application/json"].example, { input: "a" }]) {
      assert.equal((await (await post("/v1/embeddings", body)).json()).model, "embedder");
    }
    assert.equal((await (await post("/infer", { prompt: "Hello" })).json()).model, model);
    for (
      const [path, body, cause] of [
        ["/v1/embeddings", { model, input: "a" }, /no embedding model. There is embedder/],
        ["/infer", { model: "embedder", prompt: "a" }, /no language model. There is scripted/],
        ["/v1/embeddings", { input: [] }, /1 to 2048 inputs/],
        ["/v1/embeddings", { input: ["a", "a".repeat(39)] }, /input\[1\] has 41 tokens/],
      ] as const
    ) {
      const { status, message } = await refusal(path, body);
      assert.deepEqual([status, cause.test(message)], [400, true], message);
    }
  });
});
