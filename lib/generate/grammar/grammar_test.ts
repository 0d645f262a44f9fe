import assert from "node:assert/strict";
import * as fc from "fast-check";
import { z } from "zod";
import { parseExactJson } from "../../base/exact_json.ts";
import { scriptedModel } from "../../runtimes/scripted.ts";
import { Refusal } from "../protocol.ts";
import { ConstraintCompiler } from "./constraint.ts";
import { after } from "./matcher.ts";
import { grammarOf } from "./source.ts";
import { constraintProbe, validatorOf } from "./testing.ts";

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

const { regex } = fc.letrec<{ regex: string }>((tie) => ({
  regex: fc.oneof(
    { maxDepth: 3 },
    fc.constantFrom("a", "b", ".", "[^a]", "^", "$", "\\b", "\\B", "\\1", "(?<=a.?)", "(?<!^b|-)"),
    fc.array(tie("regex"), { minLength: 2, maxLength: 3 }).map((items) => items.join("")),
    fc.tuple(tie("regex"), tie("regex")).map(([a, b]) => `(${a}|${b})`),
    fc.tuple(tie("regex"), fc.constantFrom("*", "+", "?", "{2}", "{0,2}"))
      .map(([item, mark]) => `(${item})${mark}`),
    fc.tuple(fc.constantFrom("=", "!"), tie("regex")).map(([sign, item]) => `(?${sign}${item})`),
  ),
}));

Deno.test("lookbehinds, boundaries and backreferences allow just what leads to a match", () =>
  check(fc.tuple(fc.constantFrom("", "^"), regex, regex), async ([start, first, second]) => {
    const pattern = `${start}(${first})${second}`;
    const grammar = await grammarOf(ofSchema({ pattern, maxLength: 3 }));
    const matches = wordsOver("ab-c!\n", 3).filter((word) => new RegExp(pattern, "u").test(word));
    for (const word of wordsOver("ab-", 3)) {
      const at = after(grammar.start, `"${word}`);
      assert.equal(!!after(at, '"'), matches.includes(word), word);
      assert.equal(!!at, matches.some((match) => match.startsWith(word)), word);
    }
  }));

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

const pet = (kind: string) => ({ properties: { kind: { const: kind } }, type: "object" });
const [text, whole] = [{ type: "string" }, { type: "integer" }];
const pair = { type: "object", properties: { a: whole, b: whole } };
const WIDE = Array.from({ length: 400 }, (_, n) => `${(n * 7919).toString(36)}_of_the_event`);
const FORTY = [...Array(40).keys()];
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
  "contains": [{ type: "array", contains: whole, maxContains: 1 }, [["a", 1, "a"]], [[], [1, 1]]],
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
  "a set of objects": [
    { type: "array", items: pair, uniqueItems: true, minItems: 2 },
    [[{ a: 2 }, { a: 1 }, { a: 1, b: 1 }, {}]],
    [[{ a: 1 }, { a: 1 }], [{}]],
  ],
  "a set of listed values": [
    { items: { enum: [1, "a", [1]] }, uniqueItems: true },
    [[[1], "a", 1]],
    [[[1], 1, [1]]],
  ],
  "a long pattern with a length": [
    { ...text, pattern: "^[a-z]+( [a-z]+){0,90}$", maxLength: 2000 },
    ["word ".repeat(80) + "a".repeat(1600)],
    ["a".repeat(2001)],
  ],
  "a pattern of a million states": [
    { ...text, pattern: "^[ab]*a[ab]{20}$" },
    ["ba" + "b".repeat(20)],
    ["ab" + "a".repeat(20)],
  ],
  "an optional property with a backreference": [
    { properties: { a: whole, b: { ...text, pattern: "^(.)\\1$" } } },
    [{ a: 1 }, { b: "éé" }],
    [{ b: "ab" }],
  ],
  "forty conditions": [
    {
      properties: Object.fromEntries(FORTY.map((n) => [`p${n}`, whole])),
      allOf: FORTY.map((n) => ({ if: { required: [`p${n}`] }, then: { required: [`p${n + 1}`] } })),
    },
    [{}, Object.fromEntries([...FORTY.slice(3), 40].map((n) => [`p${n}`, 1]))],
    [{ p38: 1, p40: 1 }],
  ],
  "no undeclared keys": [pair, [{ a: 1 }], [{ a: 1, c: 1 }]],
  "nor under a draft": [{ ...pair, $schema: DRAFT_4 }, [{ a: 1 }], [{ a: 1, c: 1 }]],
  "400 optional properties and a pattern of others": [
    {
      properties: Object.fromEntries(WIDE.map((name) => [name, whole])),
      patternProperties: { "^x": whole },
      additionalProperties: false,
    },
    [Object.fromEntries([...WIDE, "x1", "x2"].map((name) => [name, 1]))],
    [{ y: 1 }],
  ],
  "a dynamic reference with one anchor": [
    { $dynamicAnchor: "tree", type: "array", items: { $dynamicRef: "#tree" } },
    [[[], [[]]]],
    [[[1]]],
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
  }
});

