/** The grammar of tool calls, in any of the formats that models know. */
import { BARE_JSON, type CallFormat, looseParts, loosePattern } from "../../chat/call_formats.ts";
import type { Tool } from "../../chat/conversation.ts";
import { SchemaConverter } from "./json_schema.ts";
import type { JsonType } from "./keywords.ts";
import type { Language, Languages } from "./language.ts";
import type { ObjectSyntax } from "./objects.ts";
import { alt, chars, type Expr, optional, type Rules, seq } from "./rules.ts";
import { jsonTypes, parametersOf } from "./tool_parameters.ts";

export function callsRule(
  { tools, parallel }: { tools: Tool[]; parallel: boolean },
  format: CallFormat,
  rules: Rules,
  languages: Languages,
): Expr {
  const loose = (text: string) => looseText(text, rules, languages);
  const [before, middle, after] = format.call.map(loose);
  const object = format.argument && taggedObject(format.argument);
  const bodies = tools.map((tool) => {
    const document = parametersOf(tool);
    const converter = new SchemaConverter(rules, languages, document, !tool.strict);
    const syntax = object && { name: "tags", object };
    return seq(tool.name, middle, converter.value([document.root], syntax));
  });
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

function looseText(text: string, rules: Rules, languages: Languages): Expr {
  const word = () => languages.toRules(languages.pattern("^\\w{1,16}$"), rules, chars);
  return seq(...looseParts<Expr>(text, (exact) => exact, optional, word));
}

function taggedObject(tags: NonNullable<CallFormat["argument"]>): ObjectSyntax {
  const [beforeKey, afterKey, beforeValue, afterValue] = tags;
  return {
    open: "",
    separator: "",
    close: "",
    member(converter, key, schemas) {
      const { languages, rules, document } = converter;
      const loose = (text: string) => looseText(text, rules, languages);
      const isDeclared = typeof key === "string";
      const types: JsonType[] = [...jsonTypes(document, isDeclared ? key : undefined)];
      const banned = [RegExp.escape(afterValue.trim()), ...types.map((type) => BARE_JSON[type])];
      const bareStrings = languages.not(languages.or(...banned.map((p) => languages.pattern(p))));
      const name = isDeclared
        ? key
        : languages.toRules(languages.and(key, languages.pattern("^[\\w.-]+$")), rules, chars);
      const value = converter.value(schemas, { name: `bare ${bareStrings.id}`, bareStrings });
      return seq(loose(beforeKey), name, loose(afterKey), beforeValue, value, afterValue);
    },
  };
}
