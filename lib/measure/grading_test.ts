import assert from "node:assert/strict";
import * as fc from "fast-check";
import { grader, soleJson } from "./grading.ts";

const question = (content, expected) => ({ messages: [{ role: "user", content }], expected });
const ASK = "Is this about billing, shipping or returns? I was charged twice for one order today.";

/** `others` are the answers of the file's other rows. */
function check(prompt, expected, right, wrong, { others = [], schema } = {}) {
  const all = [expected, ...others].map((x) => question(prompt, typeof x === "string" ? [x] : x));
  const isRight = (output) => grader(all, schema)(all[0], output).right;
  assert.deepEqual([right.filter((each) => !isRight(each)), wrong.filter(isRight)], [[], []]);
}

Deno.test("a label is right alone, and wrong among others, denied or in an echo", () => {
  check(ASK, "billing", [
    "Billing.",
    "**billing**",
    "- billing",
    "Label: `billing`",
    "It is about billing, I think",
    "This is a billing issue.",
    '{"team": "billing"}',
    '{"reason": "not shipping", "team": "billing"}',
  ], [
    "",
    "shipping",
    "billing, shipping or returns",
    "billing, refunds",
    "billing\nrefunds",
    "billing/refunds",
    "billing and refunds",
    "Not billing",
    "This isn't about billing.",
    "It is anything but billing",
    "Billing is the wrong team.",
    "Is it about billing?",
    "non-billing",
    "It is far from billing",
    "It fails to be billing",
    "!billing",
    "Das ist nicht billing",
    ASK,
    ASK.slice(0, 70),
    '{"reason": "billing", "team": "other"}',
    '{"team": "billing"} {"team": "other"}',
  ], { others: ["shipping"] });
});

Deno.test("a label inside another is not given, whether or not the file has that other", () => {
  check("Help!", "card_not_working", ["card_not_working", "It is card_not_working."], [
    "virtual_card_not_working",
    "virtual-card_not_working",
    "virtual card_not_working",
    "card_not_working_abroad",
    "card_not_working.virtual",
  ]);
  check("Help!", "not urgent", ["Not urgent."], ["urgent"], {
    others: ["urgent", "urgent", "urgent"],
  });
  check("Help!", "urgent", ["Urgent!"], ["not urgent", "very urgent", "semi-urgent"]);
  check("Where?", "York", ["She lives in York."], ["New York", "It is York Harbor"]);
  check("Which?", "C", ["C.", "(C)", "The answer is C"], ["C++", "C#", "C-", "Objective C"]);
  check("Which?", "A", ["A"], ["A cat is B", "It is a dog"]);
  check("首都?", "京都", ["京都", "首都是京都。"], ["东京都", "不是京都", "京都府"]);
  check("Is it?", "no", ["No.", "No, it is not."], ["nothing", "no idea", "Yes and no"]);
});

Deno.test("a short answer may stand in a sentence, and a sentence must stand alone", () => {
  check(
    "Capital of France?",
    "Paris",
    [
      "The capital of France is Paris.",
      "Paris is the capital of France.",
      "Paris is the right answer.",
      "In Paris",
    ],
    [
      "Paris, Texas",
      "Paris. Actually, it is Lyon.",
      "Maybe Paris",
      "South of Paris",
      "Paris is large; the capital is Lyon",
    ],
    { others: ["France"] },
  );
  const [said, meant] = ["Who did no What did the state want?", "What did the state want?"];
  check(said, meant, [meant, `Corrected: "${meant}"`], [
    said,
    `no ${meant}`,
    `${meant} It wanted.`,
  ]);
  check("Plural?", "I saw the dogs.", ["I saw the dogs"], ["It is as I saw the dogs."]);
});

Deno.test("a number is given only with its sign, its decimals and every digit", () => {
  check("How many apples are 3 + 1?", "4", ["4", "4.", "3 + 1 = 4", "There are 4 apples."], [
    ...[
      "42",
      "-4",
      "−4",
      "- 4",
      "4.5",
      "0.4",
      ".4",
      "4,000",
      "1,4",
      "4%",
      "3/4",
      "4-5",
      "4e3",
      "4²",
    ],
    ...[
      "4 million",
      "minus 4",
      "It is under 4",
      "a quarter of 4",
      "It is 4. The answer is five.",
      "<4",
      "4 + 3 = 7",
      "It is 4, which is 5",
      "It is 9, as in 4",
    ],
  ]);
  check("?", "-4", ["It is -4."], ["4", "3-4"]);
  check("Version?", "1.10", ["1.10"], ["1.1", "1.10.2"]);
  const id = "12345678901234567891";
  check("?", { id }, [`{"id": ${id}}`, `{"id": "${id}"}`], [
    '{"id": 12345678901234567890}',
    '{"id": 12345678901234567000}',
  ]);
  check("?", { v: "1.10" }, ['{"v": "1.10"}', '{"v": 1.1}'], ['{"v": "1.1"}', '{"v": -1.1}']);
});

