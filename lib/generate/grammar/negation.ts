/** Turns "must not fit this schema" into schemas that a grammar can be written for. */
import { declaredNames, type Part } from "./conjunction.ts";
import type { SchemaDocument } from "./document.ts";
import { type JsonType, type Keywords, type Schema, TYPES } from "./keywords.ts";

const NUMBER_BOUNDS = [
  ["minimum", "exclusiveMaximum"],
  ["maximum", "exclusiveMinimum"],
  ["exclusiveMinimum", "maximum"],
  ["exclusiveMaximum", "minimum"],
] as const;
const SIZES = [["string", "Length"], ["array", "Items"], ["object", "Properties"]] as const;

/**
 * Ways for a value to break a schema. Each is sure to, and the list need not be complete. An object
 * is given no property for the purpose, beyond those that `context` declares.
 */
export function violations(
  document: SchemaDocument,
  source: object,
  path: string,
  context: Part[],
): Schema[] {
  const schema = document.keywordsOf(source, path);
  const not = (other: Schema) => document.derive({ not: other });
  const derived = (ways: Keywords[]) => ways.map((way) => document.derive(way));
  const targets = schema.$ref === undefined ? [] : [not(document.resolve(schema.$ref, source))];
  // Until draft 7, the siblings of a $ref had no meaning.
  if (targets.length && document.draft <= 7) return targets;

  const declared = declaredNames(context);
  const without = (name: string): Keywords => ({ type: "object", properties: { [name]: false } });
  const undeclared = schema.required?.find((name) => !declared.has(name));
  // It would not have been written anyway, so this way alone loses nothing.
  const isObject = context.some((part) => part.schema.type === "object");
  if (undeclared !== undefined && isObject) return derived([without(undeclared)]);

  const ways: Keywords[] = (schema.required ?? []).map(without);
  const { properties = {}, patternProperties, additionalProperties = true } = schema;
  for (const name of declared) {
    const own = Object.hasOwn(properties, name)
      ? properties[name]
      : !!patternProperties || additionalProperties;
    if (own === true) continue;
    ways.push({ type: "object", required: [name], properties: { [name]: not(own) } });
  }
  if (schema.type) ways.push({ type: otherTypes([schema.type].flat()) });
  if ("const" in schema) ways.push({ notEnum: [schema.const!] });
  if (schema.enum) ways.push({ notEnum: schema.enum });
  if (schema.pattern !== undefined) ways.push({ type: "string", notPattern: schema.pattern });
  for (const [bound, opposite] of NUMBER_BOUNDS) {
    if (bound in schema) ways.push({ type: "number", [opposite]: schema[bound] });
  }
  for (const [type, size] of SIZES) {
    const [min, max] = [schema[`min${size}`], schema[`max${size}`]];
    if (min) ways.push({ type, [`max${size}`]: min - 1 });
    if (max !== undefined) ways.push({ type, [`min${size}`]: max + 1 });
  }
  const first = schema.prefixItems?.[0] ?? schema.items;
  if (first !== undefined) ways.push({ type: "array", minItems: 1, prefixItems: [not(first)] });
  if (schema.contains !== undefined && schema.minContains !== 0) {
    ways.push({ type: "array", items: not(schema.contains) });
  }
  for (const branches of [schema.anyOf, schema.oneOf]) {
    if (branches) ways.push({ allOf: branches.map(not) });
  }
  const doubled = schema.not === undefined ? [] : [schema.not];
  return [...derived(ways), ...targets, ...(schema.allOf ?? []).map(not), ...doubled];
}

/** A number may be written with a fraction of zero, so none is sure not to be an integer. */
function otherTypes(types: JsonType[]): JsonType[] {
  const kind = (type: JsonType) => type === "integer" ? "number" : type;
  return TYPES.filter((type) => !types.map(kind).includes(kind(type)));
}
