/** The keywords of JSON Schema, from any draft, checked and put in one form. */
import { isJsonObject as isObject, isRawNumber, type RawNumber } from "../../base/exact_json.ts";
import { Refusal } from "../protocol.ts";

export const TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"] as const;
export type JsonType = typeof TYPES[number];

/** As it was written: the same object wherever it is reached from. */
export type Schema = boolean | object;

interface StandardKeywords {
  $ref?: string;
  $dynamicRef?: string;
  $recursiveRef?: string;
  allOf?: Schema[];
  anyOf?: Schema[];
  oneOf?: Schema[];
  not?: Schema;
  if?: Schema;
  then?: Schema;
  else?: Schema;
  type?: JsonType | readonly JsonType[];
  const?: unknown;
  enum?: unknown[];
  minimum?: number | RawNumber;
  maximum?: number | RawNumber;
  exclusiveMinimum?: number | RawNumber;
  exclusiveMaximum?: number | RawNumber;
  multipleOf?: number | RawNumber;
  minLength?: number;
  maxLength?: number;
  pattern?: string;
  format?: string;
  prefixItems?: Schema[];
  items?: Schema;
  unevaluatedItems?: Schema;
  contains?: Schema;
  minContains?: number;
  maxContains?: number;
  minItems?: number;
  maxItems?: number;
  uniqueItems?: boolean;
  properties?: Record<string, Schema>;
  patternProperties?: Record<string, Schema>;
  additionalProperties?: Schema;
  unevaluatedProperties?: Schema;
  propertyNames?: Schema;
  required?: string[];
  minProperties?: number;
  maxProperties?: number;
}

export interface Keywords extends StandardKeywords {
  /** `dependencies`, `dependentRequired` and `dependentSchemas`. */
  dependents?: [property: string, demand: Schema][];
  /** The names of those that bear on a value, but are not read. */
  unsupported: string[];
}

/** A keyword that is well formed, but that Lathe cannot hold a value to. */
export class Unenforceable extends Refusal {
  constructor(param: string, readonly keyword: string, readonly path: string, why: string) {
    super(cannotEnforce(param, keyword, path, why), param, "unsupported_schema");
  }
}

export function malformed(param: string, keyword: string, path: string, why: string): Refusal {
  return new Refusal(cannotEnforce(param, keyword, path, why), param, "unsupported_schema");
}

function cannotEnforce(param: string, keyword: string, path: string, why: string): string {
  return `Cannot enforce "${keyword}" at ${path} of ${param}: ${why}`;
}

export function isSchema(value: unknown): value is Schema {
  return typeof value === "boolean" || isObject(value);
}

type Test = (value: unknown) => boolean;
type Check = [expected: string, test: Test];
const isText: Test = (value) => typeof value === "string";
const listOf = (test: Test): Test => (list) => Array.isArray(list) && list.every(test);
const mapOf = (test: Test): Test => (map) => isObject(map) && Object.values(map).every(test);
const TEXT: Check = ["a string", isText];
const isNumber: Test = (value) => Number.isFinite(value) || isRawNumber(value);
const rounded = (value: unknown) => isNumber(value) ? Number(JSON.stringify(value)) : NaN;
const NUMBER: Check = ["a number", isNumber];
const COUNT: Check = ["a whole number", (n) => Number.isInteger(rounded(n)) && rounded(n) >= 0];
const SCHEMA: Check = ["a schema: an object or a boolean", isSchema];
const LIST: Check = ["an array of schemas", listOf(isSchema)];
const MAP: Check = ["an object of schemas", mapOf(isSchema)];

