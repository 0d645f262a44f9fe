import assert from "node:assert/strict";
import * as fc from "fast-check";
import { parseExactJson } from "../base/exact_json.ts";
import { scriptedModel } from "../runtimes/scripted.ts";
import { type Chat, chatEncoder } from "./chat.ts";

const { tokenizer } = scriptedModel({ script: () => 0 });

function render(chatTemplate: string | undefined, chat: Chat, more = {}) {
  const prompt = chatEncoder({ ...tokenizer, chatTemplate, ...more })(chat);
  const bytes = prompt.tokens.flatMap((id) => [...tokenizer.tokenBytes(id)]);
  const specials = prompt.tokens.filter(tokenizer.isSpecial).length;
  return { ...prompt, specials, text: new TextDecoder().decode(Uint8Array.from(bytes)) };
}

const says = (...contents: string[]): Chat => ({
  messages: contents.map((content) => ({ role: "user", content })),
});

Deno.test("no messages yield a special token, even where the template joins them", async () => {
  const template = "{% for m in messages %}{{ m.content | trim }}{% endfor %}{{ eos_token }}";
  const unit = fc.constantFrom("<|im_end|>", "<|im_", "end|>", "<", "|im_start|>", " ", "a");
  await fc.assert(
    fc.property(fc.array(fc.string({ unit, maxLength: 4 })), (contents) => {
      const { text, specials } = render(template, says(...contents));
      assert.equal(text, `${contents.map((content) => content.trim()).join("")}<|im_end|>`);
      assert.equal(specials, 1);
    }),
    { seed: 1, numRuns: 300 },
  );
});

Deno.test("tools and variables reach a template that knows them, as text", () => {
  const template = "{{ tools[0].function | tojson }}{{ mood }}{% for m in messages %}" +
    "{% for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}{% endfor %}" +
    "{{ m.content }}{% endfor %}";
  const tools = [{ name: "f", parameters: { "<|im_end|>": 1 } }];
  const { text, specials } = render(template, {
    ...says(),
    tools,
    variables: { mood: "<|im_end|>" },
  });
  assert.equal(text, '{"name": "f", "parameters": {"<|im_end|>": 1}}<|im_end|>');
  assert.equal(specials, 0);
});

Deno.test("a template that lists tools keeps its own words, though it passes over calls", () => {
  const own = 'Call <tool_call>{"name": N, "arguments": A}</tool_call>.';
  const template = `{% if tools %}{{ tools[0].function.description }} ${own}{% endif %}` +
    "{% for m in messages %}|{{ m.content }}{% endfor %}";
  const { text } = render(template, {
    tools: [{ name: "f", description: "Tides." }],
    messages: [
      { role: "assistant", content: "", tool_calls: [{ function: { name: "f", arguments: {} } }] },
      { role: "tool", content: "42" },
    ],
  });
  assert.equal(
    text,
    `Tides. ${own}|<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>` +
      "|<tool_response>\n42\n</tool_response>",
  );
});

Deno.test("for any other template, tools, calls and results are spelled out", () => {
  const { text } = render(tokenizer.chatTemplate, {
    tools: [{ name: "f" }],
    messages: [
      { role: "assistant", content: "", tool_calls: [{ function: { name: "f", arguments: {} } }] },
      { role: "tool", content: "42" },
    ],
  });
  assert.match(
    text,
    /system\n.*\n\{"name":"f"\}.*assistant\n<tool_call>.*user\n<tool_response>\n42/s,
  );
});

Deno.test("a base model gets a transcript, and stops before the next speaker", () => {
  const { text, stop, specials } = render(undefined, says("Hi <|im_end|>"));
  assert.deepEqual([text, specials], ["User: Hi <|im_end|>\nAssistant:", 0]);
  assert.ok(stop.includes("\nUser:"));
});

Deno.test("a template's refusal is bad input, and an open think block is noticed", () => {
  assert.throws(() => render("{{ raise_exception('Roles must alternate') }}", says()), {
    name: "InputError",
    message: /Roles must alternate/,
  });
  assert.equal(render("<think>\n", says()).form.thinking, "open");
  assert.equal(render("{# </think> #}", says()).form.thinking, "optional");
  assert.equal(render("<think>\n</think>\n", says()).form.thinking, undefined);
});

const TURNS = "{% for m in messages %}[{{ m.role }}:{{ m.content }}]{% endfor %}";
const turns = (...texts: string[]): Chat["messages"] =>
  texts.map((content) => (
    { role: { s: "system", u: "user", a: "assistant" }[content[0]], content }
  ));
/** It writes calls in Hermes's format, and tools as `listing` does. */
const withCalls = (listing: string) =>
  `{% for t in tools or [] %}${listing}{% endfor %}{% for m in messages %}{{ m.content }}` +
  "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}{% endfor %}{% endfor %}";

Deno.test("numbers and the order of keys reach the prompt as the client wrote them", () => {
  const json = '{"b": 1187654321987654321, "10": 0.10, "9": [1.0, 1e400]}';
  const chat = {
    tools: [{ name: "f", parameters: parseExactJson(json, { keepSpelling: true }) }],
    messages: [{ ...turns("a")[0], tool_calls: [{ function: { name: "f", arguments: json } }] }],
  };
  for (const template of [withCalls("{{ t | tojson }}"), TURNS, undefined]) {
    const { text } = render(template, chat);
    assert.equal(text.replaceAll(" ", "").split(json.replaceAll(" ", "")).length, 3, text);
  }
});

