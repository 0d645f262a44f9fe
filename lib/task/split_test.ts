import assert from "node:assert/strict";
import { seededRandom } from "../base/random.ts";
import { shuffled } from "../math/stats.ts";
import { answerOf } from "../model/examples.ts";
import { inferTask } from "./infer.ts";
import { labelReader, splitExamples } from "./split.ts";

const rowsOf = (pairs: [string, unknown][]) =>
  pairs.map(([content, answer], at) => (
    {
      line: at + 1,
      messages: [{ role: "user" as const, content }],
      ...answerOf(answer, false),
      rest: {},
    }
  ));
const numbered = (count: number, label = (at: number) => `l${at % 3}`) =>
  rowsOf(Array.from({ length: count }, (_, at) => [`row ${at}`, label(at)]));
const texts = (rows: ReturnType<typeof rowsOf>) => rows.map(({ messages }) => messages[0].content);

Deno.test("the held-out parts are 5% each, with a floor and a ceiling, and no row is lost", () => {
  for (const [count, held] of [[40, 6], [1000, 100], [10_000, 500], [45_000, 2000]]) {
    const { training, choice, report } = splitExamples(numbered(count), { seed: 0 });
    assert.deepEqual([choice.length, report.length], [held, held]);
    assert.equal(new Set([...training, ...choice, ...report]).size, count);
  }
});

Deno.test("messages that differ in case, spacing or punctuation stay on one side", () => {
  const forms = (at: number) => [`card ${at} lost`, `Card  ${at}, LOST!`, `ｃａｒｄ ${at} lost…\n`];
  const rows = rowsOf(
    Array.from({ length: 100 }, (_, at) => forms(at)).flat().map((text) => [text, "a"]),
  );
  const { training, choice, report, repeats } = splitExamples(rows, { seed: 3 });
  const numbers = (part: typeof rows) => new Set(texts(part).map((text) => /\d+/.exec(text)![0]));
  assert.deepEqual([training, choice, report].map((part) => numbers(part).size), [70, 15, 15]);
  assert.deepEqual([training.length, choice.length, repeats.length], [210, 15, 60]);
  assert.equal(numbers([...training, ...choice, ...report]).size, 100);
});

Deno.test("the split follows the seed, and not the file's order", () => {
  const rows = [...numbered(200), ...rowsOf([["Row 7", "other"], ["row 7", "third"]])];
  const split = (some: typeof rows, seed: number) =>
    Object.values(splitExamples(some, { seed })).slice(0, 3).map(texts);
  assert.deepEqual(split(shuffled(rows, seededRandom(1)), 5), split(rows, 5));
  assert.notDeepEqual(split(rows, 6)[2], split(rows, 5)[2]);
});

Deno.test("every label of every field stays in training", () => {
  const rows = rowsOf(
    Array.from(
      { length: 120 },
      (_, at) => [`row ${at}`, { team: `t${at % 40}`, tags: [`g${at % 30}`] }],
    ),
  );
  const labelsOf = labelReader(inferTask(rows).encoder!);
  assert.deepEqual(labelsOf(rows[31]), ["team: t31", "tags: g1"]);
  for (let seed = 0; seed < 20; seed++) {
    const { training, report } = splitExamples(rows, { seed, labelsOf });
    assert.equal(new Set(training.flatMap(labelsOf)).size, 70);
    assert.equal(report.length, 18);
  }
});

Deno.test("too few different messages are refused, however many rows repeat them", () => {
  const rows = Array.from({ length: 50 }, () => numbered(4)).flat();
  assert.throws(() => splitExamples(rows, { seed: 0 }), /only 4 different messages.*at least 30/);
});

Deno.test("rows conflict if one message has two answers, whatever the order of their keys", () => {
  const rows = rowsOf([
    ["a", { x: 1, y: 2 }],
    ["b", "yes"],
    ["a ", { y: 2, x: 1 }],
    ["b", "no"],
    ["B?", "maybe"],
  ]);
  assert.deepEqual(
    splitExamples([...rows, ...numbered(30)], { seed: 0 }).conflicting.map(({ line }) => line),
    [2, 4],
  );
});
