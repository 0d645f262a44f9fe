import assert from "node:assert/strict";
import { seededRandom } from "../../base/random.ts";
import { babbles } from "../../runtimes/scripted.ts";
import { scriptedServer, until } from "../../server/testing.ts";
import { END_TOKEN } from "./ebnf.ts";
import { compileGrammar } from "./grammar_thread.ts";
import { grammarOf } from "./source.ts";
import { compileEbnf } from "./xgrammar.ts";

const KINDS = [{ type: "string", maxLength: 3 }, { type: "integer" }, { enum: ["é", [true]] }];
const large = (properties: number) => ({
  type: "object",
  properties: Object.fromEntries(
    Array.from({ length: properties }, (_, index) => [`field_${index}`, KINDS[index % 3]]),
  ),
});

Deno.test("a matcher on another thread takes just the bytes that one on this thread does", async () => {
  const source = { kind: "schema", schema: large(200) } as const;
  const grammars = [await compileGrammar(source), await compileEbnf(grammarOf(source).ebnf)];
  assert.ok(grammars[0].holdsThread);
  const [remote, local] = await Promise.all(grammars.map((grammar) => grammar.matcher()));
  for (const grammar of grammars) grammar.dispose();
  const random = seededRandom(1);
  for (let step = 0, length = 0; step < 60; step++) {
    const allowed = [...Array(END_TOKEN + 2).keys()].filter((token) => {
      const fits = [remote, local].map((matcher) => matcher.acceptToken(token));
      assert.equal(fits[0], fits[1], `token ${token} at step ${step}`);
      if (fits[0]) { for (const matcher of [remote, local]) matcher.rollBack(1); }
      return fits[0] && token < END_TOKEN;
    });
    const back = allowed.length && random() > 0.1 ? 0 : Math.min(length, 1 + step % 4);
    const byte = allowed[Math.floor(random() * allowed.length)];
    for (const matcher of [remote, local]) {
      back ? matcher.rollBack(back) : matcher.acceptToken(byte);
    }
    length += back ? -back : 1;
  }
  for (const matcher of [remote, local]) matcher.dispose();
});

Deno.test("other requests are answered while a grammar compiles, and a hang-up frees its thread", async () => {
  await using server = await scriptedServer({ script: babbles });
  const format = (schema: object) => ({
    prompt: "?",
    response_format: { type: "json_schema", json_schema: { schema } },
  });
  const slow = format({ type: "string", pattern: "^((a{1,100}){1,100}){1,100}$" });
  const stop = new AbortController();
  const waiting = server.post("/v1/completions", slow, { signal: stop.signal });
  await until(() => server.model.busy);
  assert.equal((await server.complete({ prompt: "x" })).text.length, 16);
  stop.abort();
  assert.equal((await waiting).status, 499);

  // More than there may be threads, so it would wait for ever if they were not given back.
  for (let i = 0; i < 7; i++) {
    const stop = new AbortController();
    const compiling = compileGrammar({ kind: "schema", schema: large(1000) }, stop.signal);
    stop.abort();
    await assert.rejects(compiling, { name: "AbortError" });
  }
  const schema = { ...large(200), required: ["field_2", "field_197"] };
  const { text } = await server.complete(format(schema));
  assert.match(text, /^\{.*"field_2": ?("é"|\[true\])/s);
});
