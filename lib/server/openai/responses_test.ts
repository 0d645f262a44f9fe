import assert from "node:assert/strict";
import { zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";
import { babbles, says } from "../../runtimes/scripted.ts";
import { chatOfResponse } from "./responses_input.ts";
import { RESPONSE, RESPONSE_REQUEST } from "./responses_schemas.ts";
import { scriptedServer } from "../testing.ts";

const PATH = "/v1/responses";
const ask = { model: "scripted", input: "Hello", temperature: 0 };
const answers = (text: string) => says(text, "<|im_start|>assistant\n");
const tools = [{
  type: "function",
  name: "weather",
  parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
  strict: null,
}];
const call = (city: string) =>
  `<tool_call>\n{"name": "weather", "arguments": {"city": "${city}"}}\n</tool_call>`;

Deno.test("reasoning, text and calls are items, and the client's stream adds up to them", async () => {
  const script = answers(`<think>Hm</think>Sure.${call("Oslo")}\n${call("Rome")}`);
  await using server = await scriptedServer({ script, contextTokens: 1024 });
  const { responses } = server.client;
  const stream = responses.stream({ ...ask, tools });
  const events = await Array.fromAsync(stream);
  for (
    const response of [await stream.finalResponse(), await responses.create({ ...ask, tools })]
  ) {
    const { output, status, usage } = RESPONSE.parse(response);
    assert.deepEqual(output.map((item) => [item.type, item.content?.[0].text ?? item.arguments]), [
      ["reasoning", "Hm"],
      ["message", "Sure."],
      ["function_call", '{"city": "Oslo"}'],
      ["function_call", '{"city": "Rome"}'],
    ]);
    assert.deepEqual([status, response.output_text], ["completed", "Sure."]);
    assert.equal(usage.total_tokens, usage.input_tokens + usage.output_tokens);
  }
  assert.deepEqual(events.map((event) => event.sequence_number), [...events.keys()]);
  const names = events.map(({ type }) => type.replace("response.", ""));
  const item = (inner: string) => `output_item.added ${inner} output_item.done`;
  const text = (kind: string) =>
    item(`content_part.added ${kind}.delta ${kind}.done content_part.done`);
  const called = item("function_call_arguments.delta function_call_arguments.done");
  assert.equal(
    names.filter((name, at) => name !== names[at - 1]).join(" "),
    `created in_progress ${text("reasoning_text")} ${
      text("output_text")
    } ${called} ${called} completed`,
  );
  const summarized = await responses.stream({ ...ask, reasoning: { summary: "auto" } })
    .finalResponse();
  assert.deepEqual(summarized.output[0].summary, [{ type: "summary_text", text: "Hm" }]);
});

Deno.test("items become the messages of a chat", () => {
  const called = (call_id) => ({ type: "function_call", call_id, name: "f", arguments: "{}" });
  const request = RESPONSE_REQUEST.parse({
    instructions: "Be brief",
    input: [
      { role: "user", content: [{ type: "input_text", text: "Hi" }] },
      { type: "reasoning", summary: [], content: [{ type: "reasoning_text", text: "Hm" }] },
      { type: "message", role: "assistant", content: [{ type: "output_text", text: "Sure." }] },
      called("a"),
      called("b"),
      { type: "function_call_output", call_id: "a", output: "9" },
      { role: "assistant", content: "Nine" },
    ],
  });
  const { messages } = chatOfResponse(null, request, () => undefined);
  assert.deepEqual(
    messages.map(({ role, content, tool_calls }) => [role, content, tool_calls?.map((c) => c.id)]),
    [
      ["system", "Be brief", undefined],
      ["user", "Hi", undefined],
      ["assistant", "Sure.", ["a", "b"]],
      ["tool", "9", undefined],
      ["assistant", "Nine", undefined],
    ],
  );
});

Deno.test("a format binds the text, and a text that is cut off is incomplete", async () => {
  await using server = await scriptedServer({ script: babbles });
  const type = z.object({ name: z.string().max(4), ok: z.boolean() });
  const { responses } = server.client;
  type.parse(
    (await responses.parse({ ...ask, text: { format: zodTextFormat(type, "x") } })).output_parsed,
  );
  const cut = await responses.stream({ ...ask, max_output_tokens: 5 }).finalResponse();
  assert.deepEqual(
    [cut.status, cut.incomplete_details, cut.output[0].status, cut.output_text.length],
    ["incomplete", { reason: "max_output_tokens" }, "incomplete", 5],
  );
});

Deno.test("a reference stands for a recent item, unless that was not to be stored", async () => {
  await using server = await scriptedServer({ script: babbles });
  const create = (fields: object) =>
    server.client.responses.create({ ...ask, max_output_tokens: 9, ...fields });
  const after = (item: object) =>
    create({ input: [{ role: "user", content: "A" }, item, { role: "user", content: "B" }] });
  const { output: [item] } = await create({});
  const referred = await after({ type: "item_reference", id: item.id });
  assert.equal(referred.output_text, (await after(item)).output_text);
  const { output: [{ id }] } = await create({ store: false });
  await assert.rejects(after({ type: "item_reference", id }), { code: "item_not_found" });
});

Deno.test("what needs stored state, a hosted call or an image is refused by name", async () => {
  await using server = await scriptedServer({ script: babbles });
  for (
    const [fields, param, cause] of [
      [{ previous_response_id: "resp_1" }, "previous_response_id", /stores no responses/],
      [{ conversation: "conv_1" }, "conversation", /stores no responses/],
      [{ background: true }, "background", /stores no responses/],
      [{ tools: [{ type: "funtion", name: "f" }] }, "tools[0].type", /not "funtion"/],
      [{ tools: [{ type: "web_search" }], tool_choice: "required" }, "tool_choice", /lacks/],
      [{ input: [{ type: "mcp_call" }] }, "input[0].type", /not "mcp_call"/],
      [
        { input: [{ role: "user", content: [{ type: "input_image" }] }] },
        "input[0].content[0].type",
        /not "input_image"/,
      ],
      [{ input: [] }, "input", /empty/],
    ] as const
  ) {
    const error = await server.refusal(PATH, { ...ask, ...fields });
    assert.deepEqual([error.status, error.param], [400, param]);
    assert.match(error.message, cause);
  }
  await assert.rejects(server.client.responses.retrieve("resp_1"), { code: "not_stored" });
});

Deno.test("a failure in the middle of a stream reaches the client as an error", async () => {
  let steps = 0;
  const onStep = () => assert.ok(++steps !== 3, "lost the device");
  await using server = await scriptedServer({ script: babbles, onStep });
  const stream = await server.client.responses.create({ ...ask, stream: true });
  await assert.rejects(Array.fromAsync(stream), /The engine crashed/);
});
