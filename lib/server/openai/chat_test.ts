/** Tools and thinking, in each model's own format. The templates here are small likenesses. */
import assert from "node:assert/strict";
import { validatorOf } from "../../generate/grammar/testing.ts";
import { babbles, says, type Script, type ScriptedOptions } from "../../runtimes/scripted.ts";
import { eventsOf } from "../chat_testing.ts";
import { scriptedServer } from "../testing.ts";

const CUE = "<|im_start|>assistant\n";
/** `calls` writes those of the message `m`, and `check` may refuse it. */
const template = ({ calls = "", check = "", end = "" }) =>
  `{% if tools and ${!!calls} %}{{ tools | tojson }}{% endif %}{% for m in messages %}${check}` +
  "<|im_start|>{{ m.role }}\n{{ m.reasoning_content or '' }}{{ m.name or '' }}" +
  `{{ m.tool_call_id or '' }}{{ m.content }}{% if m.tool_calls %}${calls}{% endif %}<|im_end|>` +
  `{% endfor %}${CUE}${end}{{ "" }}`;
const eachCall = (text: string) =>
  `{% for call in m.tool_calls %}{% set c = call.function %}${text}{% endfor %}`;
const eachArgument = (text: string) => `{% for k, v in c.arguments | items %}${text}{% endfor %}`;
const refuseIf = (test: string) => `{% if ${test} %}{{ raise_exception('No') }}{% endif %}`;
const MISTRAL_RULES = refuseIf(
  "m.role == 'tool' and m.tool_call_id | length != 9 or " +
    "m.role == 'user' and not loop.first and loop.previtem.role == 'tool'",
);

const PARAMETERS = {
  type: "object",
  properties: {
    port: { type: "string", maxLength: 12 },
    days: { anyOf: [{ type: "integer", minimum: 1, maximum: 9 }, { enum: ["all", "0"] }] },
    tags: { type: "array", items: { enum: ["</parameter>", "</arg_value>"] }, maxItems: 1 },
  },
  required: ["port", "days", "tags"],
};
const VALUES = { port: '7 "a"\n', days: 2, tags: ["</parameter>"] };
const JSON_VALUES = JSON.stringify(VALUES);
const tool = (name: string, parameters: object = PARAMETERS, strict?: boolean) => (
  { type: "function", function: { name, parameters, strict } }
);
const hello = [{ role: "user", content: "Hello" }];

/** For each format, a template and a call as its models write one. */
const FORMATS = {
  hermes: [
    { calls: eachCall("<tool_call>{{ c | tojson }}</tool_call>") },
    `<tool_call>\n{"name": "tide", "arguments": ${JSON_VALUES}}\n</tool_call>`,
  ],
  llama3: [
    {
      calls: eachCall('{"name": "{{ c.name }}", "parameters": {{ c.arguments | tojson }}}'),
      check: refuseIf("'tool_calls' in m and m.tool_calls | length != 1"),
    },
    `{"name": "tide", "parameters": ${JSON_VALUES}}`,
  ],
  mistral: [
    {
      calls: eachCall("[TOOL_CALLS]{{ c.name }}[ARGS]{{ c.arguments | tojson }}"),
      check: MISTRAL_RULES,
    },
    `[TOOL_CALLS]tide[ARGS]${JSON_VALUES}`,
  ],
  mistral_list: [
    { calls: `[TOOL_CALLS][${eachCall("{{ c | tojson }}")}]`, check: MISTRAL_RULES },
    `[TOOL_CALLS] [{"name": "tide", "arguments": ${JSON_VALUES}}]`,
  ],
  nemotron: [
    { calls: `<TOOLCALL>[${eachCall("{{ c | tojson }}")}]</TOOLCALL>` },
    `<TOOLCALL>[{"name": "tide", "arguments": ${JSON_VALUES}}]</TOOLCALL>`,
  ],
  qwen_xml: [
    {
      calls: eachCall(
        `<tool_call><function={{ c.name }}>${eachArgument("<parameter={{ k }}>{{ v }}")}`,
      ),
    },
    '<tool_call>\n<function=tide>\n<parameter=port>\n7 "a"\n\n</parameter>\n<parameter=days>\n2\n' +
    '</parameter>\n<parameter=tags>\n["</parameter>"]\n</parameter>\n</function>\n</tool_call>',
  ],
  glm: [
    { calls: eachCall(`<tool_call>{{ c.name }}${eachArgument("<arg_key>{{ k }}")}`) },
    '<tool_call>tide<arg_key>port</arg_key><arg_value>7 "a"\n</arg_value><arg_key>days</arg_key>' +
    '<arg_value>2</arg_value><arg_key>tags</arg_key><arg_value>["</parameter>"]</arg_value>' +
    "</tool_call>",
  ],
} as const;

