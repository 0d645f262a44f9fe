import assert from "node:assert/strict";
import { Ajv } from "ajv";
import formats from "ajv-formats";
import { seededRandom } from "../../base/random.ts";
import { indices, matrix } from "../../math/matrix.ts";
import { writeAnswer } from "../../task/answers.ts";
import { answerDecoder } from "../../task/decode.ts";
import { headLayout } from "../../task/heads.ts";
import { inferTask } from "../../task/infer.ts";
import { textReader } from "../../task/reading.ts";
import { examplesOf, SPACE_TOKENIZER } from "../../task/testing.ts";
import { answerLoss } from "./loss.ts";
import { trainingSet } from "./rows.ts";

const name = (n) => `N${"aeiou"[n % 5]}${"bcdfghjklmnp"[n % 12]}`;
const tags = (n) => ["urgent", "bug", "app"].filter((_, bit) => n >> bit & 1);

/** For each kind of file: the kinds of its fields, and its row number n. */
const FILES = {
  "plain labels": ["label", (n) => [`m ${n}`, ["yes", "no", "not sure"][n % 3]]],
  "plain spans": ["span", (n) => n % 3 ? [`I am ${name(n)}.`, name(n)] : ["hello", "N/A"]],
  "labels with commas between": ["labels", (n) => [`m ${n}`, tags(1 + n % 7).join(", ")]],
  "a list of labels": ["labels", (n) => [`m ${n}`, tags(n)]],
  "booleans, numbers and a constant, spaced": [
    "label label label label",
    (n) => [`m ${n}`, `{"2025": ${n % 2 > 0}, "7": ${n % 3}.50, "v": "a,b: c"}`],
  ],
  "nested objects that may be null, indented": ["label label span span", (n) => [
    n % 2 ? `to ${name(n)} at ${n}:30` : "nobody",
    JSON.stringify({ to: n % 2 ? { name: name(n), at: `${n}:30` } : null }, null, 2),
  ]],
  "keys that are left out": [
    "label span label",
    (n) => [`by ${name(n)}`, { ...n % 2 && { by: name(n) }, ok: true }],
  ],
  "values in another case": [
    "label span span",
    (n) => [`${name(n).toLowerCase()} k${n}`, { who: name(n), code: `K${n}` }],
  ],
  "numbers inside tokens, or as words": [
    "label span",
    (n) => n % 4 ? [`pay $1,${100 + n}.5, ok`, { sum: 1100.5 + n }] : ["pay two", { sum: 2 }],
  ],
  "a value that stands twice, and as a part of another": [
    "label span",
    (n) => [`${n} of 1${n}, yes ${n}`, { count: `${n}` }],
  ],
  "a script with no spaces": ["label span", (n) => {
    const city = String.fromCodePoint(0x20000 + n);
    return [`我 去${city}玩`, { city }];
  }],
  "lists of spans": ["label spans", (n) => {
    const names = indices(0, n % 4).map((at) => name(n + 7 * at));
    return [`call ${names.join(" and ")}`, { names }];
  }],
  "entities with types": ["spans", (n) => [
    `${name(n)} has ${n} kg`,
    [{ text: name(n), type: "person" }, { text: `${n} kg`, type: "weight" }],
  ]],
};

async function prepared(row, schema) {
  const examples = examplesOf(indices(0, 60).map(row));
  const { encoder: task, whyNoEncoder } = inferTask(examples, { schema });
  assert.equal(whyNoEncoder, undefined);
  const set = await trainingSet(task, examples, await textReader(task, SPACE_TOKENIZER, 6));
  const outputs = headLayout(task.fields);
  const scoresFor = ({ tokens }, fill = () => 0) => {
    const all = Float32Array.from({ length: outputs.pooled + tokens * outputs.tokens }, fill);
    const pooled = all.subarray(0, outputs.pooled);
    return { all, pooled, tokens: matrix(tokens, outputs.tokens, all.subarray(outputs.pooled)) };
  };
  return { examples, task, set, scoresFor };
}

