import assert from "node:assert/strict";
import { babbles, scriptedModel } from "../runtimes/scripted.ts";
import { Admission } from "./admission.ts";
import { chatRequest } from "./chat_request.ts";

Deno.test("a grammar's output is the answer, unless the grammar itself ends the thinking", async () => {
  const model = scriptedModel({ script: babbles, tokenizer: { chatTemplate: "Say: <think>" } });
  async function thinkingUnder(grammar: string) {
    const { accepted } = await new Admission(model).admit(0, {
      prompts: [{ messages: [{ role: "user", content: "?" }] }],
      sampling: {},
      constraint: { kind: "grammar", grammar },
    });
    return accepted.form.thinking;
  }
  assert.equal(await thinkingUnder('root ::= "yes" | "no"'), undefined);
  assert.equal(await thinkingUnder('root ::= [a-z]* "</think>yes"'), "open");
});

Deno.test("where a template sorts a tool's arguments, the model may write them in that order", async () => {
  const chatTemplate =
    "{{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}" +
    "<|tool_call>call:{{ c.function.name }}{ {{- c.function.arguments | first }}{% endfor %}{% endfor %}";
  const model = scriptedModel({ script: babbles, contextTokens: 512, tokenizer: { chatTemplate } });
  const tools = [{ name: "f", parameters: { properties: { to: {}, From: {} } } }];
  const { completions } = await new Admission(model).admit(0, {
    ...chatRequest({ messages: [{ role: "user", content: "?" }], tools, toolChoice: "required" }),
    sampling: {},
  });
  const call = '<|tool_call>call:f{From:<|"|>a"<|"|>,to:[2]}<tool_call|>';
  assert.ok(completions[0].options.constraint.matches(call));
});