/** The markers are special tokens, as in Mistral's tokenizers. */
async function open(chatTemplate: string, script: Script, more: ScriptedOptions["tokenizer"] = {}) {
  const words = ["[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]", "<|channel>", "<channel|>"];
  let prompt = "";
  const server = await scriptedServer({
    words,
    contextTokens: 4096,
    tokenizer: { chatTemplate, isSpecial: (id) => id >= 256, ...more },
    script(tokens, tokenizer) {
      prompt ||= new TextDecoder().decode(
        Uint8Array.from(tokens.flatMap((id) => [...tokenizer.tokenBytes(id)])),
      );
      return script(tokens, tokenizer);
    },
  });
  const send = (body: object) => {
    prompt = "";
    return server.post("/v1/chat/completions", { messages: hello, temperature: 0, ...body });
  };
  async function chat(body: object) {
    const response = await send(body);
    const answer = await response.json();
    assert.equal(response.status, 200, JSON.stringify(answer));
    const { message, finish_reason } = answer.choices[0];
    return { ...message, finish_reason, prompt, headers: response.headers };
  }
  return { ...server, chat, send };
}

const earlier = (id: string, json = JSON_VALUES) => (
  { id, type: "function", function: { name: "tide", arguments: json } }
);
const HISTORY = [
  ...hello,
  { role: "assistant", content: null, tool_calls: [earlier("a"), earlier("b", '{"port":"Br')] },
  { role: "tool", tool_call_id: "a", content: "high" },
  { role: "tool", tool_call_id: "b", content: "bad arguments" },
  { role: "user", content: "Again" },
];

for (const [name, [parts, call]] of Object.entries(FORMATS)) {
  Deno.test(`the ${name} format is read, enforced, and takes a history of calls`, async () => {
    const tools = [tool("tide"), tool("tide_2")];
    await using fluent = await open(template(parts), says(call, CUE));
    const answer = await fluent.chat({ tools, messages: HISTORY });
    assert.deepEqual([answer.content, answer.finish_reason], [null, "tool_calls"]);
    assert.deepEqual(JSON.parse(answer.tool_calls[0].function.arguments), VALUES);
    assert.match(answer.prompt, /high.*bad arguments.*Again/s);
    assert.doesNotMatch(answer.prompt, /You can call/);

    await using babbler = await open(template(parts), babbles);
    for (const seed of [1, 2]) {
      const request = { tools, tool_choice: "required", parallel_tool_calls: false };
      const { tool_calls } = await babbler.chat({ ...request, temperature: 1, seed });
      const json = tool_calls[0].function.arguments;
      assert.ok(validatorOf(PARAMETERS)(json), json);
    }
  });
}

const CALL = FORMATS.hermes[1];

Deno.test("a call that is cut off is no text, on either route, streamed or not", async () => {
  await using server = await open(template({}), says(CALL, CUE));
  const tools = [tool("tide")];
  for (const max_tokens of [4, 18, CALL.indexOf("days")]) {
    const whole = await server.chat({ tools, max_tokens });
    assert.deepEqual([whole.content, whole.tool_calls, whole.finish_reason], [
      "",
      undefined,
      "length",
    ]);
    const chunks = (await eventsOf(await server.send({ tools, max_tokens, stream: true })))
      .map(({ choices }) => choices[0]);
    assert.equal(chunks.map(({ delta }) => delta.content ?? "").join(""), "");
    assert.equal(chunks.at(-1).finish_reason, "length");

    const respond = (stream: boolean) =>
      server.post("/v1/responses", {
        input: "Hello",
        tools: [{ type: "function", ...tools[0].function }],
        temperature: 0,
        max_output_tokens: max_tokens,
        stream,
      });
    const streamed = (await eventsOf(await respond(true))).at(-1).response;
    for (const { status, output } of [await (await respond(false)).json(), streamed]) {
      assert.deepEqual([status, output.length, output[0].status], ["incomplete", 1, "incomplete"]);
      assert.equal(output[0].content?.[0].text ?? "", "");
    }
  }
});

