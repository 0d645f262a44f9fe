import assert from "node:assert/strict";
import Anthropic from "@anthropic-ai/sdk";
import { callText, chatServer, CITY, eventsOf, THINKING_TEMPLATE } from "../chat_testing.ts";
import { MESSAGE } from "./schemas.ts";

const PATH = "/v1/messages";
const user = (content: unknown) => ({ role: "user", content });
const ask = { model: "scripted", max_tokens: 300, temperature: 0, messages: [user("Hello")] };
const tools = [{ name: "weather", input_schema: CITY }];
const CALL = callText("weather", '{"city": "Oslo"}');
const tokenizer = { chatTemplate: THINKING_TEMPLATE };

function clientOf({ fetch }) {
  return new Anthropic({
    baseURL: "http://localhost",
    apiKey: "none",
    authToken: null,
    fetch,
    maxRetries: 0,
  });
}

Deno.test("thinking, text and calls are blocks, and a stream adds up to them", async () => {
  await using server = await chatServer(`<think>Hm</think>Sure.${CALL}`, { tokenizer });
  const { messages } = clientOf(server);
  const request = { ...ask, tools, thinking: { type: "enabled", budget_tokens: 1024 } };
  const stream = messages.stream(request);
  const names = (await Array.fromAsync(stream)).map(({ type, delta }) => delta?.type ?? type);
  const block = (deltas: string) => `content_block_start ${deltas} content_block_stop`;
  assert.deepEqual(
    names.filter((name, at) => name !== names[at - 1]).join(" "),
    [
      "message_start",
      ...["thinking_delta signature_delta", "text_delta", "input_json_delta"].map(block),
      "message_delta message_stop",
    ].join(" "),
  );
  for (const message of [await stream.finalMessage(), await messages.create(request)]) {
    const { content: [thought, text, call], stop_reason } = MESSAGE.parse(message);
    assert.deepEqual(
      [thought.thinking, !!thought.signature, text.text, call.input, stop_reason],
      ["Hm", true, "Sure.", { city: "Oslo" }, "tool_use"],
    );
    assert.equal(message.usage.output_tokens_details.thinking_tokens, "<think>Hm</think>".length);
  }
});

Deno.test("thinking that the client may not see still reaches the next turn", async () => {
  await using server = await chatServer("<think>Hm</think>Sure.", { tokenizer });
  const { messages } = clientOf(server);
  const thinking = { type: "adaptive", display: "omitted" };
  const { content } = await messages.stream({ ...ask, thinking }).finalMessage();
  assert.deepEqual(content.map((block) => block.thinking ?? block.text), ["", "Sure."]);
  const history = [user("Hello"), { role: "assistant", content }, user("More")];
  const unasked = await messages.create({ ...ask, messages: history });
  assert.match(server.state.seen, /<think>Hm<\/think>Sure.*More/s);
  assert.deepEqual(unasked.content.map(({ type }) => type), ["text"]);
});

Deno.test("all that a coding agent sends is taken, and its next turn hits the cache", async () => {
  await using server = await chatServer("Done.", { tokenizer });
  const cache_control = { type: "ephemeral", ttl: "1h" };
  const text = (text: string) => ({ type: "text", text, cache_control, citations: null });
  const messages = [
    user([text("Look"), {
      type: "document",
      title: "Notes",
      source: { type: "text", media_type: "text/plain", data: "Rain" },
    }]),
    {
      role: "assistant",
      content: [
        { type: "thinking", thinking: "Hm", signature: "EqQBCkgI" },
        { type: "redacted_thinking", data: "EmwK" },
        {
          type: "tool_use",
          id: "a",
          name: "weather",
          input: { city: "Oslo" },
          caller: { type: "direct" },
        },
      ],
    },
    user([{ type: "tool_result", tool_use_id: "a", content: [text("down")], is_error: true }]),
    user("Go on"),
    { role: "system", content: "Hurry" },
  ];
  const send = (turn: number) =>
    server.post(`${PATH}?beta=true`, {
      max_tokens: 1_000_000,
      system: [text(`x-anthropic-billing-header: cch=${turn};`), text("Be brief"), text("Be kind")],
      messages,
      tools: [
        {
          ...tools[0],
          type: null,
          cache_control,
          defer_loading: true,
          eager_input_streaming: true,
        },
        { type: "web_search_20250305", name: "web_search", max_uses: 8 },
      ],
      metadata: { user_id: "u" },
      thinking: { type: "adaptive" },
      output_config: { effort: "max" },
      context_management: { edits: [{ type: "clear_thinking_20251015", keep: "all" }] },
      service_tier: "auto",
      speed: "fast",
    }, { headers: { "anthropic-beta": "interleaved-thinking-2025-05-14" } });
  const first = await send(1);
  assert.equal(first.status, 200, await first.text());
  assert.match(first.headers.get("X-Ignored-Fields"), /tools.web_search_20250305/);
  assert.match(
    server.state.seen,
    /^\S+\nBe brief\n\nBe kind.*Look.*Notes.*Rain.*Hm.*Oslo.*Error: down.*Go on.*Hurry/s,
  );
  assert.equal((await (await send(2)).json()).usage.input_tokens, 1);
});