for (const [kind, [fields, row]] of Object.entries(FILES)) {
  Deno.test(`scores that descend the loss give the example's own text: ${kind}`, async () => {
    const { examples, task, set, scoresFor } = await prepared(row);
    assert.equal(task.fields.map(({ kind }) => kind).join(" "), fields);
    const [lossOf, decode] = [answerLoss(task.fields), answerDecoder(task)];
    for (const at of indices(0, 8)) {
      const read = await set.read(set.rows[at]);
      const scores = scoresFor(read);
      for (let step = 0; step < 30; step++) {
        const gradient = scoresFor(read);
        lossOf(scores, read, gradient, 1);
        gradient.all.forEach((slope, i) => scores.all[i] -= slope);
      }
      const { value, logProbability } = decode(scores, read);
      assert.equal(writeAnswer(task, value), examples[at].answer);
      assert.ok(Math.abs(logProbability + lossOf(scores, read, scoresFor(read), 1)) < 0.02);
    }
  });
}

Deno.test("the loss's gradient is its slope, for every kind of field", async () => {
  const random = seededRandom(1);
  for (const [, row] of Object.values(FILES)) {
    const { task, set, scoresFor } = await prepared(row);
    const [lossOf, read] = [answerLoss(task.fields, 0.1), await set.read(set.rows[3])];
    const [scores, gradient] = [scoresFor(read, () => 2 * random() - 1), scoresFor(read)];
    lossOf(scores, read, gradient, 1);
    scores.all.slice().forEach((score, at) => {
      const [above, below] = [0.01, -0.01, 0].map((shift) => {
        scores.all[at] = score + shift;
        return lossOf(scores, read, scoresFor(read), 1);
      });
      assert.ok(Math.abs((above - below) / 0.02 - gradient.all[at]) < 1e-3);
    });
  }
});

Deno.test("whatever the scores and the message, the answer fits a given schema", async () => {
  const schema = {
    type: "object",
    properties: {
      mail: { type: ["string", "null"], format: "email" },
      code: { type: "string", pattern: "^K\\d+$" },
      count: { type: "integer", maximum: 99 },
      tags: { type: "array", items: { enum: tags(7) }, maxItems: 2 },
    },
    required: ["mail", "code", "count", "tags"],
    if: { properties: { mail: { type: "null" } } },
    then: { properties: { tags: { type: "array", maxItems: 0 } } },
  };
  const { task, set, scoresFor } = await prepared((n) => [
    `${n} of K${n}7 to u${n}@x.org`,
    { mail: n % 7 ? `u${n}@x.org` : null, code: `K${n}7`, count: n, tags: tags(n % 7) },
  ], schema);
  const [fits, decode] = [formats.default(new Ajv()).compile(schema), answerDecoder(task)];
  const random = seededRandom(2);
  for (const text of ["", "🙂", "1.5 or 300 K9 a@b.co", 'say "hi" \\ 007']) {
    const read = await set.read({ text, targets: [] });
    for (const _ of indices(0, 20)) {
      const { value, logProbability } = decode(scoresFor(read, () => 8 * random() - 4), read);
      assert.ok(fits(JSON.parse(writeAnswer(task, value))), writeAnswer(task, value));
      if (!text.includes("K9")) assert.equal(logProbability, -Infinity);
    }
  }
});

Deno.test("a row whose value is not in its message is named, and teaches its other fields", async () => {
  const [warnings, error] = [[], console.error];
  console.error = (line) => warnings.push(line);
  const row = (n) => [`I am ${name(n)}`, { who: n % 29 === 1 ? `X${n}` : name(n), odd: n % 2 }];
  const { set } = await prepared(row).finally(() => console.error = error);
  assert.deepEqual(warnings, [
    'warning: In 3 rows "who" is not in the message, and is not learnt: lines 2, 31, 60',
  ]);
  assert.deepEqual(set.rows[1].targets.map(Boolean), [true, false, true]);
});
