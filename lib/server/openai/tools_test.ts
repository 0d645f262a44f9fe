import assert from "node:assert/strict";
import * as fc from "fast-check";
import { callText, chatServer, CITY, eventsOf } from "../chat_testing.ts";
import { customInputReader } from "./tools.ts";

const ask = { model: "scripted", temperature: 0 };
const messages = [{ role: "user", content: "Hello" }];
const PATCH = '*** "a"\n+é';
const EDIT = callText("edit", JSON.stringify({ input: PATCH }));

Deno.test("a custom tool's text is read whole characters at a time, however it is cut", () => {
  fc.assert(
    fc.property(
      fc.string({ unit: "binary" }),
      fc.boolean(),
      fc.integer({ min: 1, max: 9 }),
      (input, escapes, size) => {
        let json = `{ "input" : ${JSON.stringify(`${input}\\"😀`)}}`;
        if (escapes) {
          json = json.replace(
            /[^\0-~]/g,
            (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`,
          );
        }
        const pieces = json.match(RegExp(`[^]{1,${size}}`, "gu")).map(customInputReader());
        assert.equal(pieces.join(""), `${input}\\"😀`);
        assert.ok(pieces.every((piece) => piece.isWellFormed()));
      },
    ),
    { seed: 1 },
  );
});

Deno.test("an agent's custom and namespaced tools are called, and a hosted one is left out", async () => {
  await using server = await chatServer(`${EDIT}\n${callText("sky.weather", '{"city": "Oslo"}')}`);
  const weather = { type: "function", name: "weather", parameters: CITY, output_schema: CITY };
  const tools = [
    { type: "web_search", search_context_size: "low" },
    {
      type: "custom",
      name: "edit",
      format: { type: "grammar", syntax: "lark", definition: "start: /.+/" },
    },
    { type: "namespace", name: "sky", description: "The sky", tools: [weather] },
  ];
  const request = { ...ask, input: messages, tools, reasoning: { context: "all_turns" } };
  const { responses } = server.client;
  const stream = responses.stream(request);
  const deltas = (await Array.fromAsync(stream)).filter(({ type }) =>
    type === "response.custom_tool_call_input.delta"
  );
  assert.equal(deltas.map(({ delta }) => delta).join(""), PATCH);
  const { data, response: { headers } } = await responses.create(request).withResponse();
  assert.match(headers.get("X-Ignored-Fields"), /tools.web_search/);
  assert.equal(headers.get("X-Unenforced"), "grammar of edit");
  for (const { output } of [data, await stream.finalResponse()]) {
    assert.deepEqual(
      output.map((item) => [item.type, item.namespace, item.name, item.input ?? item.arguments]),
      [
        ["custom_tool_call", undefined, "edit", PATCH],
        ["function_call", "sky", "weather", '{"city": "Oslo"}'],
      ],
    );
  }
  const results = data.output.map(({ type, call_id }) => ({
    type: `${type}_output`,
    call_id,
    output: type,
  }));
  const tool_choice = {
    type: "allowed_tools",
    mode: "required",
    tools: [{ type: "custom", name: "edit" }],
  };
  server.state.reply = EDIT;
  await responses.create({
    ...request,
    input: [...messages, ...data.output, ...results],
    tool_choice,
  });
  const [guide, history] = server.state.seen.split("Hello");
  assert.deepEqual([/start: /.test(guide), /weather/.test(guide)], [true, false]);
  assert.match(history, /"edit".*"input".*"sky.weather".*custom_tool_call.*function_call/s);
});

Deno.test("a chat takes custom tools, refusals, and the older functions", async () => {
  await using server = await chatServer(EDIT);
  const { completions } = server.client.chat;
  const tools = [{ type: "custom", custom: { name: "edit" } }];
  const { message } = (await completions.create({ ...ask, messages, tools })).choices[0];
  assert.deepEqual(message.tool_calls[0].custom, { name: "edit", input: PATCH });
  const chunks = await eventsOf(
    await server.post("/v1/chat/completions", { ...ask, messages, tools, stream: true }),
  );
  assert.equal(
    chunks.map(({ choices }) => choices[0].delta.tool_calls?.[0].custom.input).join(""),
    PATCH,
  );
  const format = { type: "grammar", grammar: { syntax: "regex", definition: "yes|no" } };
  const bound = await completions.create({
    ...ask,
    messages: [...messages, message, { role: "tool", tool_call_id: "a", content: "ok" }, {
      role: "assistant",
      content: [{ type: "refusal", refusal: "Never" }],
    }, ...messages],
    tools: [{ type: "custom", custom: { name: "edit", format } }],
    tool_choice: { type: "custom", custom: { name: "edit" } },
  });
  assert.match(bound.choices[0].message.tool_calls[0].custom.input, /^(yes|no)$/);
  assert.match(server.state.seen, /\*\*\*.*ok.*Never/s);

  server.state.reply = callText("weather", '{"city": "Oslo"}');
  const request = { ...ask, messages, functions: [{ name: "weather", parameters: CITY }] };
  for (
    const answer of [
      await completions.create(request),
      await completions.stream(request).finalChatCompletion(),
    ]
  ) {
    const [{ message, finish_reason }] = answer.choices;
    assert.deepEqual([message.function_call.arguments, finish_reason], [
      '{"city": "Oslo"}',
      "function_call",
    ]);
    await completions.create({
      ...request,
      messages: [...messages, message, { role: "function", name: "weather", content: "dry" }],
    });
    assert.match(server.state.seen, /Hello.*Oslo.*dry/s);
  }
});
