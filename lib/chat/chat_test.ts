import assert from "node:assert/strict";
import * as fc from "fast-check";
import { scriptedModel } from "../runtimes/scripted.ts";
import { type Chat, chatEncoder } from "./chat.ts";

const { tokenizer } = scriptedModel({ script: () => 0 });

function render(chatTemplate: string | undefined, chat: Chat) {
  const prompt = chatEncoder({ ...tokenizer, chatTemplate })(chat);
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
  assert.equal(render("<think>\n", says()).thinking, "open");
  assert.equal(render("{# </think> #}", says()).thinking, "optional");
  assert.equal(render("<think>\n</think>\n", says()).thinking, undefined);
});
