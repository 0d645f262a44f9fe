import assert from "node:assert/strict";
import * as fc from "fast-check";
import { Refusal } from "../protocol.ts";
import { constraintProbe, validatorOf } from "./testing.ts";

const probe = constraintProbe();
const RUNS = Number(Deno.env.get("LATHE_TEST_RUNS") ?? 100);
const SEED = Number(Deno.env.get("LATHE_TEST_SEED") ?? 1);

const some = (fields: Record<string, fc.Arbitrary<unknown>>, requiredKeys: string[] = []) =>
  fc.record(fields, { requiredKeys, noNullPrototype: true });
const number = fc.constantFrom(0, 1, 2, 3, 6, -1, -4, 0.07, 0.3, 1.5, 2.5, -0.25, 19.99, 1234567);
const scalar = fc.oneof(
  number,
  fc.constantFrom(null, true, false, "", "a", "b", "ab", "é\n", "aab"),
);
const { value } = fc.letrec<{ value: unknown }>((tie) => ({
  value: fc.oneof(
    { maxDepth: 2 },
    scalar,
    fc.array(tie("value"), { maxLength: 3 }),
    some({ b: tie("value"), a: tie("value"), ab: scalar, c: scalar }),
  ),
}));

/** Every schema names its types and says which other keys it takes, so nothing is left to style. */
const { schema } = fc.letrec<{ schema: unknown }>((tie) => {
  const [schema, count] = [tie("schema"), fc.nat(3)];
  const several = fc.array(schema, { minLength: 1, maxLength: 3 });
  const type = fc.constantFrom("object", "array", "string", "integer", ["null", "number"]);
  const arrayType = fc.constantFrom("array", ["array", "string"]);
  const names = fc.subarray(["a", "b", "c"], { maxLength: 2 });
  const pattern = fc.constantFrom("^a", "b$", "^(a)\\1", "^[ab]{1,2}$");
  return {
    schema: fc.oneof(
      { maxDepth: 3, depthSize: "medium" },
      fc.oneof(
        fc.boolean(),
        some({ type }),
        some({ type, enum: fc.uniqueArray(value, { minLength: 1, selector: JSON.stringify }) }),
        some({ type, minLength: count, maxLength: count, pattern }),
        some({ type, minimum: number, exclusiveMaximum: number }),
        some({ exclusiveMinimum: number, maximum: number }),
        some({ type, multipleOf: fc.constantFrom(2, 3, 0.01, 0.5, 0.1), maximum: number }),
      ),
      some({
        type: arrayType,
        items: schema,
        prefixItems: several,
        minItems: count,
        maxItems: count,
        uniqueItems: fc.boolean(),
      }, ["type"]),
      some({
        type: arrayType,
        items: schema,
        contains: schema,
        minContains: fc.nat(2),
        maxContains: fc.integer({ min: 2, max: 3 }),
        maxItems: count,
        uniqueItems: fc.boolean(),
      }, ["type"]),
      some({
        type: fc.constantFrom("object", ["object", "null"]),
        properties: some({ b: schema, a: schema }),
        patternProperties: some({ "^a": schema }),
        additionalProperties: schema,
        required: names,
        minProperties: count,
      }, ["type", "additionalProperties"]),
      some({
        required: names,
        maxProperties: count,
        propertyNames: some({ maxLength: count, pattern }),
        dependentRequired: some({ a: names, c: names }),
        dependentSchemas: some({ b: schema }),
      }),
      some({ allOf: several, anyOf: several }),
      some({ type, oneOf: several }, ["oneOf"]),
      some({ type, not: schema, anyOf: several }, ["not"]),
      some({ type, if: schema, then: schema, else: schema }, ["if"]),
    ),
  };
});

/** Logic over schemas of one kind of value, where its branches meet most often. */
function logicOver(leaf: fc.Arbitrary<unknown>) {
  return fc.letrec<{ logic: unknown }>((tie) => {
    const [one, several] = [tie("logic"), fc.array(tie("logic"), { minLength: 2, maxLength: 3 })];
    return {
      logic: fc.oneof(
        { maxDepth: 2, depthSize: "xlarge" },
        leaf,
        ...["allOf", "anyOf", "oneOf"].map((keyword) => some({ [keyword]: several }, [keyword])),
        some({ not: one }, ["not"]),
        some({ if: one, then: one, else: one }, ["if", "then"]),
      ),
    };
  }).logic;
}

const numeric = some({
  type: fc.constantFrom("integer", "number"),
  minimum: number,
  exclusiveMaximum: number,
  multipleOf: fc.constantFrom(2, 3, 0.01, 0.5),
});
const few = fc.constantFrom(true, { const: 1 }, { enum: [1, 2] }, { minimum: 2 }, {
  not: { const: 0 },
});
const small = fc.constantFrom(0, 1, 2, 3);
const arrays = some({
  type: fc.constant("array"),
  items: few,
  contains: few,
  maxContains: fc.constant(2),
  minItems: small,
  maxItems: small,
}, ["type"]);
const objects = some({
  type: fc.constant("object"),
  properties: some({ b: few, a: few }),
  additionalProperties: fc.oneof(few, fc.constant(false)),
  required: fc.subarray(["a", "b", "c"], { maxLength: 1 }),
  minProperties: small,
  maxProperties: small,
}, ["type", "additionalProperties"]);
const sets = fc.tuple(
  logicOver(arrays),
  fc.array(few, { minLength: 1, maxLength: 2 }),
  fc.boolean(),
)
  .map(([logic, prefixItems, uniqueItems]) => (
    { type: "array", allOf: [logic, { prefixItems }], uniqueItems }
  ));
