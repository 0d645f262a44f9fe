/** From what a request demands to the grammar of the whole reply: thinking, text, JSON and calls. */
import { CALL_FORMATS } from "../../chat/call_formats.ts";
import { THINK } from "../../chat/thinking_formats.ts";
import { type ConstraintSource, Refusal } from "../protocol.ts";
import { callsRule, textLanguage } from "./calls.ts";
import { SchemaDocument } from "./document.ts";
import { parseGbnf } from "./gbnf.ts";
import { readSchema } from "./json_schema.ts";
import { JsonValues } from "./json_value.ts";
import { isSchema } from "./keywords.ts";
import { Languages } from "./language.ts";
import type { Matcher } from "./matcher.ts";
import { parserOf } from "./parser.ts";
import { alt, type Expr, matching, optional, Rules, seq, textOf } from "./rules.ts";
import { Solver } from "./solver.ts";
import type { Work } from "./work.ts";

const PARAMS = { schema: "the schema", grammar: "grammar", tools: "tools" };

export interface Grammar {
  start: Matcher;
  work: Work;
  /** What is left free of tools that are not strict, such as `$ref at #/properties/a`. */
  unenforced: string[];
}

export async function grammarOf(source: ConstraintSource, signal?: AbortSignal): Promise<Grammar> {
  const rules = new Rules(PARAMS[source.kind], signal);
  const { param, work } = rules;
  const unenforced = new Set<string>();
  const root = source.kind === "grammar"
    ? await rules.run(() => parseGbnf(source.grammar, rules))
    : await replyRule(source, rules, unenforced);
  const start = await rules.run(() => parserOf(rules.bodies, root));
  if (!start) throw new Refusal(`No finite output fits ${param}`, param);
  return { start, work, unenforced: [...unenforced] };
}

async function schemaRule(
  schema: unknown,
  rules: Rules,
  solver: Solver,
  shownKeys?: string[],
): Promise<Expr> {
  const param = PARAMS.schema;
  if (!isSchema(schema)) throw new Refusal("Give an object or a boolean", param);
  const document = await rules.run(() => new SchemaDocument(schema, param));
  const defer = (task: () => void) => rules.defer(task);
  const formula = await rules.run(() => readSchema(solver, document, { defer }));
  const matcher = await rules.run(() => new JsonValues(solver, shownKeys).matcher(formula));
  if (!matcher) throw new Refusal(`No finite output fits ${param}`, param);
  return matching(() => matcher);
}

async function replyRule(
  source: Exclude<ConstraintSource, { kind: "grammar" }>,
  rules: Rules,
  unenforced: Set<string>,
): Promise<Expr> {
  const languages = new Languages();
  const solver = new Solver(languages);
  const json = (schema: unknown) => schemaRule(schema, rules, solver, source.shownKeys);
  const text = (pattern: string) => textOf(languages.pattern(pattern));
  const { thinking, thinkingFormat = THINK, callFormat = "hermes" } = source.form ?? {};
  const { open, close, answerOpen } = thinkingFormat;
  const thought = () => {
    const unclosed = languages.not(languages.pattern(RegExp.escape(close)));
    return textOf(languages.cat(unclosed, languages.text(close)));
  };
  const afterThinking = (bare: Expr) => {
    const answer = answerOpen ? seq(optional(seq(optional(" "), answerOpen)), bare) : bare;
    if (!thinking) return answer;
    const rest = seq(thought(), text("^\\n{0,2}$"), answer);
    return thinking === "open" ? rest : alt(answer, seq(text("^[ \\n]?$"), open, rest));
  };
  if (source.kind === "schema") return afterThinking(await json(source.schema));

  const format = CALL_FORMATS[callFormat];
  const calls = rules.name(await callsRule(source, format, rules, solver, unenforced));
  if (source.required) return afterThinking(calls);
  if (source.schema !== undefined) {
    return afterThinking(rules.name(alt(calls, await json(source.schema))));
  }

  const prose = textLanguage(format, source.tools, languages);
  const answer = (allowed: typeof prose) => {
    const words = textOf(allowed);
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
