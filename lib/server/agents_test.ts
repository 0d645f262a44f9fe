// What long conversations with tools need, on every API.
import assert from "node:assert/strict";
import { callText, chatServer, CITY, eventsOf, THINKING_TEMPLATE } from "./chat_testing.ts";
import { heldSteps, until } from "./testing.ts";

const CHAT = "/v1/chat/completions";
const user = (content: string) => ({ role: "user", content });
const assistant = (content: string) => ({ role: "assistant", content });
const tools = [{ type: "function", function: { name: "weather", parameters: CITY } }];
const bodies = (messages: object[], fields = {}) =>
  Object.entries({
    [CHAT]: { messages, ...fields },
    "/v1/responses": { input: messages, ...fields },
    "/v1/messages": { messages, max_tokens: 99, ...fields },
    "/api/chat": { messages, stream: false, ...fields },
  });

Deno.test("a stream breaks its silence while a long prompt is read", async () => {
  const held = Object.assign(heldSteps(), { limit: 0 });
  await using server = await chatServer("Hi.", { onStep: held.onStep });
  const signs = [
    /^: keep-alive/m,
    /in_progress[^]*sequence_number":2/,
    /^event: ping/m,
    /"done":false/,
  ];
  const texts = signs.map(() => "");
  const streams = bodies([user("Hello")], { stream: true }).map(async ([path, body], at) => {
    const { body: bytes } = await server.post(path, body);
    for await (const text of bytes.pipeThrough(new TextDecoderStream())) texts[at] += text;
  });
  await until(() => signs.every((sign, at) => sign.test(texts[at])));
  held.limit = Infinity;
  await Promise.all(streams);
  for (const text of texts) {
    assert.match(text, /\[DONE]|response.completed|message_stop|"done":true/);
  }
});

Deno.test("the turn after a call finds all of it in the cache, however the model spelled it", async () => {
  const spelled = '<tool_call>{"name":"weather","arguments":{"city":"Oslo"}}</tool_call>';
  for (const reply of [spelled, `Sure.${callText("weather", '{"city": "Oslo"}')}`]) {
    await using server = await chatServer(reply);
    const create = (messages: object[]) =>
      server.client.chat.completions.create({
        messages,
        tools,
        store: false,
        prompt_cache_key: "a",
      });
    const { message } = (await create([user("Hello")])).choices[0];
    server.state.reply = "Dry.";
    const result = { role: "tool", tool_call_id: message.tool_calls[0].id, content: "dry" };
    const { usage } = await create([user("Hello"), message, result]);
    const rest = "dry\n</tool_response>#\n#assistant\n";
    assert.equal(usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens, rest.length);
    assert.equal(usage.prompt_tokens_details.cache_write_tokens, rest.length);
  }
});

Deno.test("conversations that take turns each read only their new tokens", async () => {
  for (const slots of [1, 4]) {
    await using server = await chatServer("Yes, indeed.", { slots });
    const create = (messages: object[]) => server.client.chat.completions.create({ messages });
    for (const letter of "vwxyz") await create([user(letter.repeat(500))]);
    const system = { role: "system", content: "Be brief. ".repeat(30) };
    const [a, b] = ["A?", "B?"].map((text) => ({ messages: [system, user(text)], held: 0 }));
    for (const chat of [a, b, a, b, a, a, a, a, a, a, b]) {
      const { usage } = await create(chat.messages);
      assert.ok(
        usage.prompt_tokens_details.cached_tokens >= chat.held,
        JSON.stringify([slots, usage]),
      );
      chat.held = usage.total_tokens - 1;
      chat.messages.push(assistant("Yes, indeed."), user("And?"));
    }
  }
});