Deno.test("case matters where the file, the answer or the prompt shows that it does", () => {
  check("?", "us", ["us"], ["US"], { others: ["US"] });
  check("Unit?", "mW", ["mW"], ["MW"]);
  check("In upper case: hello", "HELLO", ["HELLO"], ["hello"]);
  check("?", { code: "aB3x" }, ['{"Code": "aB3x"}'], ['{"code": "ab3x"}']);
});

Deno.test("JSON is graded by field, whatever the case, order and words around it", () => {
  const each = question(ASK, { team: "billing", "Order ID": null, total: "4.50", id: "007" });
  const grade = (output) => grader([each])(each, output);
  assert.ok(
    grade('Sure:\n```json\n{"id": "007", "total": 4.5, "Team": "Billing", "order_id": ""}```')
      .right,
  );
  assert.deepEqual(grade('{"team": "billing", "total": 45, "id": 7}'), {
    right: false,
    fields: { team: true, "Order ID": false, total: false, id: false },
  });
});

Deno.test("JSON is wrong with a field too many or too few, or among other values", () => {
  const good = '{"team": "a", "id": null}';
  check("Give a reason, and the time.", { team: "a", id: null }, [
    `${good} That is: ${good}`,
    '{"reason": "so", "team": "a", "id": null}',
  ], [
    '{"team": "a"}',
    '{"team": "a", "id": "null"}',
    '{"team": "a", "id": null, "refund": true}',
    '{"team": "a", "id": null, "time": "7pm"}',
    '{"team": "b", "team": "a", "id": null}',
    '{"team": "a", "Team": "b", "id": null}',
    `${good} or {"team": "b", "id": null}`,
    `${good} or {'team': 'b'}`,
    `[${good}, {"team": "b", "id": null}]`,
    `{"wrong": ${good}`,
  ], { others: [{ time: "8pm" }] });
  check("?", '["a","b"]', ['["a", "b"]'], ["a", '["a"]', '["a", "b", "c"]', '[["a","b"]]']);
});

Deno.test("under a schema, a file's label is held against one field, or refused if that is open", () => {
  const text = { type: "string" };
  const schemaOf = (properties) => ({ type: "object", properties });
  for (
    const properties of [{ reason: text, team: text }, { why: text, team: { enum: ["a", "b"] } }]
  ) {
    const [why] = Object.keys(properties);
    check("?", "a", [`{"${why}": "not b", "team": "a"}`], [`{"${why}": "a", "team": "b"}`], {
      schema: schemaOf(properties),
    });
  }
  const schema = schemaOf({ first: text, second: text });
  assert.throws(
    () => grader([question("?", ["a"])], schema),
    /name the file's column as the field/,
  );
  const named = { ...question("?", ["a"]), answerKey: "Second" };
  assert.ok(grader([named], schema)(named, '{"first": "b", "second": "a"}').right);
  assert.throws(() => grader([question("?", { third: 1 })], schema), /no field "third"/);
});

Deno.test("any object is found whole and agrees with itself, and no longer label passes", async () => {
  const objects = fc.dictionary(fc.constantFrom("a", "b", "}"), fc.jsonValue({ maxDepth: 2 }), {
    minKeys: 1,
  });
  await fc.assert(
    fc.property(objects, (value) => {
      const text = JSON.stringify(value);
      assert.equal(JSON.stringify(soleJson(`Here: ${text} }`)), text);
      check("?", JSON.parse(text), [text], []);
    }),
    { seed: 1 },
  );
  const word = fc.stringMatching(/^[qxz0-9]{1,4}$/);
  await fc.assert(
    fc.property(word, fc.constantFrom("", ..."_-./ ,+"), word, (a, joint, b) => {
      for (const part of a === b ? [] : [a, b]) check("?", part, [part], [a + joint + b]);
    }),
    { seed: 1, numRuns: 300 },
  );
});
