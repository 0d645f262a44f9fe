/** The grammar of tool calls, in any of the formats that models know. */
import { type CallFormat, looseParts, loosePattern } from "../../chat/call_formats.ts";
import type { Tool } from "../../chat/conversation.ts";
import { Refusal } from "../protocol.ts";
import { formOf, WORD } from "./arguments.ts";
import { readSchema } from "./json_schema.ts";
import { JsonValues } from "./json_value.ts";
import type { Unenforceable } from "./keywords.ts";
import type { Language, Languages } from "./language.ts";
import type { Matcher } from "./matcher.ts";
import { alt, type Expr, matching, optional, type Rules, seq, textOf } from "./rules.ts";
import type { Solver } from "./solver.ts";
import { parametersOf } from "./tool_parameters.ts";

/** `unenforced` is told what is left free of the tools that are not strict. */
export async function callsRule(
  { tools, parallel }: { tools: Tool[]; parallel: boolean },
  format: CallFormat,
  rules: Rules,
  solver: Solver,
  unenforced: Set<string>,
): Promise<Expr> {
  const word = () => textOf(solver.languages.pattern(`^${WORD}$`));
  const loose = (text: string) => seq(...looseParts<Expr>(text, (exact) => exact, optional, word));
  const [before, middle, after] = format.call.map(loose);
  const bodies: Expr[] = [];
  for (const tool of tools) {
    const values = await argumentsOf(tool, format, rules, solver, unenforced).catch((error) => {
      if (tool.strict || !(error instanceof Refusal)) throw error;
      unenforced.add(`parameters of ${tool.name}`);
      return argumentsOf({ ...tool, parameters: {} }, format, rules, solver, unenforced);
    });
    bodies.push(seq(tool.name, middle, matching(() => values)));
  }
  const call = rules.name(seq(before, alt(...bodies), after));
  const { open = "", separator, close = "" } = format;
  const more = parallel && separator !== undefined
    ? rules.repeat(seq(loose(separator), call), 0)
    : "";
  return seq(loose(open), call, more, loose(close));
}

/** The answers that do not begin a call. */
export function textLanguage(format: CallFormat, tools: Tool[], languages: Languages): Language {
  if (format.marker) return languages.not(languages.pattern(RegExp.escape(format.marker)));
  const start = loosePattern(format.call[0]);
  const names = tools.map(({ name }) => RegExp.escape(name)).join("|");
  return languages.not(languages.pattern(`^\\s*${start}(${names})"`));
}

async function argumentsOf(
  tool: Tool,
  format: CallFormat,
  rules: Rules,
  solver: Solver,
  unenforced: Set<string>,
): Promise<Matcher> {
  const omissions: Unenforceable[] = [];
  const document = await rules.run(() => parametersOf(tool));
  const formula = await rules.run(() =>
    readSchema(solver, document, {
      defer: (task) => rules.defer(task),
      omit: tool.strict ? undefined : (reason) => omissions.push(reason),
    })
  );
  const matcher = await rules.run(() => {
    const { syntax, writable } = formOf(format, document, solver);
    return new JsonValues(solver).matcher(
      solver.and([formula, writable]),
      syntax,
    );
  });
  if (!matcher) throw new Refusal(`No finite output fits ${document.param}`, "tools");
  for (const { keyword, path } of omissions) unenforced.add(`${keyword} at ${path}`);
  return matcher;
}