Deno.test("too long a history is refused in the words that gateways know, or loses its oldest turns", async () => {
  await using server = await chatServer("Yes.", { contextTokens: 512 });
  const turns = Array.from({ length: 30 }, (_, at) => [user(`Question ${at}?`), assistant("Yes.")]);
  const messages = [{ role: "system", content: "Be brief" }, ...turns.flat(), user("Last?")];
  for (const [path, body] of bodies(messages, { truncate: false })) {
    const response = await server.post(
      path,
      path === "/api/chat" ? body : { ...body, truncate: null },
    );
    assert.equal(response.status, 400);
    assert.match(await response.text(), /This model's maximum context length is 512 tokens/);
  }
  const respond = (input: object[]) => server.post("/v1/responses", { input, truncation: "auto" });
  for (
    const send of [respond, (messages) => server.post("/api/chat", { messages, stream: false })]
  ) {
    const dropped = Number((await send(messages)).headers.get("X-Dropped-Messages"));
    assert.match(
      server.state.seen,
      RegExp(`^\\S+\nBe brief\\S+\n\\S+user\nQuestion ${dropped / 2}.*Last`, "s"),
    );
    assert.ok(server.state.seen.length > 256);
    assert.equal((await send([user("x".repeat(600))])).status, 400);
  }
  let hits = 0;
  for (let turn = 0; turn < 8; turn++) {
    const { usage } = await (await respond(messages)).json();
    hits += Number(usage.input_tokens_details.cached_tokens > usage.input_tokens / 2);
    messages.push(assistant("Yes."), user("And?"));
  }
  assert.ok(hits >= 5, `${hits}`);

  const steps = turns.flatMap((_, at) => [
    { type: "function_call", call_id: `${at}`, name: "look", arguments: "{}" },
    { type: "function_call_output", call_id: `${at}`, output: `Result ${at}` },
  ]);
  assert.equal((await respond([user("The task"), ...steps])).status, 200);
  assert.match(server.state.seen, /The task\S+\n\S+assistant\n<tool_call>.*Result 29/s);
});

Deno.test("null is absent at any depth, a schema's too, and there may be many stop strings", async () => {
  await using server = await chatServer(callText("weather", '{"city": null}'));
  const city = { type: null, description: null, enum: null, const: null };
  const parameters = { type: "object", properties: { city }, required: ["city"], $defs: null };
  const response = await server.post(CHAT, {
    messages: [{ ...user("Hello"), name: null, tool_calls: null }],
    tools: [{
      type: "function",
      function: { name: "weather", description: null, parameters, strict: true },
    }],
    stream_options: { include_usage: null },
    stop: Array.from({ length: 40 }, (_, at) => `stop ${at}`),
  });
  assert.equal(
    (await response.json()).choices[0].message.tool_calls[0].function.arguments,
    '{"city": null}',
  );
  assert.match(server.state.seen, /"city":\{"const":null\}/);
});

Deno.test("OpenAI's routes count thinking, and a response can score its text", async () => {
  const tokenizer = { chatTemplate: THINKING_TEMPLATE };
  await using server = await chatServer("<think>Hm</think>Hi.", { tokenizer });
  const { chat, responses } = server.client;
  const { usage } = await chat.completions.create({ messages: [user("Hello")] });
  assert.equal(usage.completion_tokens_details.reasoning_tokens, 17);
  const thought = await responses.create({ input: "Hello" });
  assert.equal(thought.usage.output_tokens_details.reasoning_tokens, 17);
  server.state.reply = "Hi.";
  const request = { input: "Hello", include: ["message.output_text.logprobs"], top_logprobs: 2 };
  for (
    const { output } of [
      await responses.create(request),
      await responses.stream(request).finalResponse(),
    ]
  ) {
    const { logprobs } = output[0].content[0];
    assert.deepEqual(logprobs.map((each) => each.token + each.top_logprobs.length), [
      "H2",
      "i2",
      ".2",
    ]);
    await responses.create({ input: [user("Hello"), ...output, user("Again")] });
  }
});

Deno.test("a trained variant's confidence is in every reply, streamed or not", async () => {
  await using server = await chatServer("Hi.");
  const generate = server.model.generate.bind(server.model);
  server.model.generate = async (...args) => {
    const generation = await generate(...args);
    const receive = generation.exchange.receive.bind(generation.exchange);
    generation.exchange.receive = (event) =>
      receive(event.finish ? { ...event, finish: { ...event.finish, confidence: 0.75 } } : event);
    return generation;
  };
  for (const stream of [false, true]) {
    const prompt = { prompt: "<|im_start|>assistant\n", stream };
    const others = [["/v1/completions", prompt], ["/api/generate", prompt], ["/infer", {
      prompt: "Hello",
    }]];
    for (const [path, body] of [...bodies([user("Hello")], { stream }), ...others]) {
      const events = await eventsOf(await server.post(path, body));
      const found = events.flatMap((event) =>
        (event.response?.id ? event.response : event).confidence ?? []
      );
      assert.deepEqual(found, [0.75], path);
    }
  }
});
