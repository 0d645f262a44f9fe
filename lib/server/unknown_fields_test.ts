import assert from "node:assert/strict";
import { babbles } from "../runtimes/scripted.ts";
import { scriptedServer } from "./testing.ts";

const CHAT = "/v1/chat/completions";
const chat = { messages: [{ role: "user", content: "Hello" }], max_tokens: 3 };

Deno.test("a harmless field is ignored, and named in a header", async () => {
  await using server = await scriptedServer({ script: babbles });
  for (
    const [fields, named] of [
      [{}, null],
      [{ audio: null, user: null }, null],
      [{ chat_id: "c1", verbosity: "low", user: "me" }, "chat_id, verbosity, user"],
      [{ modalities: ["text"], typical_p: 1, top_a: 0 }, "modalities, typical_p, top_a"],
      [
        JSON.parse('{"a\\r\\nb: é\\ud800": 1, "__proto__": 1}'),
        "a%0D%0Ab%3A%20%C3%A9%EF%BF%BD, __proto__",
      ],
    ]
  ) {
    const { status, headers } = await server.post(CHAT, { ...chat, ...fields });
    assert.deepEqual([status, headers.get("X-Ignored-Fields")], [200, named]);
  }
});

Deno.test("a field that would change the answer, or is misspelled, is refused by name", async () => {
  await using server = await scriptedServer({ script: babbles });
  for (
    const [path, name, value, advice] of [
      [CHAT, "modalities", ["text", "audio"], /or give \["text"\]/],
      [CHAT, "guided_json", {}, /leave it out$/],
      [CHAT, "mirostat", 2, /or give 0/],
      [CHAT, "maxTokens", 2, /did you mean max_tokens/],
      [CHAT, "temprature", 0, /did you mean temperature/],
      ["/v1/completions", "tools", [{}], /this route lacks it/],
      [CHAT, "enable_thinking", false, /leave it out$/],
      [CHAT, "options", { num_predict: 2 }, /leave it out$/],
      [CHAT, "someNewPenalty", 2, /leave it out$/],
      ["/infer", "stream", true, /or give false/],
    ] as const
  ) {
    const body = path === CHAT ? chat : { prompt: "x" };
    const { status, code, param, message } = await server.refusal(path, { ...body, [name]: value });
    assert.deepEqual([status, code, param], [400, "unsupported_parameter", name]);
    assert.match(message, advice);
  }
});

Deno.test("llama-server's names for fields are honoured", async () => {
  const row = new Float32Array(258).fill(-30);
  row.set([4, 3, 2.5], 97);
  await using server = await scriptedServer({ script: () => row });
  const text = async (fields: object) => (await server.complete({ prompt: "x", ...fields })).text;
  assert.equal(await text({ repeat_penalty: 2, n_predict: 3 }), "abc");
  assert.equal(await text({ repeat_penalty: 2, repeat_last_n: 1, n_predict: 4 }), "abab");
  assert.equal(await text({ n_predict: 3, max_tokens: 2 }), "aa");
  assert.equal(await text({ max_tokens: 2, n_predict: 3 }), "aa");
  assert.equal(await text({ n_predict: 3, max_tokens: null }), "aaa");
  assert.equal((await text({ max_tokens: -1 })).length, 255);
});

Deno.test("a field deep in a request is refused or named like one at its top", async () => {
  await using server = await scriptedServer({ script: babbles, contextTokens: 1024 });
  const tools = (more: object) => [{ type: "function", function: { name: "f", ...more } }];
  const input = "Hello";
  for (
    const [path, body, param] of [
      [
        CHAT,
        { tools: tools({ input_schema: { type: "object" } }) },
        "tools[0].function.input_schema",
      ],
      [CHAT, { tools: tools({ paramters: { type: "object" } }) }, "tools[0].function.paramters"],
      [
        CHAT,
        { response_format: { type: "text", schema: { type: "null" } } },
        "response_format.schema",
      ],
      [
        CHAT,
        { messages: [{ role: "user", content: "?", images: ["AA=="] }] },
        "messages[0].images",
      ],
      [CHAT, { stream_options: { includeUsage: true } }, "stream_options.includeUsage"],
      [CHAT, { tool_choice: "required" }, "tool_choice"],
      [CHAT, { reasoning_effort: "nnoe" }, "reasoning_effort"],
      ["/v1/responses", { input, reasoning: { effort: "nnoe" } }, "reasoning.effort"],
      ["/v1/responses", { input, reasoning: { max_tokens: 9 } }, "reasoning.max_tokens"],
      ["/v1/responses", { input, reasoning_effort: "none" }, "reasoning_effort"],
      ["/infer", { prompt: input, reasoning_effort: "nnoe" }, "reasoning_effort"],
    ] as const
  ) {
    const error = await server.refusal(path, { ...path === CHAT && chat, ...body });
    assert.deepEqual([error.status, error.param], [400, param]);
  }
  const content = Array(300).fill({ type: "text", text: "", cache_control: { type: "ephemeral" } });
  const { status, headers } = await server.post(CHAT, {
    ...chat,
    messages: [{ role: "user", content }],
    tools: tools({ description: null, parameters: null }),
  });
  assert.deepEqual([status, headers.get("X-Ignored-Fields")], [
    200,
    "messages.content.cache_control",
  ]);
});
