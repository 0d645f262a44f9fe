import { TOOL_CALL } from "../../model/chat.ts";
import { type ConstraintSource, Refusal } from "../protocol.ts";
import { toEbnf } from "./ebnf.ts";
import { parseGbnf } from "./gbnf.ts";
import { SchemaConverter } from "./json_schema.ts";
import { isObject } from "./keywords.ts";
import { LanguageError, Languages } from "./language.ts";
import { alt, chars, type Expr, optional, Rules, seq, SPACE } from "./rules.ts";

const MAX_CALLS = 8;
const PARAMS = { schema: "the schema", grammar: "grammar", tools: "tools" };

/** The grammar of a constraint, as the matcher reads it. */
export function grammarOf(source: ConstraintSource): string {
  const rules = new Rules(PARAMS[source.kind]);
  try {
    const ebnf = toEbnf(rules, rootOf(source, rules));
    if (ebnf !== undefined) return ebnf;
  } catch (error) {
    // A RangeError is a full stack.
    if (!(error instanceof LanguageError || error instanceof RangeError)) throw error;
    throw new Refusal(`Cannot compile ${rules.param}: it is too long or too deep`, rules.param);
  }
  throw new Refusal(`No finite output that Lathe can write fits ${rules.param}`, rules.param);
}

function rootOf(source: ConstraintSource, rules: Rules): Expr {
  if (source.kind === "grammar") return parseGbnf(source.grammar, rules);
  const languages = new Languages();
  const json = (schema: unknown, scope?: string) =>
    new SchemaConverter(rules, languages, schema, scope).root();
  if (source.kind === "schema") return json(source.schema);

  const newline = optional("\n");
  const bodies = source.tools.map(({ name, parameters = { properties: {} } }) => {
    const schema = isObject(parameters) ? { type: "object", ...parameters } : parameters;
    const head = seq('{"name":', SPACE, `${JSON.stringify(name)},`, SPACE, '"arguments":', SPACE);
    return seq(head, json(schema, `the parameters of ${name}`), "}");
  });
  const call = rules.name(seq(TOOL_CALL.open, newline, alt(...bodies), newline, TOOL_CALL.close));
  const calls = seq(call, rules.repeat(seq(newline, call), 0, source.parallel ? MAX_CALLS - 1 : 0));
  if (source.required) return calls;
  if (source.schema !== undefined) return alt(calls, json(source.schema, PARAMS.schema));
  const text = languages.toRules(languages.not(languages.pattern(TOOL_CALL.open)), rules, chars);
  return seq(text, optional(calls));
}
