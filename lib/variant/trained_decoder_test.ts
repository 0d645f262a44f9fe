import assert from "node:assert/strict";
import { join } from "node:path";
import { seededRandom } from "../base/random.ts";
import { tempHome } from "../base/testing.ts";
import { modelfile } from "../export/modelfile.ts";
import { harness } from "../generate/testing.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { parameterCount } from "../model/transformer.ts";
import { readShape } from "../model/checkpoint.ts";
import { inferTask } from "../task/infer.ts";
import { loadVariant } from "./target.ts";
import { tooLongForDecoder, trainDecoders } from "./trained_decoder.ts";

const ANSWERS = { K: "yes", Q: "no", Z: "maybe" };

/** One capital letter among small ones decides the answer. */
function examples(count, seed, answerOf = (word) => word) {
  const random = seededRandom(seed);
  const pick = (items) => items[Math.floor(random() * items.length)];
  return Array.from({ length: count }, (_, line) => {
    const key = pick(Object.keys(ANSWERS));
    const letters = [key, ...[1, 2, 3].map(() => pick("bcdfghjklm"))];
    const content = letters.sort(() => random() - 0.5).join("");
    const answer = answerOf(ANSWERS[key]);
    return { line, messages: [{ role: "user", content }], answer, expected: [answer], rest: {} };
  });
}

function courseOf(home, id, training, more) {
  return {
    id,
    task: inferTask(training).decoder,
    training,
    choice: examples(8, 2),
    isRight: ({ answer }, given) => answer === given,
    seed: 1,
    threads: 1,
    checkpointFolder: join(home.path, id),
    ...more,
  };
}

async function answers(variant, rows) {
  await using model = await loadVariant(variant, { threads: 1, sequences: 4 });
  await using generator = harness(model, { slots: 4 });
  return await Promise.all(rows.map(({ messages }) => generator.complete({ messages })));
}

Deno.test("trainDecoders()", async (t) => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "llama");

  await t.step("learns a task, and still does it with two fifths of its blocks gone", async () => {
    const asJson = (word) => `{"a": "${word}"}`;
    const course = courseOf(home, "series", examples(520, 1, asJson), {
      choice: examples(100, 2, asJson),
      isRight: ({ answer }, given) => answer.replace(" ", "") === given,
    });
    const blocks = parameterCount(await readShape(model), "matrix");
    const [rows, students] = [examples(20, 3, asJson), []];
    for await (const student of trainDecoders(model, course)) {
      const given = await answers(student, rows);
      assert.deepEqual(
        given.map(({ text }) => JSON.parse(text)),
        rows.map((r) => JSON.parse(r.answer)),
      );
      assert.ok(given.every(({ confidence }) => confidence > 0.8 && confidence < 1));
      assert.ok(student.task.head.first < 320);
      assert.equal(student.trained.rows, 520);
      if (students.push(student) === 2) break;
    }
    const kept = students.map(({ layout }) => parameterCount(layout.shape, "matrix") / blocks);
    assert.ok(kept[0] === 1 && kept[1] < 0.65, `${kept}`);
    assert.ok(Math.abs(students[1].prune - (1 - kept[1])) < 1e-3);
    assert.ok(students[1].trained.tokens > 2 * students[0].trained.tokens);

    await using loaded = await loadVariant(students[1], { threads: 1 });
    const text = modelfile(loaded.tokenizer);
    assert.match(text, /\{\{ end \}\}<\|im_start\|>\{\{ \$text \}\}<\|im_start\|>/);
    assert.match(text, /PARAMETER temperature 0\n/);
  });

  await t.step("a run that was stopped while it healed ends in the same weights", async () => {
    const training = examples(12, 1);
    const run = async (id, more) => {
      const course = courseOf(home, id, training, { prune: 0.5, ...more });
      const [student, ...others] = await Array.fromAsync(trainDecoders(model, course));
      assert.equal(others.length, 0);
      return await Deno.readFile(student.path);
    };
    // The whole model takes 15 steps, and the first cut 3.
    let looks = 0;
    const signal = {
      get aborted() {
        return ++looks > 24;
      },
      throwIfAborted: () => assert.ok(looks <= 24, "stopped"),
    };
    await assert.rejects(run("broken", { signal }), /stopped/);
    assert.deepEqual(await run("broken"), await run("whole"));
  });

  await t.step("every kind of block can be pruned, and quantized on the task", async () => {
    for (const name of ["gpt2", "gemma3"]) {
      const course = courseOf(home, name, examples(12, 1), { prune: 0.25 });
      const start = await tinyCheckpoint(home.path, name);
      const [student] = await Array.fromAsync(trainDecoders(start, course, { precision: "q4" }));
      assert.equal(student.method, "calibrated");
      assert.ok(student.prune > 0.15, `${student.prune}`);
      const [{ text }] = await answers(student, course.choice.slice(0, 1));
      assert.ok(text);
    }
  });

  await t.step("with no time left there is still one student", async () => {
    const course = courseOf(home, "late", examples(12, 1), { deadlineMs: 1 });
    const students = await Array.fromAsync(trainDecoders(model, course));
    assert.deepEqual(students.map(({ prune, precision }) => [prune, precision]), [[0, "q8"]]);
  });

  await t.step("rows that the context cannot hold are found", async () => {
    const rows = examples(3, 1);
    rows[1].messages[0].content = "X".repeat(300);
    rows[2].messages[0].content = " e".repeat(150);
    assert.deepEqual(await tooLongForDecoder(model, inferTask(rows).decoder, rows), [rows[1]]);
  });
});
