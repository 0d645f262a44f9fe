import assert from "node:assert/strict";
import * as fc from "fast-check";
import { z } from "zod";
import { constraintProbe, validatorOf } from "./testing.ts";
import { grammarOf } from "./source.ts";
import { Refusal } from "../protocol.ts";

const probe = constraintProbe();
const RUNS = Number(Deno.env.get("LATHE_TEST_RUNS") ?? 25);
const check = async <T>(arbitrary: fc.Arbitrary<T>, body: (value: T) => Promise<void>) =>
  await fc.assert(fc.asyncProperty(arbitrary, body), { seed: 1, numRuns: RUNS });
const ofSchema = (schema: unknown) => ({ kind: "schema" as const, schema });
const ofGrammar = (grammar: string) => ({ kind: "grammar" as const, grammar });

/** Whether the constraint allows a text. One that nothing fits allows none. */
function allows(...args: Parameters<typeof probe.allows>): Promise<boolean> {
  return probe.allows(...args).catch((error) => {
    if (/No finite output/.test(error.message)) return false;
    throw error;
  });
}

function wordsOver(alphabet: string, length: number): string[] {
  if (!length) return [""];
  return ["", ...wordsOver(alphabet, length - 1).flatMap((w) => [...alphabet].map((c) => c + w))];
}

/** The same expression in GBNF and as a regular expression. */
const { expression } = fc.letrec<{ expression: [string, string] }>((tie) => ({
  expression: fc.oneof(
    { maxDepth: 4 },
    fc.constantFrom<[string, string]>(
      ['"a"', "a"],
      ['"ab"', "(ab)"],
      ['"bé"', "(bé)"],
      ['""', "()"],
      ["[a-b]", "[a-b]"],
      ["[^a]", "[^a]"],
      [".", "[^]"],
    ),
    ...[[" ", ""], [" | ", "|"]].map((joints) =>
      fc.array(tie("expression"), { minLength: 2, maxLength: 3 }).map((items) =>
        joints.map((joint, i) => `(${items.map((item) => item[i]).join(joint)})`) as [
          string,
          string,
        ]
      )
    ),
    fc.tuple(tie("expression"), fc.constantFrom("*", "+", "?", "{2}", "{1,2}", "{2,}"))
      .map(([item, mark]) => item.map((text) => `(${text}${mark})`) as [string, string]),
  ),
}));

Deno.test("a GBNF grammar allows exactly what the same regular expression matches", () =>
  check(expression, async ([gbnf, regex]) => {
    const oracle = new RegExp(`^${regex}$`, "u");
    for (const word of wordsOver("abé", 4)) {
      assert.equal(await allows(ofGrammar(`root ::= ${gbnf}`), word), oracle.test(word), word);
    }
  }));

Deno.test("a pattern with anchors, lookaheads and a length allows exactly what it matches", () =>
  check(
    fc.tuple(expression, fc.constantFrom("", "^", "^(?!b)", "(?=.*é)"), fc.constantFrom("", "$")),
    async ([[, regex], start, end]) => {
      const pattern = start + regex + end;
      const source = ofSchema({ type: "string", pattern, minLength: 1, maxLength: 2 });
      for (const word of wordsOver("abé", 3)) {
        const fits = new RegExp(pattern, "u").test(word) && word.length > 0 && word.length < 3;
        assert.equal(await allows(source, `"${word}"`), fits, word);
      }
    },
  ));

Deno.test("an enum of similar strings allows no blend of them", () =>
  check(fc.subarray(wordsOver("abc", 4), { minLength: 1 }), async (values) => {
    for (const word of wordsOver("abc", 4)) {
      assert.equal(await allows(ofSchema({ enum: values }), `"${word}"`), values.includes(word));
    }
  }));

Deno.test("a class of many ranges allows exactly its characters", async () => {
  const source = ofSchema({ type: "string", pattern: "^\\P{L}$" });
  for (let point = 0x7f; point < 0x20000; point += point < 0x600 ? 1 : 61) {
    const character = String.fromCodePoint(point);
    if (!character.isWellFormed()) continue;
    assert.equal(await allows(source, `"${character}"`), /\P{L}/u.test(character), `${point}`);
  }
});