const CHECKS: Record<keyof StandardKeywords, Check> = {
  $ref: TEXT,
  $dynamicRef: TEXT,
  $recursiveRef: TEXT,
  allOf: LIST,
  anyOf: LIST,
  oneOf: LIST,
  not: SCHEMA,
  if: SCHEMA,
  then: SCHEMA,
  else: SCHEMA,
  type: [`among ${TYPES.join(", ")}`, (t) => [t].flat().every((t) => TYPES.includes(t as "null"))],
  const: ["", () => true],
  enum: ["an array", Array.isArray],
  minimum: NUMBER,
  maximum: NUMBER,
  exclusiveMinimum: NUMBER,
  exclusiveMaximum: NUMBER,
  multipleOf: ["a number above 0", (n) => rounded(n) > 0],
  minLength: COUNT,
  maxLength: COUNT,
  pattern: TEXT,
  format: TEXT,
  prefixItems: LIST,
  items: SCHEMA,
  unevaluatedItems: SCHEMA,
  contains: SCHEMA,
  minContains: COUNT,
  maxContains: COUNT,
  minItems: COUNT,
  maxItems: COUNT,
  uniqueItems: ["true or false", (value) => typeof value === "boolean"],
  properties: MAP,
  patternProperties: MAP,
  additionalProperties: SCHEMA,
  unevaluatedProperties: SCHEMA,
  propertyNames: SCHEMA,
  required: ["an array of strings", listOf(isText)],
  minProperties: COUNT,
  maxProperties: COUNT,
};

/** Those whose keys are names, and those whose values are data. In neither is a key a keyword. */
export const MAP_KEYWORDS =
  /^(properties|patternProperties|\$defs|definitions|dependencies|dependentSchemas)$/;
export const DATA_KEYWORDS = /^(const|enum|default|examples?)$/;

const DEPENDENTS = ["dependencies", "dependentRequired", "dependentSchemas"];
const UNSUPPORTED_IN_DRAFT_3 = ["extends", "disallow", "divisibleBy"];

/** Keeps what bears on a value. As the standard says, a keyword that no draft defines does not. */
export function readKeywords(
  written: object,
  { path, param, draft }: { path: string; param: string; draft: number },
): Keywords {
  const schema = inLatestDraft(written);
  const unsupported = UNSUPPORTED_IN_DRAFT_3.filter((each) => draft === 3 && each in schema);
  const keywords: Keywords & Record<string, unknown> = { unsupported };
  for (const [keyword, value] of Object.entries(schema)) {
    if (value === undefined) continue;
    if (DEPENDENTS.includes(keyword)) {
      if (!mapOf((each) => isSchema(each) || listOf(isText)([each].flat()))(value)) {
        throw malformed(param, keyword, path, "it must hold schemas or arrays of names");
      }
      for (const [name, demand] of Object.entries(value as object)) {
        const schema = isSchema(demand) ? demand : { required: [demand].flat() };
        (keywords.dependents ??= []).push([name, schema]);
      }
    } else if (Object.hasOwn(CHECKS, keyword)) {
      const [expected, test] = CHECKS[keyword as keyof typeof CHECKS];
      if (!test(value)) throw malformed(param, keyword, path, `it must be ${expected}`);
      keywords[keyword] = test === COUNT[1] ? rounded(value) : value;
    }
  }
  return keywords;
}

function inLatestDraft(written: object): Record<string, unknown> {
  const schema: Record<string, unknown> = { ...written };
  for (const [bound, flag] of [["minimum", "exclusiveMinimum"], ["maximum", "exclusiveMaximum"]]) {
    if (typeof schema[flag] === "boolean") schema[flag] = schema[flag] ? schema[bound] : undefined;
  }
  if (Array.isArray(schema.items)) {
    [schema.prefixItems, schema.items] = [schema.items, schema.additionalItems];
  }
  if (schema.type === "any") delete schema.type;
  // In draft 3, a property says for itself that it is required.
  if (typeof schema.required === "boolean") delete schema.required;
  for (const [name, each] of Object.entries(isObject(schema.properties) ? schema.properties : {})) {
    if (isObject(each) && each.required === true) {
      schema.required = [schema.required ?? [], name].flat();
    }
  }
  return schema;
}