Deno.test("numbers keep every digit, and properties the order that the client wrote", async () => {
  const TEXTS: [schema: string, valid: string[], invalid: string[]][] = [
    ['{"enum":[1187654321987654321]}', ["1187654321987654321"], ["1187654321987654400"]],
    ['{"const":{"b":[0.10000000000000000001],"1":1e400}}', [
      '{"b":[0.10000000000000000001],"1":1e400}',
    ], ['{"b":[0.1],"1":1e400}', '{"1":1e400,"b":[0.10000000000000000001]}']],
    [
      '{"type":"integer","minimum":9007199254740993,"maximum":18446744073709551615}',
      ["9007199254740993", "18446744073709551615"],
      ["9007199254740992", "18446744073709551616", "9007199254740993.0"],
    ],
    [
      '{"exclusiveMinimum":0.12345678901234567891,"maximum":0.12345678901234567892}',
      ["0.12345678901234567892", "0.123456789012345678911"],
      ["0.12345678901234567891", "0.12345678901234568"],
    ],
    ['{"multipleOf":10000000000000001}', ["30000000000000003"], ["30000000000000000"]],
    [
      '{"type":"number","multipleOf":0.01,"minimum":19.81,"maximum":19.99}',
      ["19.99", "19.81", "19.9", "19.90"],
      ["19.995", "19.8", "20"],
    ],
    ['{"multipleOf":0.01}', ["0.07", "-1234567.89", "20.00", "5"], ["0.075", "1e-3"]],
    ['{"type":"integer","multipleOf":0.123456789}', ["123456789", "0"], ["1"]],
    ['{"type":"number"}', ["0.30000000000000004", "-1.5E+300", "5e-324", "1e21"], ["1e999", "01"]],
    ['{"type":"integer"}', [`${2n ** 128n}`], ["1.0", "1e3", "-0"]],
    // As a double, the second would be 1.
    ['{"exclusiveMaximum":1}', ["0.9999999999999999"], ["0.99999999999999999"]],
    [
      '{"properties":{"why":{},"2025":{},"2024":{},"__proto__":{}}}',
      ['{"why":0,"2025":0,"2024":0,"__proto__":0}'],
      ['{"2024":0,"2025":0}', '{"2025":0,"why":0}'],
    ],
  ];
  for (const [schema, valid, invalid] of TEXTS) {
    for (const text of [...valid, ...invalid]) {
      const allowed = await allows(ofSchema(parseExactJson(schema)), text);
      assert.equal(allowed, valid.includes(text), `${schema}: ${text}`);
    }
  }
});

Deno.test("no key comes twice, and minProperties counts undeclared ones", async () => {
  const source = ofSchema({ type: "object", additionalProperties: whole, minProperties: 3 });
  assert.ok(await allows(source, '{"a":1,"ab":1,"":1}'));
  assert.ok(!await allows(source, '{"a":1,"b":1}'));
  assert.ok(!await allows(source, '{"a":1,"b":1,"c":1,"\\u0061":1}'));
});

Deno.test("a beginning that no valid value has is not allowed", async () => {
  const set = (items: object, more = {}) => ({ type: "array", items, uniqueItems: true, ...more });
  const flag = {
    type: "object",
    properties: { on: { type: "boolean" } },
    required: ["on"],
    additionalProperties: false,
  };
  for (
    const [schema, open, shut] of [
      [set(flag), '[{"on":true},{"on":', "t"],
      [set(flag), '[{"on":true},{"on":false}', ","],
      [set({ ...text, pattern: "^[ab]c$" }), '["ac","', "a"],
      [set({ ...whole, minimum: 9, maximum: 10 }), "[10,", "1"],
      [{ ...set(whole), prefixItems: [{ enum: [1, 2] }, { const: 1 }], minItems: 2 }, "[", "1"],
      [{ type: "array", contains: whole, maxItems: 2 }, '["a",', '"'],
      [{ ...text, pattern: "^a*bcd$", maxLength: 5 }, '"aa', "a"],
      [{ ...text, pattern: "^(\\w+)-\\1$", maxLength: 6 }, '"ab', "c"],
      [{ ...whole, multipleOf: 70, maximum: 999, minimum: 1 }, "1", "5"],
      [{ ...pair, dependentRequired: { b: ["a"] }, additionalProperties: false }, '{"', "b"],
      [
        {
          properties: {
            a: whole,
            b: { items: { $ref: "#/properties/b" }, minItems: 1, type: "array" },
          },
        },
        '{"',
        "b",
      ],
    ] as const
  ) {
    const at = after((await grammarOf(ofSchema(schema))).start, open);
    assert.ok(at && !after(at, shut), `${JSON.stringify(schema)}: ${open}${shut}`);
  }
});

