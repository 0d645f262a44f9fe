import assert from "node:assert/strict";
import { babbles, scriptedModel } from "../runtimes/scripted.ts";
import { Admission } from "./admission.ts";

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
