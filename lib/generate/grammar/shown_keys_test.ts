import assert from "node:assert/strict";
import * as fc from "fast-check";
import { says } from "../../runtimes/scripted.ts";
import { scriptedServer } from "../../server/testing.ts";
import { shownKeys } from "./shown_keys.ts";

Deno.test("the keys of any JSON in a prompt are found, and those of a schema are not", () => {
  const objects = fc.dictionary(fc.string({ unit: "grapheme", minLength: 1 }), fc.integer());
  fc.assert(
    fc.property(objects, (object) => {
      const found = shownKeys([`Like this:\n${JSON.stringify(object, null, 1)}`]);
      assert.deepEqual(found, Object.keys(object).sort());
    }),
    { seed: 1 },
  );
  assert.deepEqual(shownKeys(['Keep to {"type": "object", "properties": {"a": {}}}']), []);
  assert.deepEqual(shownKeys(['"a\tb": and "c\\q": are no keys']), []);
});

Deno.test("a model may add an undeclared key only if the prompt shows it", async () => {
  await using server = await scriptedServer({ script: says('{"a":1,"city":2}') });
  const schema = {
    $schema: "http://json-schema.org/draft-07/schema#",
    properties: { a: { const: 1 } },
  };
  const keys = async (prompt, more) => {
    const response_format = { type: "json_object", schema: { ...schema, ...more } };
    const { text } = await server.complete({ prompt, response_format, max_tokens: 200 });
    return Object.keys(JSON.parse(text));
  };
  assert.deepEqual(await keys('Add "city": 2?'), ["a", "city"]);
  assert.deepEqual(await keys("Add a city?"), ["a"]);
  assert.deepEqual(await keys('Add "city": 2?', { required: ["a"] }), ["a"]);
  assert.deepEqual(await keys('Add "city": 2?', { additionalProperties: false }), ["a"]);
});
