/** The grammar of an object, and whether a given object fits. */
import { declaredNames, evaluators, listedValues, type Part } from "./conjunction.ts";
import { requiredNames, typesOf } from "./conjunction.ts";
import type { SchemaConverter } from "./json_schema.ts";
import type { Json, Schema } from "./keywords.ts";
import type { Language } from "./language.ts";
import { alt, type Expr, NEVER, seq } from "./rules.ts";
import { atLeast, atMost, COMMA, SPACE } from "./scalars.ts";

/** How an object is written. */
export interface ObjectSyntax {
  open: Expr;
  separator: Expr;
  close: Expr;
  /** The key is a declared name, or any of a language. */
  member(converter: SchemaConverter, key: string | Language, schemas: Schema[]): Expr;
}

export const JSON_OBJECT: ObjectSyntax = {
  open: "{",
  separator: COMMA,
  close: "}",
  member(converter, key, schemas) {
    const quoted = typeof key === "string" ? JSON.stringify(key) : converter.quoted(key);
    return seq(quoted, ":", SPACE, converter.value(schemas));
  },
};

interface KeyPattern {
  part: Part;
  keys: Language;
  value: Schema;
}

/**
 * Declared properties come in their declared order. Others follow only where the schema invites
 * them: it declares none, or has `additionalProperties` or `patternProperties`.
 */
export function objectRule(converter: SchemaConverter, parts: Part[], syntax: ObjectSyntax): Expr {
  const { rules, languages } = converter;
  const [min, max] = [atLeast(parts, "minProperties"), atMost(parts, "maxProperties")];
  const [required, names] = [requiredNames(parts), [...declaredNames(parts)]];
  const { allowedKeys, patterns, schemasOf } = keyDemands(converter, parts);
  const members = names.map((name) =>
    languages.has(allowedKeys, name)
      ? rules.name(syntax.member(converter, name, schemasOf(name)))
      : NEVER
  );

  const closed = parts.some(({ schema }) => schema.additionalProperties === false);
  const written = parts.filter(({ source }) => converter.document.pathOf(source));
  const invited = min > names.length || !written.some(({ schema }) => schema.properties) ||
    parts.some(({ schema }) => schema.additionalProperties || schema.unevaluatedProperties);
  // An extra key matches one pattern or none, so that it is plain which schemas its value has.
  const kinds = [...patterns.map((pattern) => [pattern]), ...invited && !closed ? [[]] : []];
  const keyword = patterns.length ? "patternProperties" : "additionalProperties";
  const extraOf = (matched: KeyPattern[]) => {
    const keys = languages.and(
      allowedKeys,
      languages.not(languages.or(...names.map((name) => languages.text(name)))),
      ...patterns.map((each) => matched.includes(each) ? each.keys : languages.not(each.keys)),
    );
    return rules.name(syntax.member(converter, keys, memberSchemas(parts, matched)));
  };
  const extra = alt(
    ...kinds.map((matched) =>
      converter.attempt(
        () => converter.blame(keyword, parts[0], () => extraOf(matched)),
        () => NEVER,
      )
    ),
  );
  // A grammar cannot tell whether two extra keys differ, so together they count as one.
  if (min > names.length + 1) {
    const part = parts.find(({ schema }) => schema.minProperties === min)!;
    throw converter.refusal("minProperties", part, "it needs more properties than are declared");
  }

  const id = rules.uniqueId();
  const { open, separator, close } = syntax;
  const from = (index: number, count: number): Expr =>
    rules.define(`object ${id} ${index} ${count}`, () => {
      const lead = count ? separator : "";
      if (index === names.length) {
        const more = kinds.length && count + 1 >= min && count < max
          ? seq(lead, extra, rules.repeat(seq(separator, extra), 0, max - count - 1))
          : NEVER;
        return alt(count >= min ? "" : NEVER, more);
      }
      const counted = max === Infinity ? Math.min(count + 1, Math.max(min, 1)) : count + 1;
      return alt(
        count < max ? seq(lead, members[index], from(index + 1, counted)) : NEVER,
        required.has(names[index]) ? NEVER : from(index + 1, count),
      );
    });
  return seq(open, from(0, 0), close);
}

export function objectFits(
  converter: SchemaConverter,
  value: Record<string, Json>,
  parts: Part[],
): boolean {
  const { allowedKeys, schemasOf } = keyDemands(converter, parts);
  const names = Object.keys(value);
  return names.length >= atLeast(parts, "minProperties") &&
    names.length <= atMost(parts, "maxProperties") &&
    requiredNames(parts).isSubsetOf(new Set(names)) &&
    names.every((name) =>
      converter.languages.has(allowedKeys, name) && converter.fitsAll(value[name], schemasOf(name))
    );
}

function keyDemands(converter: SchemaConverter, parts: Part[]) {
  const { languages } = converter;
  const patterns = parts.flatMap((part) =>
    Object.entries(part.schema.patternProperties ?? {}).map(([source, value]): KeyPattern => (
      { part, keys: converter.pattern(source, "patternProperties", part), value }
    ))
  );
  const keysOf = (demands: Part[]) => {
    if (!typesOf(demands).includes("string")) return languages.none;
    const listed = listedValues(demands)?.filter((value) => typeof value === "string");
    return languages.and(
      converter.strings(demands),
      listed ? languages.or(...listed.map((key) => languages.text(key))) : languages.all,
    );
  };
  const cases = converter.choices.cases(parts.flatMap(({ schema }) => schema.propertyNames ?? []));
  return {
    allowedKeys: languages.or(...cases.map(keysOf)),
    patterns,
    schemasOf: (name: string) =>
      memberSchemas(parts, patterns.filter(({ keys }) => languages.has(keys, name)), name),
  };
}

function memberSchemas(parts: Part[], matched: KeyPattern[], name?: string): Schema[] {
  const own = (part: Part): Schema[] => {
    const { properties = {}, additionalProperties = [] } = part.schema;
    const schemas = matched.filter((pattern) => pattern.part === part).map(({ value }) => value);
    if (name !== undefined && Object.hasOwn(properties, name)) schemas.push(properties[name]);
    return schemas.length ? schemas : [additionalProperties].flat();
  };
  return parts.flatMap((part) => {
    const { unevaluatedProperties = true } = part.schema;
    const isEvaluated = unevaluatedProperties === true ||
      evaluators(part, parts).some((each) => own(each).length);
    return isEvaluated ? own(part) : [unevaluatedProperties];
  });
}