Deno.test("long repeats have exact bounds", async () => {
  for (const [min, max] of [[0, 17], [16, 16], [33, 300], [257, 272]]) {
    for (const length of [min - 1, min, min + 1, max - 1, max, max + 1].filter((n) => n >= 0)) {
      const source = ofSchema({ type: "string", minLength: min, maxLength: max });
      const fits = length >= min && length <= max;
      assert.equal(await allows(source, `"${"𓀀".repeat(length)}"`), fits, `${length}`);
    }
  }
});

const decimal = fc.tuple(fc.integer({ min: -1200, max: 1200 }), fc.constantFrom(1, 10, 1000))
  .map(([digits, scale]) => digits / scale);
const bounds = fc.record({
  type: fc.constantFrom("number", "integer"),
  minimum: decimal,
  maximum: decimal,
  exclusiveMinimum: decimal,
  exclusiveMaximum: decimal,
}, { requiredKeys: ["type"], noNullPrototype: true });

Deno.test("bounds on numbers allow exactly the numbers that Ajv does", () =>
  check(fc.tuple(bounds, fc.array(decimal, { minLength: 20 })), async ([schema, others]) => {
    const edges = Object.values(schema).filter((value) => typeof value === "number");
    const near = edges.flatMap((n) => [n, n - 0.001, n + 0.001, Math.floor(n), Math.ceil(n)]);
    const isValid = validatorOf(schema);
    for (const text of [0, ...near, ...others].map((value) => `${Number(value.toFixed(3))}`)) {
      assert.equal(await allows(ofSchema(schema), text), isValid(text), text);
    }
  }));

const { schema: anySchema } = fc.letrec<{ schema: unknown }>((tie) => {
  const some = (fields: Record<string, fc.Arbitrary<unknown>>) =>
    fc.record(fields, { requiredKeys: [], noNullPrototype: true });
  const [schema, count] = [tie("schema"), fc.nat(3)];
  const several = fc.array(schema, { minLength: 1, maxLength: 2 });
  const type = fc.constantFrom("object", "array", "string", "integer", ["null", "number"]);
  return {
    schema: fc.oneof(
      { maxDepth: 2 },
      fc.oneof(
        fc.boolean(),
        bounds,
        some({ type, enum: fc.constant([1, 2.5, "a", "abc", null]), multipleOf: fc.constant(2) }),
        some({ type, minLength: count, maxLength: count, pattern: fc.constantFrom("^a", "b$") }),
      ),
      some({ type, items: schema, prefixItems: several, minItems: count, maxItems: count }),
      some({ type: fc.constant("array"), items: schema, uniqueItems: fc.boolean() }),
      some({
        type: fc.constant("object"),
        properties: some({ a: schema, b: schema }),
        patternProperties: some({ "^a": schema }),
        additionalProperties: schema,
        propertyNames: some({ maxLength: count }),
        required: fc.subarray(["a", "c"]),
        minProperties: count,
        maxProperties: count,
      }),
      some({ allOf: several, anyOf: several }),
      some({ type, oneOf: several }),
      some({ type, not: schema, allOf: several }),
      some({ type, if: schema, then: schema, else: schema }),
      some({ type, contains: schema, minContains: count, maxContains: count, maxItems: count }),
      some({ enum: fc.constant([{ a: 1 }, { b: "a" }, [1, 1], ["a"], 2]), allOf: several }),
      some({
        properties: some({ a: schema, b: schema }),
        dependentRequired: some({ a: fc.constant(["b"]) }),
        dependentSchemas: some({ b: schema }),
        oneOf: several,
      }),
    ),
  };
});

Deno.test("whatever a schema's grammar writes, Ajv finds valid", async () => {
  let checked = 0;
  await check(anySchema, async (schema) => {
    const texts = await probe.samples(ofSchema(schema), 4).catch((error) => {
      if (error instanceof Refusal) return [];
      throw error;
    });
    for (const text of texts) assert.ok(validatorOf(schema)(text), text);
    checked += texts.length;
  });
  assert.ok(checked > RUNS);
});

const pet = (kind: string) => ({ properties: { kind: { const: kind } }, type: "object" });
const [text, whole] = [{ type: "string" }, { type: "integer" }];
const pair = { type: "object", properties: { a: whole, b: whole } };
const DRAFT_4 = "http://json-schema.org/draft-04/schema#";

