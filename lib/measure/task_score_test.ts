import assert from "node:assert/strict";
import { join } from "node:path";
import { runLathe, tempHome } from "../base/testing.ts";
import { chatEncoder } from "../chat/chat.ts";
import { tinyGguf } from "../runtimes/gguf/testing.ts";
import { babbles, says, scriptedModel } from "../runtimes/scripted.ts";
import { gradeAll } from "./answering.ts";
import { modelAsker } from "./asking.ts";
import { tokenizeText } from "./quality_reading.ts";
import { scoreWindows } from "./quality_scores.ts";
import { summarizeAnswers } from "./task_score.ts";

const answersOf = (model, rows, options = {}) =>
  gradeAll(modelAsker(model, rows, options), rows, options);
const QUESTIONS = ["a", "b"].map((team, index) => ({
  line: index + 1,
  messages: [{ role: "user", content: `Ticket ${index}` }],
  expected: { team, late: true },
  answer: `{"team": "${team}", "late": true}`,
}));
const answering = (text) => scriptedModel({ script: says(text, "assistant\n") });

Deno.test("fields are scored apart and against the baseline, with the answers that changed", async () => {
  const baseline = await answersOf(answering('{"team": "a", "late": true}'), QUESTIONS);
  const own = await answersOf(answering('{"team": "a", "late": false}'), QUESTIONS);
  const score = summarizeAnswers(QUESTIONS, own, baseline);
  assert.deepEqual([score.accuracy, score.accuracy_loss], [0, 0.5]);
  assert.deepEqual([score.fields, score.fields_loss], [{ team: 0.5, late: 0 }, {
    team: 0,
    late: 1,
  }]);
  assert.deepEqual(score.changed.map((row) => row.baseline_right), [true, false]);
  assert.match(score.warnings[0], /2 prompts are too few/);
});

Deno.test("a schema holds even a model that only babbles", async () => {
  const properties = { team: { const: "a" }, late: { const: true } };
  const schema = { type: "object", properties, required: ["team"], additionalProperties: false };
  const answers = await answersOf(scriptedModel({ script: babbles }), QUESTIONS, { schema });
  assert.deepEqual(answers.map(({ fields }) => fields.team), [true, false]);
});

Deno.test("of a chat only the answer is scored, after the prompt in the model's template", async () => {
  const model = scriptedModel({ script: babbles });
  const { windows } = tokenizeText(model, QUESTIONS, {});
  const { losses } = await scoreWindows(model.engine, windows, { onTokens() {} });
  const expected = QUESTIONS.flatMap(({ messages, answer }) => {
    const held = chatEncoder(model.tokenizer)({ messages }).tokens;
    return model.tokenizer.encode(answer).map((token) => {
      const logits = babbles(held, model.tokenizer);
      held.push(token);
      return Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit), 0)) - logits[token];
    });
  });
  assert.equal(losses.length, expected.length);
  losses.forEach((loss, at) => assert.ok(Math.abs(loss - expected[at]) < 1e-3));
});

Deno.test("evaluate and measure exit with 3 on a limit that is missed", async () => {
  await using home = await tempHome();
  const [exact, rounded] = [
    await tinyGguf(home.path, "llama"),
    await tinyGguf(home.path, "llama", "q4"),
  ];
  const path = join(home.path, "chats.jsonl");
  const chats = QUESTIONS.map(({ messages, answer }) =>
    JSON.stringify({ messages: [...messages, { role: "assistant", content: answer }] })
  );
  await Deno.writeTextFile(path, [...chats, ...chats].join("\n"));
  const flags = ["--threads", "1", "--json"];
  const limits = ["--max-kl", "1e-9", "--max-quality-loss", "10000%"];
  const gate = await runLathe([
    "evaluate",
    rounded,
    "--baseline",
    exact,
    "--text",
    path,
    "--output-tokens",
    "4",
    "--prompts",
    path,
    ...limits,
    ...flags,
  ]);
  assert.equal(gate.code, 3, gate.stderr);
  const { misses, fields } = JSON.parse(gate.stdout);
  assert.deepEqual([misses.map(({ flag }) => flag), Object.keys(fields)], [["--max-kl"], [
    "team",
    "late",
  ]]);
  assert.equal((await runLathe(["evaluate", rounded, ...limits])).code, 2);
  const brief = ["--output-tokens", "2", "--seconds", "0.01", "--max-latency-ms", "60000"];
  const timed = await runLathe(["measure", rounded, "--max-memory", "1MB", ...brief, ...flags]);
  assert.deepEqual([timed.code, JSON.parse(timed.stdout).misses.map(({ flag }) => flag)], [3, [
    "--max-memory",
  ]]);
});
