import assert from "node:assert/strict";
import * as fc from "fast-check";
import { isJsonObject, isRawNumber, orderedObject, parseExactJson } from "./exact_json.ts";

const again = (text: string, options = {}) => JSON.stringify(parseExactJson(text, options));

Deno.test("parseExactJson() keeps the numbers that a double would change, and only those", () => {
  for (const text of ["12345678901234567", "-0.12345678901234567890123", "1e400", "1e-400"]) {
    assert.ok(isRawNumber(parseExactJson(text)) && !isJsonObject(parseExactJson(text)));
    assert.equal(again(`{"a":[${text}]}`), `{"a":[${text}]}`);
  }
  assert.deepEqual(parseExactJson("[1.10, 1e3, 0.1, 0.0, 1e21]"), [1.1, 1000, 0.1, 0, 1e21]);
  assert.equal(again("[1.10,1e3,1.0,-0,7]", { keepSpelling: true }), "[1.10,1e3,1.0,-0,7]");
});

Deno.test("parseExactJson() keeps the order of keys, and takes __proto__ as a key", () => {
  const text = '{"why":1,"2025":{"b":1,"0":2},"2024":[],"__proto__":{"x":1}}';
  assert.equal(again(text), text);
  assert.equal(parseExactJson(text).x, undefined);
});

Deno.test("orderedObject() can be changed like any object", () => {
  const object = orderedObject([["b", 1], ["2", 2], ["1", 3]]);
  delete object[2];
  object.a = 4;
  assert.equal(JSON.stringify(object), '{"b":1,"1":3,"a":4}');
});

Deno.test("parseExactJson() agrees with JSON.parse on ordinary values and on errors", () => {
  fc.assert(
    fc.property(fc.jsonValue({ stringUnit: "binary" }), fc.nat(2), (value, indent) => {
      const text = JSON.stringify(value, null, indent);
      assert.deepEqual(parseExactJson(text), JSON.parse(text));
    }),
    { seed: 1, numRuns: 300 },
  );
  for (const text of ["", "{", "[1,]", "01"]) {
    assert.throws(() => parseExactJson(text), SyntaxError);
  }
  const long = '"\n'.repeat(1_000_000);
  assert.equal(parseExactJson(JSON.stringify(long)), long);
});