Deno.test("a reply may have any number of calls, whose arguments stream as they come", async () => {
  await using server = await open(template({}), says(Array(12).fill(CALL).join("\n"), CUE));
  const deltas = (await eventsOf(await server.send({ tools: [tool("tide")], stream: true })))
    .flatMap(({ choices }) => choices[0].delta.tool_calls ?? []);
  const calls = Object.values(Object.groupBy(deltas, ({ index }) => index));
  assert.deepEqual(
    calls.map((
      pieces,
    ) => [pieces[0].function.name, pieces.map((p) => p.function.arguments).join("")]),
    Array(12).fill(["tide", JSON_VALUES]),
  );
  assert.ok(deltas.length > calls.length);
});

Deno.test("a stop string ends the text, and never thinking or a call", async () => {
  await using server = await open(template({}), says(`<think>a, b</think>So. ${CALL}`, CUE));
  const tools = [tool("tide")];
  const whole = await server.chat({ tools, stop: [",", "tool", "think", "\n"] });
  assert.deepEqual(
    [whole.reasoning_content, whole.content, whole.tool_calls[0].function.arguments],
    ["a, b", "So. ", JSON_VALUES],
  );
  const stopped = await server.chat({ tools, stop: "." });
  assert.deepEqual([stopped.content, stopped.tool_calls], ["So", undefined]);
});

Deno.test("thinking between special tokens is reasoning_content, with a schema and a budget too", async () => {
  for (const [start, end] of [["[THINK]", "[/THINK]"], ["<|channel>thought\n", "<channel|>"]]) {
    const chatTemplate = template({ end: `{# ${start}${end} #}` });
    await using server = await open(chatTemplate, says(`${start}Hm, well${end}{"ok":true}`, CUE));
    for (const more of [{}, { response_format }, { tools: [tool("tide")] }]) {
      const { reasoning_content, content } = await server.chat(more);
      assert.deepEqual([reasoning_content, content], ["Hm, well", '{"ok":true}']);
    }
    const none = await server.chat({ reasoning_effort: "none" });
    assert.equal(none.reasoning_content, undefined);
  }
});

Deno.test("JSON that names no tool is a plain answer, where a call has no marker", async () => {
  await using server = await open(template(FORMATS.llama3[0]), says('{"name": "Ada"}', CUE));
  assert.equal((await server.chat({ tools: [tool("tide")] })).content, '{"name": "Ada"}');
});

Deno.test("tools work with a template that has no system turn and wants turns to alternate", async () => {
  const check = refuseIf("m.role != ['user', 'assistant'][loop.index0 % 2]");
  await using server = await open(template({ check }), says(FORMATS.hermes[1], CUE));
  const { prompt, tool_calls } = await server.chat({ tools: [tool("tide")], messages: HISTORY });
  assert.match(prompt, /user\nYou can call.*Hello.*<tool_response>\nhigh.*Again/s);
  assert.equal(tool_calls.length, 1);
});

Deno.test("ids, names and reasoning reach the template", async () => {
  await using server = await open(template(FORMATS.hermes[0]), babbles);
  const messages = [
    { role: "user", name: "Ada", content: "?" },
    { role: "assistant", reasoning_content: "Look it up", tool_calls: [earlier("call_7")] },
    { role: "tool", tool_call_id: "call_7", content: "high" },
  ];
  const { prompt } = await server.chat({ messages, max_tokens: 1 });
  assert.match(prompt, /Ada\?.*Look it up.*tidecall_7high/s);
});