/** A schema, values that it must allow, and values that it must not. */
const CASES: Record<string, [object, unknown[], unknown[]]> = {
  "unknown keywords and formats": [{ ...text, readonly: true, format: "device_id" }, ["a"], [1]],
  "draft 4's bounds": [{ $schema: DRAFT_4, minimum: 1, exclusiveMinimum: true }, [2], [1]],
  "draft 7's tuples": [{ items: [whole], additionalItems: false }, [[1]], [[1, 1], ["a"]]],
  "ids and anchors": [
    {
      $id: "https://example.com/root",
      items: { anyOf: [{ $ref: "#one" }, { $ref: "other#/$defs/two" }] },
      $defs: { a: { $anchor: "one", const: 1 }, b: { $id: "other", $defs: { two: { const: 2 } } } },
    },
    [[1, 2]],
    [[3]],
  ],
  "a union whose tag has a default": [{ oneOf: [pet("cat"), pet("dog")] }, [{ kind: "dog" }], [{}]],
  "one of two properties": [
    { ...pair, oneOf: [{ required: ["a"] }, { required: ["b"] }] },
    [{ a: 1 }, { b: 1 }],
    [{}, { a: 1, b: 1 }],
  ],
  "overlapping ranges": [{ ...whole, oneOf: [{ minimum: 2 }, { maximum: 4 }] }, [1, 5], [2, 4]],
  "not": [{ not: { enum: ["a", 1.5, true, null] } }, ["ab", 1, false], ["a", 1.5, true, null]],
  "if": [
    { ...pair, if: { properties: { a: { const: 1 } } }, then: { required: ["b"] } },
    [{ a: 2 }, { a: 1, b: 1 }],
    [{ a: 1 }, {}],
  ],
  "dependencies": [{ ...pair, dependencies: { a: ["b"] } }, [{ b: 1 }, { a: 1, b: 1 }], [{ a: 1 }]],
  "contains": [{ type: "array", contains: whole, maxContains: 1 }, [[1, "a"]], [[], [1, 1]]],
  "unevaluatedProperties": [
    { allOf: [pair], unevaluatedProperties: text },
    [{ a: 1, c: "c" }],
    [{ a: 1, c: 1 }],
  ],
  "a set of strings": [
    { type: "array", items: text, uniqueItems: true },
    [["b", "a", "ab", 'a"', "[", "a\\"]],
    [["a", "b", "a"], ["é\\", "é\\"]],
  ],
  "a set of integers": [
    { type: "array", items: whole, uniqueItems: true, minItems: 2 },
    [[1, 10, 0, -1], [0, 1]],
    [[1, 2, 1], [0, 0], [7, 7, 8], [1]],
  ],
  "any letter case": [{ ...text, pattern: "(?i)^ab$" }, ["aB"], ["ac"]],
  "a set beside a list": [
    { prefixItems: [{ items: text, uniqueItems: true }, { items: text }] },
    [[["a"], ["a", "a"]]],
    [[["a", "a"], []]],
  ],
  "halves": [{ type: "number", multipleOf: 0.5 }, [3, 19.5], [0.25]],
  "a pattern of Python's": [{ ...text, pattern: "\\A(?P<x>[\\w-.]+){}\\Z" }, ["a-.{}"], [",{}"]],
};

Deno.test("conditions, negations, sets and older drafts allow what is valid, and no more", async () => {
  for (const [name, [schema, valid, invalid]] of Object.entries(CASES)) {
    for (const value of [...valid, ...invalid]) {
      const json = JSON.stringify(value);
      assert.equal(await allows(ofSchema(schema), json), valid.includes(value), `${name}: ${json}`);
    }
    assert.deepEqual(grammarOf(ofSchema(schema)).unenforced, [], name);
  }
});

