import assert from "node:assert/strict";
import * as fc from "fast-check";
import { firstObject, grader } from "./grading.ts";

const question = (content, expected) => ({ messages: [{ role: "user", content }], expected });
const ASK = "Is this about billing, shipping or returns? I was charged twice for one order today.";

Deno.test("a label is right alone, and wrong among others or in an echo of the prompt", () => {
  const all = ["billing", "shipping"].map((label) => question(ASK, [label]));
  const right = (output, among = all) => grader(among)(all[0], output).right;
  assert.ok(right("Billing.") && right("It is about billing, I think"));
  assert.ok(!right("billing, shipping or returns") && !right("shipping") && !right(""));
  assert.ok(!right(ASK.slice(0, 70), [all[0]]));
});

Deno.test("a longer label hides the one inside it, and other rows' answers are not labels", () => {
  const labelled = ["urgent", "not urgent", "urgent", "urgent"].map((x) => question("Help!", [x]));
  assert.deepEqual(labelled.slice(0, 2).map((each) => grader(labelled)(each, "Not urgent").right), [
    false,
    true,
  ]);
  const quiz = [question("Capital of France?", ["Paris"]), question("Where is Lyon?", ["France"])];
  assert.ok(grader(quiz)(quiz[0], "The capital of France is Paris.").right);
});

Deno.test("JSON is graded by field, whatever the case, order and words around it", () => {
  const each = question(ASK, { team: "billing", order: null, total: "4.50", id: "007" });
  const grade = (output) => grader([each])(each, output);
  assert.ok(
    grade('Sure:\n```json\n{"id": "007", "total": 4.5, "Team": "Billing", "order": ""}```').right,
  );
  assert.deepEqual(grade('{"team": "billing", "total": 45, "id": 7}'), {
    right: false,
    fields: { team: true, order: false, total: false, id: false },
  });
  const headed = question(ASK, { "Order ID": "A-1" });
  assert.ok(grader([headed])(headed, '{"order_id": "A-1"}').right);
  assert.equal(grade('team billing {"team": "billing",').fields.team, false);
});

Deno.test("any object is found whole, and agrees with itself", async () => {
  await fc.assert(
    fc.property(
      fc.dictionary(fc.constantFrom("a", "b", "}"), fc.jsonValue({ maxDepth: 2 }), { minKeys: 1 }),
      (value) => {
        const text = JSON.stringify(value);
        const each = question("?", JSON.parse(text));
        assert.deepEqual(firstObject(`Here: ${text} }`), each.expected);
        assert.ok(grader([each])(each, text).right);
      },
    ),
    { seed: 1 },
  );
});