Deno.test("each way to end has its stop reason, and a last message of the assistant goes on", async () => {
  await using server = await chatServer("One, two, three", { contextTokens: 48 });
  const { messages } = clientOf(server);
  const begun = [user("Hello"), { role: "assistant", content: "One," }];
  for (
    const [fields, ...expected] of [
      [{}, "One, two, three", "end_turn", null],
      [{ max_tokens: 3 }, "One", "max_tokens", null],
      [{ stop_sequences: ["three", "two"] }, "One, ", "stop_sequence", "two"],
      [{ messages: [user("x".repeat(26))] }, "One", "model_context_window_exceeded", null],
      [{ messages: begun }, " two, three", "end_turn", null],
    ]
  ) {
    const request = { ...ask, ...fields };
    for (
      const got of [await messages.create(request), await messages.stream(request).finalMessage()]
    ) {
      assert.deepEqual([got.content[0].text, got.stop_reason, got.stop_sequence], expected);
    }
  }
  const counted = await messages.countTokens({
    model: "scripted",
    messages: [user("x".repeat(100))],
  });
  assert.equal(counted.input_tokens, 119);
});

Deno.test("a call keeps its digits, can be forced, and is left out if it is cut off", async () => {
  const json = '{"city": "Oslo", "id": 12345678901234567891}';
  await using server = await chatServer(callText("weather", json));
  assert.match(
    await (await server.post(PATH, { ...ask, tools })).text(),
    /"id":12345678901234567891/,
  );
  const { messages } = clientOf(server);
  const cut = await messages.create({ ...ask, tools, max_tokens: 55 });
  assert.deepEqual([cut.content, cut.stop_reason], [[], "max_tokens"]);
  server.state.reply = "No.";
  const clock = [{ name: "clock", input_schema: { type: "object", properties: {} } }];
  for (const tool_choice of [{ type: "any" }, { type: "tool", name: "clock" }]) {
    const { content } = await messages.create({ ...ask, tools: clock, tool_choice });
    assert.deepEqual([content[0].name, content[0].input], ["clock", {}]);
  }
  const format = { type: "json_schema", schema: { const: [7] } };
  const { content } = await messages.create({ ...ask, output_config: { format } });
  assert.deepEqual(JSON.parse(content[0].text), [7]);
});

Deno.test("what cannot be honoured is refused by name, and a failure ends a stream", async () => {
  let steps = 0;
  const onStep = () => assert.ok(++steps !== 3, "lost the device");
  await using server = await chatServer("One, two", { onStep });
  const image = { type: "image", source: { type: "base64", data: "" } };
  for (
    const [fields, cause] of [
      [{ max_tokens: undefined }, /^max_tokens/],
      [{ messages: [user([image])] }, /messages\[0\].content\[0\].type.*not "image"/],
      [
        { messages: [user([{ type: "tool_result", tool_use_id: "a", content: [image] }])] },
        /not "image"/,
      ],
      [{ messages: [user([{ type: "tool_use", id: "a", name: "f", input: {} }])] }, /cannot hold/],
      [{ messages: [user("")] }, /no content/],
      [{ mcp_servers: [{ type: "url" }] }, /^mcp_servers/],
      [{ messages: [user("x".repeat(3000))] }, /prompt is too long: 3019 tokens > 2047 maximum/],
    ]
  ) {
    const { status, type, message } = await server.refusal(PATH, { ...ask, ...fields });
    assert.deepEqual([status, type], [400, "invalid_request_error"]);
    assert.match(message, cause);
  }
  const { type, error } = (await eventsOf(await server.post(PATH, { ...ask, stream: true }))).at(
    -1,
  );
  assert.deepEqual([type, error.type], ["error", "api_error"]);
});