const toolOf = (parameters: object, strict: boolean) => (
  {
    kind: "tools" as const,
    tools: [{ name: "f", parameters, strict }],
    required: true,
    parallel: false,
  }
);
const anchored = ($id: string) => ({ $id, $dynamicAnchor: "b" });
const callOf = (json: string) => `<tool_call>{"name":"f","arguments":${json}}</tool_call>`;

Deno.test("what cannot be enforced is refused by name, even where it is optional", async () => {
  for (
    const [b, fault] of [
      [{ $ref: "https://example.com/b" }, /"\$ref" at #\/properties\/b/],
      [{ $dynamicRef: "x#b", $defs: { x: anchored("x"), y: anchored("y") } }, /"\$dynamicRef"/],
      [{ pattern: "(?=(a))\\1" }, /"pattern" at #\/properties\/b/],
      [{ const: parseExactJson("1e999") }, /"const"/],
      [{ type: "strng" }, /"type"/],
      [{ allOf: [{ $ref: "#/properties/b" }] }, /back to itself/],
    ] as const
  ) {
    const schema = { properties: { a: whole, b } };
    await assert.rejects(grammarOf(ofSchema(schema)), fault);
    await assert.rejects(grammarOf(toolOf(schema, true)), fault);
    assert.equal((await grammarOf(toolOf(schema, false))).unenforced.length, 1);
    assert.ok(await allows(toolOf(schema, false), callOf('{"a":1,"b":"x"}')));
  }
});

Deno.test("a tool's arguments fit its schema, strict or not, and none is made up", async () => {
  const price = { type: "number", multipleOf: 0.01, minimum: 0 };
  const parameters = { properties: { price, ids: { items: whole, uniqueItems: true } } };
  for (const strict of [true, false]) {
    const source = toolOf(parameters, strict);
    assert.ok(await allows(source, callOf('{"price":1.07,"ids":[2,1]}')));
    for (const json of ['{"price":1.075}', '{"ids":[1,1]}', '{"price":1,"other":1}']) {
      assert.ok(!await allows(source, callOf(json)), json);
    }
  }
});

Deno.test("guesses leave a constraint as it was, and know what a set already has", async () => {
  const { tokenizer } = scriptedModel({ script: () => 0 });
  const schema = { type: "array", items: { enum: ["north", "south"] }, uniqueItems: true };
  const [constraint] = await new ConstraintCompiler(tokenizer).constrain(ofSchema(schema), 1);
  const assume = (text: string) => [...text].every((c) => constraint.assume(c.charCodeAt(0)));
  assert.ok(assume('["north",'));
  assert.equal(constraint.forcedText(16), ' "south"]');
  assert.ok(!assume('"n'));
  constraint.rewind();
  assert.ok(constraint.matches('["south","north"]'));
});

Deno.test("a schema that takes too much work is refused, and a hang-up ends its compiling", async () => {
  const pattern = "^((a{100}){100}){100}$";
  await assert.rejects(grammarOf(ofSchema({ ...text, pattern })), /too much work.*"pattern"/);
  const stop = new AbortController();
  const compiling = grammarOf(ofSchema(pair), stop.signal);
  stop.abort();
  await assert.rejects(compiling, { name: "AbortError" });
});

Deno.test("a grammar of 60,000 characters with many quotes is taken", async () => {
  const words = Array.from({ length: 6000 }, (_, index) => `"w${index}"`);
  const source = ofGrammar(`root ::= ${words.join(" | ")}`);
  assert.ok(await allows(source, "w5999") && !await allows(source, "w6000"));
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

Deno.test("a damaged grammar is refused or compiled, and fails in no other way", () =>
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
