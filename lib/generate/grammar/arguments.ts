/** How the formats that do not use JSON write a call's arguments, and which they can write. */
import { BARE_JSON, type CallFormat, looseParts } from "../../chat/call_formats.ts";
import type { SchemaDocument } from "./document.ts";
import { FALSE, type Formula, TRUE } from "./formula.ts";
import { keywordArguments, quotedWith, type Syntax } from "./json_value.ts";
import type { Language } from "./language.ts";
import { END, literal, plainText } from "./matcher.ts";
import type { Solver } from "./solver.ts";
import { argumentTypes, jsonTypes } from "./tool_parameters.ts";

export const WORD = "\\w{1,16}";

type Form = { syntax: Syntax; writable: Formula };

export function formOf(
  { argument, quote, python }: CallFormat,
  document: SchemaDocument,
  solver: Solver,
): Form {
  if (argument) return tagged(argument, document, solver);
  if (python) {
    const writable = solver.when("object", [solver.members(oddKeys(solver), FALSE)]);
    return { syntax: keywordArguments(), writable };
  }
  return quote ? quoted(quote, solver) : { syntax: {}, writable: TRUE };
}

const stringsOf = (solver: Solver, language: Language) =>
  solver.when("string", [solver.text(language)]);

const oddKeys = (solver: Solver) =>
  solver.not(stringsOf(solver, solver.languages.pattern("^[\\w.-]+$")));

function tagged(
  [beforeKey, afterKey, beforeValue, afterValue]: NonNullable<CallFormat["argument"]>,
  document: SchemaDocument,
  solver: Solver,
): Form {
  const { languages } = solver;
  const text = (loose: string, exact = "") => {
    const source = looseParts(loose, RegExp.escape, (space) => `${space}?`, () => WORD).join("");
    return plainText(languages.pattern(`^${source}${RegExp.escape(exact)}$`));
  };
  const valueOf = (name?: string) => {
    const lookAlikes = [...jsonTypes(document, name)].map((type) => BARE_JSON[type]);
    const banned = [RegExp.escape(afterValue.trim()), ...lookAlikes];
    return stringsOf(
      solver,
      languages.not(languages.or(...banned.map((p) => languages.pattern(p)))),
    );
  };
  const names = [...argumentTypes(document).keys()];
  const undeclared = solver.not(solver.among(names));
  const object = {
    bareKeys: true as const,
    open: END,
    separator: END,
    close: END,
    beforeKey: text(beforeKey),
    afterKey: text(afterKey, beforeValue),
    value: { quote: "" },
    afterValue: literal(afterValue),
  };
  const writable = solver.when("object", [
    ...names.map((name) => solver.members(name, valueOf(name))),
    solver.members(undeclared, valueOf()),
    solver.members(solver.and([undeclared, oddKeys(solver)]), FALSE),
  ]);
  return { syntax: { object }, writable };
}

function quoted(quote: string, solver: Solver): Form {
  const { languages } = solver;
  const keys = stringsOf(solver, languages.pattern('^[^\\s:,{}[\\]<"][^:,{}<]*$'));
  const writable: Formula = solver.lazy(() =>
    solver.and([
      stringsOf(solver, languages.not(languages.pattern(RegExp.escape(quote)))),
      solver.when("array", [solver.items(solver.not(writable), 0)]),
      solver.when("object", [
        solver.members(TRUE, writable),
        solver.members(solver.not(keys), FALSE),
      ]),
    ])
  );
  return { syntax: quotedWith(quote), writable };
}
