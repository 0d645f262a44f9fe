// A value has to fit several schemas at once wherever there is an allOf, a $ref with siblings or a
// choice with siblings. So the unit of conversion is a list of them.
import { isDeepStrictEqual } from "node:util";
import type { SchemaDocument } from "./document.ts";
import { type Json, type JsonType, type Keywords, malformed, type Schema } from "./keywords.ts";
import { TYPES, Unenforceable } from "./keywords.ts";

const MAX_PARTS = 256;
const MAX_PROOF_DEPTH = 2;
const MAX_CONTAINED = 64;

/** One schema of a conjunction. */
export interface Part {
  source: object;
  schema: Keywords;
  /** Where it stands, or where the schema stands that it was derived from. */
  path: string;
  /** The part that brought it in, without going into the value. */
  parent?: Part;
  /** It comes of a `not` or `contains`, so it evaluates nothing for an `unevaluated...` keyword. */
  isAside: boolean;
}

/** Undefined where nothing fits. */
export type Conjunction = Part[] | undefined;

/** Adds schemas to a conjunction, with all that they bring in without a choice. */
export function gather(
  document: SchemaDocument,
  schemas: Schema[],
  start: Part[] = [],
  parent?: Part,
  isAside = parent?.isAside ?? false,
): Conjunction {
  const parts = [...start];
  const add = (source: Schema, parent: Part | undefined, isAside: boolean): boolean => {
    if (typeof source === "boolean") return source;
    const path = document.pathOf(source) ?? parent?.path ?? "#";
    if (parent && lineage(parent).some((each) => each.source === source)) {
      throw malformed(document.param, "$ref", path, "it leads back to itself");
    }
    if (parts.some((part) => part.source === source)) return true;
    if (parts.length >= MAX_PARTS) {
      const why = `over ${MAX_PARTS} schemas apply to one value`;
      throw new Unenforceable(document.param, "allOf", path, why);
    }
    const part = { source, schema: document.keywordsOf(source, path), path, parent, isAside };
    parts.push(part);
    const { $ref, allOf = [] } = part.schema;
    const targets = $ref === undefined ? [] : [document.resolve($ref, source)];
    return [...targets, ...allOf].every((each) => add(each, part, isAside)) &&
      add(leadingItems(document, part), part, true);
  };
  return schemas.every((each) => add(each, parent, isAside)) ? parts : undefined;
}

/** `contains` is met by the first items. */
function leadingItems(document: SchemaDocument, { schema, path }: Part): Schema {
  const { contains, minContains = 1, maxContains } = schema;
  if (contains === undefined) return true;
  if (minContains > MAX_CONTAINED) {
    throw new Unenforceable(document.param, "minContains", path, `it is over ${MAX_CONTAINED}`);
  }
  const count = Math.min(maxContains ?? minContains, MAX_CONTAINED);
  return document.derive({
    prefixItems: Array(count).fill(contains),
    minItems: minContains,
    items: maxContains === undefined || document.derive({ not: contains }),
    ...count < minContains && { maxItems: 0 },
  });
}

/** A part, its parent, and so on. */
export function lineage(part: Part): Part[] {
  return part.parent ? [part, ...lineage(part.parent)] : [part];
}

/** The parts whose keywords count for an `unevaluated...` keyword of `owner`. */
export function evaluators(owner: Part, parts: Part[]): Part[] {
  return parts.filter((part) => part === owner || (!part.isAside && lineage(part).includes(owner)));
}

export function typesOf(parts: Part[]): JsonType[] {
  return TYPES.filter((type) =>
    parts.every(({ schema }) => {
      const allowed = [schema.type ?? type].flat();
      return allowed.includes(type) || (type === "integer" && allowed.includes("number"));
    })
  );
}

export function typeOf(value: Json): JsonType {
  if (value === null || Array.isArray(value)) return value ? "array" : "null";
  return Number.isInteger(value) ? "integer" : typeof value as JsonType;
}

/** The values of an allowed type that every `const` and `enum` allows, if there is such a keyword. */
export function listedValues(parts: Part[]): Json[] | undefined {
  const [first, ...others] = parts.flatMap(({ schema }) => [
    ..."const" in schema ? [[schema.const!]] : [],
    ...schema.enum ? [schema.enum] : [],
  ]);
  const [types, excluded] = first ? [typesOf(parts), excludedValues(parts)] : [[], []];
  return first?.filter((value) =>
    types.includes(typeOf(value)) && !holds(excluded, value) &&
    others.every((list) => holds(list, value))
  );
}

export function excludedValues(parts: Part[]): Json[] {
  return parts.flatMap(({ schema }) => schema.notEnum ?? []);
}

export function requiredNames(parts: Part[]): Set<string> {
  return new Set(parts.flatMap(({ schema }) => schema.required ?? []));
}

/** Those of `properties` in their order, and then the other required ones. */
export function declaredNames(parts: Part[]): Set<string> {
  const names = parts.flatMap(({ schema }) => Object.keys(schema.properties ?? {}));
  return new Set([...names, ...requiredNames(parts)]);
}

/** Schemas that a property must fit. `patternProperties` may add more. */
export function propertySchemas(parts: Part[], name: string): Schema[] {
  return parts.map(({ schema: { properties = {}, patternProperties, additionalProperties } }) =>
    Object.hasOwn(properties, name)
      ? properties[name]
      : !!patternProperties || (additionalProperties ?? true)
  );
}

/** True only if no value can fit. */
export function isEmpty(document: SchemaDocument, parts: Conjunction, depth = 0): boolean {
  if (!parts) return true;
  const types = typesOf(parts);
  if (!types.length || listedValues(parts)?.length === 0) return true;
  return types.join() === "object" && depth < MAX_PROOF_DEPTH &&
    [...requiredNames(parts)].some((name) =>
      isEmpty(document, gather(document, propertySchemas(parts, name)), depth + 1)
    );
}

/** Unlike `isDeepStrictEqual`, this takes 0 and -0 for the same number. */
export function holds(list: readonly Json[], value: Json): boolean {
  if (typeof value !== "object") return list.includes(value);
  const plain = (each: Json) => JSON.parse(JSON.stringify(each));
  return list.some((each) =>
    typeof each === "object" && isDeepStrictEqual(plain(each), plain(value))
  );
}
