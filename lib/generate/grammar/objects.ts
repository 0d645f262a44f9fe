import { child, listedValues, type Located, type Part, typesOf } from "./conjunction.ts";
import type { SchemaConverter } from "./json_schema.ts";
import type { Language } from "./language.ts";
import { alt, type Expr, NEVER, seq, SPACE } from "./rules.ts";
import { atLeast, atMost } from "./scalars.ts";

interface KeyPattern {
  part: Part;
  keys: Language;
  value: Located;
}

/**
 * Declared properties come in their declared order. Others follow only where the schema invites
 * them: it declares none, or has `additionalProperties` or `patternProperties`.
 */
export function objectRule(converter: SchemaConverter, parts: Part[]): Expr {
  const { rules, languages, document } = converter;
  const [min, max] = [atLeast(parts, "minProperties"), atMost(parts, "maxProperties")];
  const required = new Set(parts.flatMap(({ schema }) => schema.required ?? []));
  const declared = parts.flatMap(({ schema }) => Object.keys(schema.properties ?? {}));
  const names = [...new Set([...declared, ...required])];
  const allowedKeys = keyLanguage(converter, parts);
  const patterns = parts.flatMap((part) =>
    Object.keys(part.schema.patternProperties ?? {}).map((source): KeyPattern => ({
      part,
      keys: converter.pattern(source, "patternProperties", part),
      value: child(part, "patternProperties", source),
    }))
  );
  const member = (key: Expr, matched: KeyPattern[], name?: string) => {
    const schemas = parts.flatMap((part) => {
      const own = matched.filter((pattern) => pattern.part === part).map(({ value }) => value);
      if (name !== undefined && Object.hasOwn(part.schema.properties ?? {}, name)) {
        own.push(child(part, "properties", name));
      }
      const isAdditional = !own.length && "additionalProperties" in part.schema;
      return isAdditional ? [child(part, "additionalProperties")] : own;
    });
    return rules.name(seq(key, ":", SPACE, converter.value(schemas)));
  };
  const members = names.map((name) =>
    languages.has(allowedKeys, name)
      ? member(JSON.stringify(name), patterns.filter(({ keys }) => languages.has(keys, name)), name)
      : NEVER
  );

  const closed = parts.some(({ schema }) => schema.additionalProperties === false);
  const invited = !parts.some(({ schema }) => schema.properties) ||
    parts.some(({ schema }) => schema.additionalProperties);
  // An extra key matches one pattern or none, so that it is plain which schemas its value has.
  const kinds = [...patterns.map((pattern) => [pattern]), ...invited && !closed ? [[]] : []];
  const extra = alt(
    ...kinds.map((matched: KeyPattern[]) =>
      converter.blame(
        patterns.length ? "patternProperties" : "additionalProperties",
        parts[0],
        () => {
          const keys = languages.and(
            allowedKeys,
            languages.not(languages.or(...names.map((name) => languages.text(name)))),
            ...patterns.map((each) =>
              matched.includes(each) ? each.keys : languages.not(each.keys)
            ),
          );
          return member(converter.quoted(keys), matched);
        },
      )
    ),
  );
  // A grammar cannot tell whether two extra keys differ, so together they count as one.
  if (min > names.length + 1) {
    const part = parts.find(({ schema }) => schema.minProperties === min)!;
    document.refuse("minProperties", part, "it needs more properties than are declared");
  }

  const id = rules.bodies.length;
  const comma = seq(",", SPACE);
  const from = (index: number, count: number): Expr =>
    rules.define(`object ${id} ${index} ${count}`, () => {
      const lead = count ? comma : "";
      if (index === names.length) {
        const more = seq(lead, extra, rules.repeat(seq(comma, extra), 0, max - count - 1));
        return alt(count >= min ? "" : NEVER, count + 1 >= min && count < max ? more : NEVER);
      }
      const counted = max === Infinity ? Math.min(count + 1, Math.max(min, 1)) : count + 1;
      return alt(
        count < max ? seq(lead, members[index], from(index + 1, counted)) : NEVER,
        required.has(names[index]) ? NEVER : from(index + 1, count),
      );
    });
  return seq("{", from(0, 0), "}");
}

function keyLanguage(converter: SchemaConverter, parts: Part[]): Language {
  const { languages, document } = converter;
  const demands = document.gather(
    parts.filter(({ schema }) => "propertyNames" in schema).map((p) => child(p, "propertyNames")),
  );
  if (!demands || !typesOf(demands).includes("string")) return languages.none;
  for (const keyword of ["anyOf", "oneOf"] as const) {
    const part = demands.find(({ schema }) => schema[keyword]);
    if (part) document.refuse(keyword, part, "it is not supported in propertyNames");
  }
  const listed = listedValues(demands)?.filter((value) => typeof value === "string");
  return languages.and(
    converter.strings(demands),
    listed ? languages.or(...listed.map((key) => languages.text(key))) : languages.all,
  );
}
