// The JSON Schema of a task's answers: inferring one, checking by one, and reading answers by one.
import { Ajv } from "ajv";
import { Ajv2019 } from "ajv/dist/2019.js";
import { Ajv2020 } from "ajv/dist/2020.js";
import Ajv04 from "ajv-draft-04";
import formats from "ajv-formats";
import { InputError, messageOf } from "../base/errors.ts";
import { isJsonObject, isRawNumber, orderedObject } from "../base/exact_json.ts";
import { fieldName } from "../model/example_layout.ts";
import { jsonOrNothing } from "../model/json_spans.ts";

/** Objects with more keys than this between them are maps, not records. */
export const MAX_KEYS = 200;
const DIALECTS = [[/draft-04/, Ajv04.default], [/draft-0[67]/, Ajv], [/2019/, Ajv2019]] as const;

type Json = Record<string, unknown>;

/** Tells whether a JSON text fits the schema. With no schema, any does. */
export function validator(schema: unknown = true): (json: string) => boolean {
  const dialect = String(isJsonObject(schema) && schema.$schema);
  const Dialect = DIALECTS.find(([name]) => name.test(dialect))?.[1] ?? Ajv2020;
  const ajv = new Dialect({ strict: false, validateSchema: false, logger: false });
  try {
    const fits = formats.default(ajv).compile(JSON.parse(JSON.stringify(schema)));
    return (json) => fits(JSON.parse(json));
  } catch (error) {
    throw new InputError(`Cannot check answers by this schema: ${messageOf(error)}`);
  }
}

/** The narrowest plain schema of these values. `labelsAt` gives the strings of a closed set. */
export function inferSchema(
  values: readonly unknown[],
  labelsAt: (path: string[]) => unknown[] | undefined,
  path: string[] = [],
): Json {
  const { array: arrays, object: objects, ...scalars } = Object.groupBy(values, typeOf);
  if (scalars.number) delete scalars.integer;
  const types = [...Object.keys(scalars), ...arrays ? ["array"] : [], ...objects ? ["object"] : []];
  if (!types.length) return {};
  const schema: Json = { type: types.length > 1 ? types : types[0] };
  if (arrays) schema.items = inferSchema(arrays.flat(), labelsAt, path);
  if (objects) return { ...schema, ...objectSchema(objects as Json[], labelsAt, path) };
  const labels = !arrays && scalars.string && labelsAt(path);
  return labels ? { ...schema, enum: labels } : schema;
}

function objectSchema(
  objects: Json[],
  labelsAt: Parameters<typeof inferSchema>[1],
  path: string[],
) {
  const keys = keysOf(objects);
  if (keys.length > MAX_KEYS) {
    return { additionalProperties: inferSchema(objects.flatMap(Object.values), () => undefined) };
  }
  const columns = keys.map((key) =>
    [key, objects.filter((each) => Object.hasOwn(each, key)).map((each) => each[key])] as const
  );
  return {
    properties: orderedObject(
      columns.map(([key, values]) => [key, inferSchema(values, labelsAt, [...path, key])]),
    ),
    required: columns.filter(([, { length }]) => length === objects.length).map(([key]) => key),
    additionalProperties: false,
  };
}

/** Every key, after the one that it followed where it first stood. Stops soon after `MAX_KEYS`. */
export function keysOf(objects: readonly Json[]): string[] {
  const keys: string[] = [];
  for (const object of objects) {
    Object.keys(object).forEach((key, at, own) => {
      if (!keys.includes(key)) keys.splice(at && keys.indexOf(own[at - 1]) + 1, 0, key);
    });
    if (keys.length > MAX_KEYS) break;
  }
  return keys;
}

function typeOf(value: unknown) {
  if (value === null) return "null";
  if (Array.isArray(value)) return "array";
  if (isRawNumber(value)) return /^-?\d+$/.test(value.rawJSON) ? "integer" : "number";
  if (Number.isInteger(value)) return "integer";
  return typeof value as "string" | "number" | "boolean" | "object";
}

/** What a schema allows at one place, with its references followed and its branches merged. */
export interface Outline {
  /** None, if it names none. */
  types: Set<unknown>;
  /** The values of its `enum` and `const`. */
  choices: unknown[];
  required: unknown[];
  properties: Map<string, Outline>;
  items: Outline;
}

export function outlineOf(root: unknown): Outline {
  const gather = (node: unknown, found: Set<Json>): Set<Json> => {
    if (!isJsonObject(node) || found.has(node)) return found;
    found.add(node);
    const target = typeof node.$ref === "string" &&
      node.$ref.split("/").slice(1).reduce((parent, key) => Object(parent)[key], root);
    for (const each of [target, node.anyOf, node.oneOf, node.allOf].flat()) gather(each, found);
    return found;
  };
  const outline = (nodes: unknown[]): Outline => {
    const branches = [...new Set(nodes.flatMap((node) => [...gather(node, new Set())]))];
    const all = (keyword: string) => branches.flatMap((each) => each[keyword] ?? []);
    const choices = [...all("enum"), ...all("const")];
    const types = [...all("type"), ...choices.map(typeOf), ...all("nullable").map(() => "null")];
    const entries = all("properties").flatMap((each) => Object.entries(Object(each)));
    const keys = [...Map.groupBy(entries, ([key]) => key)];
    // Only when asked for, since a schema may hold itself.
    let properties: Outline["properties"] | undefined, items: Outline | undefined;
    return {
      types: new Set(types),
      choices,
      required: all("required"),
      get properties() {
        return properties ??= new Map(
          keys.map(([key, same]) => [key, outline(same.map(([, node]) => node))]),
        );
      },
      get items() {
        return items ??= outline(all("items"));
      },
    };
  };
  return outline([root]);
}

/** A value in the schema's types, spelling and order of keys. A sheet has only text and blanks. */
export function conform(value: unknown, outline: Outline): unknown {
  const { types, choices, properties, required } = outline;
  const allows = (type: string) => !types.size || types.has(type);
  if (typeof value === "string" && !allows("string")) {
    value = jsonOrNothing(value) ?? jsonOrNothing(value.toLowerCase()) ?? value;
  }
  if (Array.isArray(value)) return value.map((item) => conform(item, outline.items));
  if (isJsonObject(value)) {
    const rest = new Map(Object.entries(value));
    const declared = [...properties].flatMap(([key, part]): [string, unknown][] => {
      const own = rest.has(key)
        ? key
        : rest.keys().find((each) => !properties.has(each) && fieldName(each) === fieldName(key));
      const given = own === undefined ? undefined : rest.get(own);
      rest.delete(own!);
      const isLeftOut = given === undefined ||
        given === null && part.types.size > 0 && !part.types.has("null");
      return isLeftOut && !required.includes(key) ? [] : [[key, conform(given ?? null, part)]];
    });
    return orderedObject([...declared, ...rest]);
  }
  if (value === null) return allows("null") ? null : allows("array") ? [] : "";
  if (typeof value !== "string") {
    return types.has("string") && !["boolean", "integer", "number"].some(allows)
      ? JSON.stringify(value)
      : value;
  }
  return choices.includes(value) ? value : choices.find(isSpellingOf(value)) ?? value;
}

/** Whether another text differs from this one at most in case and in the spaces around it. */
export function isSpellingOf(text: string): (other: unknown) => boolean {
  const folded = text.trim().toLowerCase();
  return (other) => typeof other === "string" && other.trim().toLowerCase() === folded;
}