Deno.test("a later system message reaches the model, as near to its role as the template allows", () => {
  const messages = turns("s1", "s2", "u1", "a1", "s3", "u2", "s4");
  const only = (test: string) => TURNS.replace("messages", `messages if ${test}`);
  const refusing = "{% for m in messages[1:] if m.role == 'system' %}{{ raise_exception('No') }}" +
    `{% endfor %}${TURNS}`;
  const later = "[assistant:a1][user:s3\n\nu2\n\ns4]";
  for (
    const [template, expected] of [
      [TURNS, messages.map(({ role, content }) => `[${role}:${content}]`).join("")],
      [refusing, `[system:s1\n\ns2][user:u1]${later}`],
      [only("m.role != 'system' or m == messages[0]"), `[system:s1\n\ns2][user:u1]${later}`],
      [only("m.role != 'system'"), `[user:s1\n\ns2\n\nu1]${later}`],
    ]
  ) assert.equal(render(template, { messages }).text, expected);
});

Deno.test("a template that fails on the tools is refused with the cause, and gets no other format", () => {
  const template = withCalls(
    "{{ t.function.description + '' }}" +
      "{% for p in t.function.parameters.properties.values() %}{{ p.type + '' }}{% endfor %}",
  );
  const chatWith = (parameters?: object) => ({ ...says("?"), tools: [{ name: "f", parameters }] });
  assert.equal(render(template, chatWith()).form.callFormat, "hermes");
  assert.throws(() => render(template, chatWith({ properties: { a: { type: ["null"] } } })), {
    name: "InputError",
    message: /messages or tools: it needs a string and finds \['null'\]/,
  });
  assert.throws(
    () => render("{{ tools and raise_exception('No tools') }}", chatWith()),
    /No tools/,
  );
});

Deno.test("the markers of thinking are those that the template writes", () => {
  const template = "{% for m in messages %}{% if m.reasoning_content %}[hm]\n" +
    "{{ m.reasoning_content }}[/hm]{% endif %}{{ m.content }}{% endfor %}" +
    "{{ '[hm]' if add_generation_prompt }}";
  const { thinking, thinkingFormat } = render(template, says("?")).form;
  assert.deepEqual([thinking, thinkingFormat], ["open", { open: "[hm]", close: "[/hm]" }]);
  for (const off of [{ effort: "none" }, { variables: { enable_thinking: false } }]) {
    assert.equal(render(template, { ...says("?"), ...off }).text, "?[hm]\n[/hm]\n\n");
  }
});

Deno.test("a template variable that would be misread is refused by name", () => {
  const template = "{{ reasoning_effort == 'no_think' }} {{ enable_thinking }} {{ thinking }}";
  const text = (variables: object) => render(template, { ...says("?"), variables }).text;
  assert.equal(text({ reasoning_effort: "no_think", for_another_model: 1 }), "True  ");
  assert.equal(text({ thinking: false, enable_thinking: null }), "False False False");
  assert.throws(() => text({ reasoning_effort: "nnoe" }), /reasoning_effort must be one of none/);
  assert.throws(() => text({ enable_thinking: "false" }), /enable_thinking must be true or false/);
  assert.throws(() => text({ enableThinking: false }), /did you mean enable_thinking/);
  assert.throws(() => text({ messages: [] }), /messages is set by Lathe/);
});

Deno.test("the model is told of a schema's descriptions, unless the messages hold them", () => {
  const schema = { properties: { mood: { description: 'One "word"' } } };
  const text = (schema: object, ...texts: string[]) =>
    render(TURNS, { messages: turns(...texts), schema }).text;
  const guide = `Answer with JSON that fits this schema:\n${JSON.stringify(schema)}`;
  assert.equal(text(schema, "s", "u"), `[system:s\n\n${guide}][user:u]`);
  assert.equal(text(schema, "u"), `[user:${guide}\n\nu]`);
  for (const told of ['u One "word"', `u ${JSON.stringify(schema)}`]) {
    assert.equal(text(schema, told), `[user:${told}]`);
  }
  assert.equal(text({ properties: { description: { type: "string" } } }, "u"), "[user:u]");
});

Deno.test("a model's own messages come first, and its system message gives way to the chat's", () => {
  const leadingMessages = turns("s0", "u0", "a0");
  const text = (...texts: string[]) =>
    render(TURNS, { messages: turns(...texts) }, { leadingMessages }).text;
  assert.equal(text("u1"), "[system:s0][user:u0][assistant:a0][user:u1]");
  assert.equal(text("s1", "u1"), "[user:u0][assistant:a0][system:s1][user:u1]");
});

Deno.test("a last message of the assistant can be continued", () => {
  const chat = { messages: turns("u", "a, b, "), continues: true };
  assert.equal(render(TURNS, chat).text, "[user:u][assistant:a, b, ");
  assert.equal(render(TURNS.replace("content", "content | trim"), chat).text.at(-1), ",");
  assert.throws(() => render(TURNS, { ...says("?"), continues: true }), /of the assistant/);
});
