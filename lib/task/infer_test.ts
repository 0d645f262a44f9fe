import assert from "node:assert/strict";
import { indices } from "../math/matrix.ts";
import { answerReader, writeAnswer } from "./answers.ts";
import { inferTask } from "./infer.ts";
import { isEnglish } from "./language.ts";
import { encoderText } from "./task.ts";
import { examplesOf } from "./testing.ts";

const rows = (row, count = 60) => examplesOf(indices(0, count).map(row));
const TOPICS = ["billing", "delivery", "refund"];

Deno.test("free text takes a decoder, and the field that needs one is named", () => {
  const text = inferTask(rows((n) => [`say ${n}`, `Well, the next is ${n + 1}.`]));
  assert.deepEqual([text.encoder, text.decoder.labels, text.decoder.schema], Array(3).fill());
  const json = inferTask(rows((n) => [`a${n}`, { topic: TOPICS[n % 3], reply: `Dear no. ${n}` }]));
  assert.match(json.whyNoEncoder, /^"reply" is neither/);
  assert.deepEqual(json.decoder.schema, {
    type: "object",
    properties: { topic: { type: "string", enum: TOPICS }, reply: { type: "string" } },
    required: ["topic", "reply"],
    additionalProperties: false,
  });
});

Deno.test("free text is no label just because most rows have none", () => {
  const { encoder, decoder } = inferTask(rows((n) => [`a${n}`, n % 12 ? "OK" : `Mend ${n}`]));
  assert.deepEqual([encoder, decoder.labels], [undefined, undefined]);
});

Deno.test("classes stay labels even if their messages name them", () => {
  const named = inferTask(rows((n) => [`about ${TOPICS[n % 3]} ${n}`, TOPICS[n % 3]]));
  assert.deepEqual(named.encoder.labels, TOPICS);
  const letters = [..."ABCDEFGH"];
  const offered = inferTask(rows((n) => [`${n}: choose ${letters.join(" ")}`, letters[n % 8]]));
  assert.deepEqual(offered.encoder.labels, letters);
});

Deno.test("a label's rare spelling is mended, and a label that comes once is kept", () => {
  const examples = rows((n) => [`m${n}`, [" Billing", "fraud"][n] ?? TOPICS[n % 3]]);
  const { encoder } = inferTask(examples);
  assert.deepEqual(encoder.labels.toSorted(), ["billing", "delivery", "fraud", "refund"]);
  assert.equal(answerReader(encoder)(examples[0]), "billing");
});

Deno.test("a sheet's cells take the types, names and order of a given schema", () => {
  const schema = {
    $defs: { size: { enum: ["Small", "Large"] } },
    type: "object",
    properties: {
      order_id: { type: "integer" },
      urgent: { type: "boolean" },
      size: { anyOf: [{ $ref: "#/$defs/size" }, { type: "null" }] },
      note: { type: "string" },
    },
    required: ["order_id", "urgent", "size"],
  };
  const examples = rows((n) => [
    `order ${100 + n}`,
    { size: n % 2 ? "small" : null, Urgent: "TRUE", "Order ID": `${100 + n}`, note: null },
  ]);
  const { encoder } = inferTask(examples, { schema });
  const written = writeAnswer(encoder, answerReader(encoder)(examples[1]));
  assert.equal(written, '{"order_id":101,"urgent":true,"size":"Small"}');
  assert.throws(
    () => inferTask(examples, { schema: { ...schema, required: ["x"] } }),
    /Only 0% of the answers fit the schema. That of line 1/,
  );
});

Deno.test("an encoder reads a system prompt and earlier turns only if the examples differ in them", () => {
  const sent = [["system", "Route it"], ["user", "a"], ["assistant", "b"], ["user", "c"]]
    .map(([role, content]) => ({ role, content }));
  const taskWith = (before) =>
    inferTask(
      rows((n) => [`m${n}`, TOPICS[n % 3]])
        .map((row, n) => ({ ...row, messages: [...before(n), ...row.messages] })),
    ).encoder;
  const shared = taskWith(() => [{ role: "system", content: "Sort" }]);
  assert.deepEqual([shared.system, encoderText(shared, sent)], ["Sort", "c"]);
  const own = taskWith((n) => [{ role: "system", content: `Shop ${n % 2}` }]);
  assert.equal(encoderText(own, sent), "system: Route it\nuser: c");
  const turns = taskWith((n) => n % 2 ? sent.slice(1, 3) : []);
  assert.equal(encoderText(turns, sent), "user: a\nassistant: b\nuser: c");
});

Deno.test("examples are English unless many are in another language", () => {
  const english = ["Where is my card?", "Zoë Müller", "7 pm", "I can't pay at the café"];
  const isEnglishWith = (...texts) => isEnglish(examplesOf(texts.map((text) => [text, "x"])));
  assert.ok(isEnglishWith(...english, ...Array(20).fill(english[0])));
  for (const other of ["Wo ist meine Karte?", "Quiero una mesa", "Где моя карта", "我的卡在哪里"]) {
    assert.ok(!isEnglishWith(...english, other), other);
  }
});

Deno.test("a schema may hold itself, in several branches", () => {
  const node = (op) => ({ properties: { op: { const: op }, of: { $ref: "#" } } });
  const examples = rows((n) => [`m${n}`, { of: { op: "B" }, op: "a" }]);
  const { decoder } = inferTask(examples, { schema: { anyOf: [node("a"), node("b")] } });
  assert.equal(
    writeAnswer(decoder, answerReader(decoder)(examples[0])),
    '{"op":"a","of":{"op":"b"}}',
  );
});