Deno.test("only a strict tool is refused for its schema", async () => {
  await using server = await open(template({}), says(FORMATS.hermes[1], CUE));
  const properties = { ...PARAMETERS.properties, port: { type: "string", pattern: "(?=(.))\\1" } };
  const hard = { ...PARAMETERS, properties };
  const tools = [tool("tide", hard), tool("lamp", { properties: { id: { type: "strng" } } })];
  const { tool_calls, headers } = await server.chat({ tools });
  assert.deepEqual(JSON.parse(tool_calls[0].function.arguments), VALUES);
  assert.equal(headers.get("X-Unenforced"), "pattern at #/properties/port, parameters of lamp");
  const refused = await server.send({ tools: [tool("tide", hard, true), tool("other")] });
  assert.match((await refused.json()).error.message, /"pattern" .* the parameters of tide/);
});

Deno.test("a model that only wants to repeat itself still finishes a set", async () => {
  const ones: Script = (_, { vocabSize }) =>
    Float32Array.from(
      { length: vocabSize },
      (_, id) => ["]", ",", "1"].indexOf(String.fromCharCode(id)),
    );
  await using server = await open(template({}), ones);
  const schema = { items: { type: "integer" }, uniqueItems: true, minItems: 15, maxItems: 15 };
  const { content } = await server.chat({ response_format: { type: "json_object", schema } });
  assert.equal(new Set(JSON.parse(content)).size, 15);
});

const FLAG = { properties: { ok: { type: "boolean" } }, required: ["ok"] };
const response_format = { type: "json_schema", json_schema: { schema: FLAG } };
const THINKER = template({ end: "<think>" });

Deno.test("a model thinks before its JSON, whether it or its template opens the block", async () => {
  for (
    const [chatTemplate, start] of [[THINKER, ""], [template({ end: "{# </think> #}" }), "<think>"]]
  ) {
    const cue = start ? CUE : `${CUE}<think>`;
    await using server = await open(chatTemplate, says(`${start}Hm {</think>\n\n{"ok":true}`, cue));
    const { reasoning_content, content } = await server.chat({ response_format });
    assert.deepEqual([reasoning_content, content], ["Hm {", '{"ok":true}']);
  }
});

Deno.test("thinking ends with its budget, and leaves room for JSON", async () => {
  await using server = await open(THINKER, babbles);
  const tight = await server.chat({ response_format, max_tokens: 30 });
  assert.ok(tight.reasoning_content && validatorOf(FLAG)(tight.content), JSON.stringify(tight));
  const lengths = [];
  for (const more of [{ thinking_budget_tokens: 20 }, { reasoning_effort: "minimal" }, {}]) {
    lengths.push((await server.chat({ ...more, max_tokens: 150 })).reasoning_content.length);
  }
  assert.deepEqual(lengths, [20 - "</think>".length, 128 - "</think>".length, 150]);
  const none = await server.chat({ reasoning_effort: "none", max_tokens: 5 });
  assert.deepEqual([none.reasoning_content, none.content.length], [undefined, 5]);
  assert.match(none.prompt, /<\/think>\n\n$/);
});

Deno.test("a budget does not cut a character in two", async () => {
  await using server = await open(THINKER, says("𓀀".repeat(9), `${CUE}<think>`));
  const answer = await server.chat({ response_format, thinking_budget_tokens: 14 });
  assert.deepEqual([answer.reasoning_content, answer.finish_reason], ["𓀀𓀀", "stop"]);
});

Deno.test("a call that is only thought about is no call", async () => {
  const thought = `I could write <tool_call> or ${FORMATS.hermes[1]}`;
  await using server = await open(template({}), says(`<think>${thought}</think>No need.`, CUE));
  const { reasoning_content, content, tool_calls } = await server.chat({ tools: [tool("tide")] });
  assert.deepEqual([reasoning_content, content, tool_calls], [thought, "No need.", undefined]);
});

Deno.test("a model's own sampling settings hold, unless the request has others", async () => {
  await using server = await open(template({}), babbles, { sampling: { topK: 1 } });
  const text = async (body: object) => (await server.chat({ max_tokens: 30, ...body })).content;
  const greedy = await text({});
  assert.equal(await text({ temperature: 1, seed: 1 }), greedy);
  assert.notEqual(await text({ temperature: 1, seed: 1, top_k: 0 }), greedy);
  const request = { prompt: "x", max_tokens: 30, temperature: 1 };
  const [one, other] = await Promise.all(
    [1, 2].map((seed) => server.complete({ ...request, seed })),
  );
  assert.equal(one.text, other.text);
});
