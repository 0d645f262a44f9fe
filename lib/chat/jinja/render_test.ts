import assert from "node:assert/strict";
import { parseExactJson } from "../../base/exact_json.ts";
import recorded from "../testdata/transformers.json" with { type: "json" };
import { strftime } from "./builtins.ts";
import { compileTemplate } from "./render.ts";

Deno.test("templates render as in Transformers", () => {
  const values = parseExactJson(recorded.values, { keepSpelling: true });
  for (const [template, expected] of Object.entries(recorded.small)) {
    assert.equal(compileTemplate(template)(values), expected, template);
  }
});

Deno.test("a template reaches nothing of JavaScript's", () => {
  const render = (template: string) => compileTemplate(template)({ d: {} });
  assert.equal(render("{{ constructor }}{{ d.size }}{{ 'a'.length }}{{ range.name }}"), "");
  assert.throws(() => render("{{ d.constructor() }}"), /it calls constructor\(\) of \{\}/);
  assert.throws(() => render("{{ d | valueOf }}"), /has no "valueOf"/);
});

Deno.test("dates are written as by Python's strftime", () => {
  const date = new Date(2025, 2, 7, 9, 5);
  assert.equal(
    strftime("%A %-d %B, %d %b %Y-%m %H:%M%%", date),
    "Friday 7 March, 07 Mar 2025-03 09:05%",
  );
});