const withValues = (schema: fc.Arbitrary<unknown>, value: fc.Arbitrary<unknown>) =>
  fc.tuple(schema, fc.array(value, { minLength: 30, maxLength: 30 }));
const cases = fc.oneof(
  withValues(schema, value),
  withValues(logicOver(fc.oneof(numeric, some({ enum: fc.constant([1.5, 2, "a"]) }))), number),
  withValues(sets, fc.array(small, { maxLength: 4 })),
  withValues(logicOver(objects), some({ b: small, a: small, c: small })),
);

Deno.test("for random schemas, every valid value can be written, and no other", async () => {
  const counts = { valid: 0, invalid: 0, sampled: 0 };
  const property = fc.asyncProperty(cases, async ([schema, values]) => {
    const [source, isValid] = [{ kind: "schema" as const, schema }, validatorOf(schema)];
    const writer = await probe.writer(source).catch((error) => {
      if (!(error instanceof Refusal && /No finite output/.test(error.message))) throw error;
    });
    for (const each of values) {
      const text = JSON.stringify(each);
      const isAllowed = writer?.spell(each) !== undefined;
      assert.equal(isAllowed, isValid(text), text);
      counts[isAllowed ? "valid" : "invalid"]++;
    }
    // A dead end would throw.
    for (const text of writer ? await probe.samples(source, 3) : []) {
      assert.ok(isValid(text), text);
      counts.sampled++;
    }
  });
  await fc.assert(property, { seed: SEED, numRuns: RUNS });
  assert.ok(counts.valid > 3 * RUNS && counts.invalid > 3 * RUNS && counts.sampled > RUNS);
});

type Typed = [schema: object, values: fc.Arbitrary<unknown>];

/** Schemas as applications write them, each with a source of its valid values. */
const { typed } = fc.letrec<{ typed: Typed }>((tie) => ({
  typed: fc.oneof(
    { maxDepth: 3 },
    fc.constantFrom<Typed>(
      [{ type: "number" }, fc.double({ min: -1e30, max: 1e30, noNaN: true })],
      [{ type: "integer" }, fc.maxSafeInteger()],
      [{ type: "number", multipleOf: 0.01, minimum: 0 }, fc.nat(1e6).map((cents) => cents / 100)],
      [
        { type: "number", minimum: 0.001, maximum: 90 },
        fc.double({ min: 0.001, max: 90, noNaN: true }),
      ],
      [{ type: "string", maxLength: 9 }, fc.string({ unit: "binary", maxLength: 9 })],
      [
        { type: "string", pattern: "^[a-z]+$", maxLength: 300 },
        fc.stringMatching(/^[a-z]{1,300}$/),
      ],
      [{ type: "string", format: "uuid" }, fc.uuid()],
      [{ type: "string", format: "ipv6" }, fc.constantFrom("::1", "fe80::a:B", "1:2:3:4:5:6:7:8")],
      [{ type: "string", format: "email" }, fc.emailAddress()],
      [{ type: "string", format: "uri" }, fc.webUrl({ withQueryParameters: true })],
      [{ enum: ["z", "a", 1.5, null] }, fc.constantFrom("z", "a", 1.5, null)],
    ),
    tie("typed").map(([items, values]): Typed => [
      { type: "array", items, uniqueItems: true },
      fc.uniqueArray(values, { maxLength: 4, selector: (each) => JSON.stringify(each) }),
    ]),
    fc.tuple(tie("typed"), tie("typed"), fc.subarray(["z", "a"])).map(([z, a, required]): Typed => [
      { type: "object", properties: { z: z[0], a: a[0] }, required },
      some({ z: z[1], a: a[1] }, required),
    ]),
    fc.tuple(tie("typed"), tie("typed"))
      .map(([a, b]): Typed => [{ anyOf: [a[0], b[0]] }, fc.oneof(a[1], b[1])]),
  ),
}));

Deno.test("a value of an application's schema is taken as JSON.stringify writes it", () => {
  const cases = typed.chain(([schema, values]) =>
    fc.array(values, { minLength: 5, maxLength: 5 }).map((list) => ({ schema, list }))
  );
  const property = fc.asyncProperty(cases, async ({ schema, list }) => {
    for (const text of list.map((each) => JSON.stringify(each))) {
      assert.ok(await probe.allows({ kind: "schema", schema }, text), text);
    }
  });
  return fc.assert(property, { seed: SEED, numRuns: RUNS });
});
