import assert from "node:assert/strict";
import { join } from "node:path";
import { tempFolder } from "../base/testing.ts";
import { assertClose } from "../runtimes/suite.ts";
import { accuracyOf, readQuestions } from "./accuracy.ts";

Deno.test("prompts read as people save them, and a bad line is named", async () => {
  await using folder = await tempFolder();
  const path = join(folder.path, "prompts.jsonl");
  await Deno.writeTextFile(
    path,
    '\uFEFF{"Prompt": "2+2", "Answer": 4}\r\n\r\n{"prompt": "b", "expected": ["x", "y"]}',
  );
  const questions = await readQuestions(path);
  assert.deepEqual(
    questions.map(({ messages, expected, line }) => [messages[0].content, expected, line]),
    [["2+2", ["4"], 1], ["b", ["x", "y"], 3]],
  );
  for (
    const [text, pattern] of [['\n{"prompt": "a"}', /line 2 needs text in "expected"/], [
      "null",
      /line 1 is not a JSON object/,
    ], ["", /0 prompts/]]
  ) {
    await Deno.writeTextFile(path, text);
    await assert.rejects(readQuestions(path), pattern);
  }
});

Deno.test("accuracy has Wilson's interval, and a few equal answers do not prove there is no loss", () => {
  // Newcombe (1998), table II: 81 of 263.
  const answers = Array.from({ length: 263 }, (_, i) => i < 81);
  assertClose(accuracyOf(answers, answers).accuracy_interval, [0.2553, 0.3662], 1e-4);
  assert.deepEqual(accuracyOf(answers, answers).accuracy_loss_interval, [0, 0]);
  assert.ok(accuracyOf([true, true], [true, true]).accuracy_loss_interval[1] > 0.3);
  assert.equal(
    accuracyOf([true, false, false, true], [true, true, true, false]).accuracy_loss,
    0.25,
  );
});
