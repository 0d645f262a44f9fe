import assert from "node:assert/strict";
import { babbles, says, scriptedModel } from "../runtimes/scripted.ts";
import { gradeAll } from "./answering.ts";
import { modelAsker } from "./asking.ts";
import { summarizeAnswers } from "./task_score.ts";

const answersOf = (model, rows, options = {}) =>
  gradeAll(modelAsker(model, rows, options), rows, options);
const question = (content, answer, ...before) => (
  { line: 1, messages: [...before, { role: "user", content }], expected: [answer], answer }
);
const answering = (text) =>
  scriptedModel({ script: says(text, "assistant\n"), contextTokens: 1024 });

Deno.test("a reason may come before the label, and an answer that is cut is named", async () => {
  const properties = { reason: { type: "string" }, label: { enum: ["card", "pin"] } };
  const schema = { type: "object", properties, required: ["reason", "label"] };
  const model = answering(`{"reason": "${"It is no pin. ".repeat(20)}", "label": "card"}`);
  const questions = [question("Lost", "card"), question("Forgot", "pin")];
  const whole = summarizeAnswers(questions, await answersOf(model, questions, { schema }));
  assert.deepEqual([whole.accuracy, whole.cut_off], [0.5, 0]);

  const answers = await answersOf(answering("card_not_working"), questions, { outputTokens: 4 });
  const cut = summarizeAnswers(questions, answers);
  assert.deepEqual([answers[0].output, cut.accuracy, cut.cut_off], ["card", 0, 2]);
  assert.match(cut.warnings[0], /2 of the 2 answers did not end.*--output-tokens/);
});

Deno.test("thinking is not graded, and a base model's answer ends with its line", async () => {
  const questions = [question("Which?", "card")];
  const base = scriptedModel({
    script: says("\n card\nNot that again", "?"),
    tokenizer: { chatTemplate: undefined },
  });
  const thinker = answering("<think>pin, or not?</think>\ncard");
  thinker.tokenizer.chatTemplate += "{# </think> #}";
  for (const model of [thinker, base]) {
    const [{ output, right }] = await answersOf(model, questions);
    assert.deepEqual([output.trim(), right], ["card", true]);
  }
});

Deno.test("a shared prompt is read once, and rows are batched, with the same answers", async () => {
  const system = { role: "system", content: "Sort the ticket. ".repeat(30) };
  const questions = Array.from({ length: 12 }, (_, at) => question(`T${at}`, "a", system));
  const steps = [];
  const model = (sequences, onStep) =>
    scriptedModel({ script: babbles, contextTokens: 1024, sequences, onStep });
  const ask = (model, rows) => answersOf(model, rows, { outputTokens: 6 });
  const batched = await ask(model(4, (feeds) => void steps.push(feeds)), questions);
  assert.ok(steps.flat().flatMap(({ tokens }) => tokens).length < 2 * system.content.length);
  assert.ok(steps.some(({ length }) => length === 4));
  for (const [at, each] of questions.entries()) {
    assert.deepEqual([batched[at]], await ask(model(1), [each]));
  }
});

Deno.test("a row that does not fit the context is named", async () => {
  const long = { ...question("a".repeat(2000), "a"), line: 7 };
  await assert.rejects(answersOf(answering("a"), [question("b", "a"), long]), {
    name: "InputError",
    message: /line 7.*1024/,
  });
});