Deno.test("what cannot be enforced is left out if it may be, named, and otherwise refused", async () => {
  const schema = { properties: { a: whole, b: { ...text, pattern: "(.)\\1" } } };
  assert.deepEqual(grammarOf(ofSchema(schema)).unenforced, ["pattern at #/properties/b"]);
  assert.ok(await allows(ofSchema(schema), '{"a":1}'));
  assert.ok(!await allows(ofSchema(schema), '{"b":"ab"}'));
  assert.throws(() => grammarOf(ofSchema({ ...schema, required: ["b"] })), /"pattern" at #.*b/);
  assert.throws(() => grammarOf(ofSchema({ properties: { a: { type: "strng" } } })), /"type"/);
});

Deno.test("a schema is narrowed where it must hold, and loosened for a tool that is not strict", async () => {
  const price = { type: "number", multipleOf: 0.01, minimum: 0 };
  const parameters = {
    properties: { price, ids: { items: { ...whole, maximum: 9 }, uniqueItems: true } },
  };
  for (const strict of [true, false]) {
    const tools = [{ name: "f", parameters, strict }];
    const source = { kind: "tools" as const, tools, required: true, parallel: false };
    const allowed = [];
    for (const json of ['"price":1.75,"ids":[1]', '"price":1.07', '"ids":[1,2]', '"price":-1']) {
      allowed.push(
        await allows(source, `<tool_call>{"name":"f","arguments":{${json}}}</tool_call>`),
      );
    }
    assert.deepEqual(allowed, [true, !strict, !strict, false]);
    assert.equal(grammarOf(source).unenforced.length, 2);
  }
});

Deno.test("schemas as Zod emits them give values that Zod accepts", async () => {
  const tree: z.ZodType = z.lazy(() => z.object({ leaves: z.array(tree).max(1) }));
  for (
    const type of [
      z.object({ age: z.int(), score: z.number().gt(0).lte(1), tag: z.string().max(5).nullish() }),
      z.tuple([z.email(), z.uuid(), z.iso.date(), z.iso.datetime(), z.url(), z.ipv4()]),
      z.tuple([
        z.iso.duration(),
        z.base64(),
        z.nanoid(),
        z.string().startsWith("a").endsWith("z").max(9),
      ]),
      z.string().regex(/^a\-[\-\]]$/),
      z.discriminatedUnion("k", [z.object({ k: z.literal("a") }), z.object({ k: z.literal("b") })]),
      z.record(z.enum(["x", "y"]), z.int().min(0).multipleOf(5)),
      z.record(z.string(), z.union([z.boolean(), z.null()])),
      z.object({ tree, again: tree.describe("One more") }),
    ]
  ) {
    for (const target of ["draft-2020-12", "draft-7"] as const) {
      const texts = await probe.samples(ofSchema(z.toJSONSchema(type, { target })), 4);
      assert.ok(texts.length, JSON.stringify(z.toJSONSchema(type)));
      for (const text of texts) assert.ok(type.safeParse(JSON.parse(text)).success, text);
    }
  }
});

Deno.test("a schema as Pydantic emits it gives values that Ajv accepts", async () => {
  const path = new URL("testdata/pydantic_schema.json", import.meta.url);
  const schema = JSON.parse(await Deno.readTextFile(path));
  const [texts, isValid] = [await probe.samples(ofSchema(schema), 10), validatorOf(schema)];
  assert.ok(texts.length > 3);
  for (const text of texts) assert.ok(isValid(text), text);
});

Deno.test("GBNF may recurse, span lines and hold comments, and its faults name their line", async () => {
  const sums = ofGrammar(
    '# sums\r\nroot ::= root "+" term |\r\n  term\r\nterm ::= [0-9\\x41]+ | "(" root ")" # nested',
  );
  assert.ok(await allows(sums, "1+(A2+3)"));
  assert.ok(!await allows(sums, "1+(2+)"));
  for (
    const [grammar, fault] of [
      ['a ::= "x"', /root is not defined/],
      ['root ::= a\na ::= ("x"', /line 2: expected \)/],
      ["root ::= [z-a]", /backwards/],
      ['root ::= "x', /not closed/],
      ["root ::= root", /No finite output/],
      [`root ::= ${"(".repeat(5000)}`, /nest/],
    ] as const
  ) await assert.rejects(probe.allows(ofGrammar(grammar), ""), fault);
});

Deno.test("a damaged grammar is refused or compiled, and never aborts the matcher", () =>
  check(
    fc.array(fc.constantFrom(...'root|"a"|(|)|*|{0,3}|[|]|^|\\|"|.|\n| |x ::='.split("|"), "|")),
    async (bits) => {
      await probe.samples(ofGrammar(`root ::= ${bits.join(" ")}`), 1)
        .catch((error) => assert.ok(error instanceof Refusal, error));
    },
  ));

Deno.test("a grammar so ambiguous that it would hold up the engine is given up on", async () => {
  const ambiguous = ofGrammar("root ::= x{1000}\nx ::= x x x | x x | [^a]");
  await assert.rejects(probe.samples(ambiguous, 1), /less ambiguous/);
});
