/** From what a request demands to the grammar of the whole reply: thinking, text, JSON and calls. */
import { CALL_FORMATS } from "../../chat/call_formats.ts";
import type { Tool } from "../../chat/conversation.ts";
import { THINK } from "../../chat/thinking_formats.ts";
import { type ConstraintSource, Refusal } from "../protocol.ts";
import { callsRule, textLanguage } from "./calls.ts";
import { SchemaDocument } from "./document.ts";
import { toEbnf } from "./ebnf.ts";
import { parseGbnf } from "./gbnf.ts";
import { SchemaConverter } from "./json_schema.ts";
import { isSchema } from "./keywords.ts";
import { LanguageError, Languages } from "./language.ts";
import { alt, chars, type Expr, optional, Rules, seq } from "./rules.ts";

const PARAMS = { schema: "the schema", grammar: "grammar", tools: "tools" };

export interface Grammar {
  /** As the matcher reads it. */
  ebnf: string;
  /** Keywords that could not be enforced in full, such as `not at #/properties/a`. */
  unenforced: string[];
}

export function grammarOf(source: ConstraintSource): Grammar {
  if (source.kind !== "tools") return compile(source);
  // A strict tool that cannot be called must not just be missing among the others.
  for (const tool of source.tools.filter(({ strict }) => strict)) {
    compile({ ...source, tools: [tool], required: true, schema: undefined });
  }
  const isFaulty = (tool: Tool) =>
    tried(() => compile({ ...source, tools: [tool], required: true })) instanceof Refusal;
  const freeing = (test: (tool: Tool) => boolean) => {
    const freed = source.tools.filter((tool) => !tool.strict && test(tool));
    const tools = source.tools.map((tool) =>
      freed.includes(tool) ? { ...tool, parameters: {} } : tool
    );
    const { ebnf, unenforced } = compile({ ...source, tools });
    return {
      ebnf,
      unenforced: [...freed.map(({ name }) => `parameters of ${name}`), ...unenforced],
    };
  };
  for (const test of [() => false, isFaulty]) {
    const grammar = tried(() => freeing(test));
    if (!(grammar instanceof Refusal)) return grammar;
  }
  return freeing(() => true);
}

function tried(build: () => Grammar): Grammar | Refusal {
  try {
    return build();
  } catch (error) {
    if (error instanceof Refusal) return error;
    throw error;
  }
}

function compile(source: ConstraintSource): Grammar {
  const rules = new Rules(PARAMS[source.kind]);
  const { param, omissions } = rules;
  let ebnf: string | undefined;
  try {
    ebnf = toEbnf(rules, rootOf(source, rules));
  } catch (error) {
    // A RangeError is a full stack.
    if (!(error instanceof LanguageError || error instanceof RangeError)) throw error;
    throw new Refusal(`Cannot compile ${param}: it is too long or too deep`, param);
  }
  if (ebnf === undefined) {
    throw omissions[0] ?? new Refusal(`No finite output that Lathe can write fits ${param}`, param);
  }
  const places = omissions.map(({ keyword, path }) => `${keyword} at ${path}`);
  return { ebnf, unenforced: [...new Set(places)] };
}

function rootOf(source: ConstraintSource, rules: Rules): Expr {
  if (source.kind === "grammar") return parseGbnf(source.grammar, rules);
  const languages = new Languages();
  const json = (schema: unknown) => {
    if (!isSchema(schema)) throw new Refusal("Give an object or a boolean", PARAMS.schema);
    const document = new SchemaDocument(schema, PARAMS.schema);
    return new SchemaConverter(rules, languages, document).value([schema]);
  };
  const text = (pattern: string) => languages.toRules(languages.pattern(pattern), rules, chars);
  const { thinking, thinkingFormat = THINK, callFormat = "hermes" } = source.form ?? {};
  const { open, close, answerOpen } = thinkingFormat;
  const thought = () => {
    const unclosed = languages.not(languages.pattern(RegExp.escape(close)));
    return languages.toRules(languages.cat(unclosed, languages.text(close)), rules, chars);
  };
  const afterThinking = (bare: Expr) => {
    const answer = answerOpen ? seq(optional(seq(optional(" "), answerOpen)), bare) : bare;
    if (!thinking) return answer;
    const rest = seq(thought(), text("^\\n{0,2}$"), answer);
    return thinking === "open" ? rest : alt(answer, seq(text("^[ \\n]?$"), open, rest));
  };
  if (source.kind === "schema") return afterThinking(json(source.schema));

  const format = CALL_FORMATS[callFormat];
  const calls = rules.name(callsRule(source, format, rules, languages));
  if (source.required) return afterThinking(calls);
  if (source.schema !== undefined) {
    return afterThinking(rules.name(alt(calls, json(source.schema))));
  }

  const prose = textLanguage(format, source.tools, languages);
  const answer = (allowed: typeof prose) => {
    const words = languages.toRules(allowed, rules, chars);
    return format.marker ? seq(words, optional(calls)) : alt(words, seq(text("^\\s{0,2}$"), calls));
  };
  if (thinking === "open") return seq(thought(), answer(prose));
  // Any model may begin to think, and what it says there of a call is no call.
  const opening = `^\\s*${RegExp.escape(open)}`;
  return alt(
    answer(languages.and(prose, languages.not(languages.pattern(opening)))),
    seq(text(`${opening}$`), thought(), answer(prose)),
  );
}
