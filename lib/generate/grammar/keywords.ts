import { Refusal } from "../protocol.ts";

export type Json = null | boolean | number | string | Json[] | { [key: string]: Json };
export const TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"] as const;
export type JsonType = typeof TYPES[number];

/** The keywords that Lathe enforces, after `checkKeywords`. */
export interface Keywords {
  $ref?: string;
  allOf?: unknown[];
  anyOf?: unknown[];
  oneOf?: unknown[];
  type?: JsonType | JsonType[];
  const?: Json;
  enum?: Json[];
  minimum?: number;
  maximum?: number;
  exclusiveMinimum?: number;
  exclusiveMaximum?: number;
  multipleOf?: number;
  minLength?: number;
  maxLength?: number;
  pattern?: string;
  format?: string;
  prefixItems?: unknown[];
  items?: unknown;
  additionalItems?: unknown;
  minItems?: number;
  maxItems?: number;
  uniqueItems?: boolean;
  properties?: Record<string, unknown>;
  patternProperties?: Record<string, unknown>;
  additionalProperties?: unknown;
  propertyNames?: unknown;
  required?: string[];
  minProperties?: number;
  maxProperties?: number;
}

type Check = [expected: string, test: (value: unknown) => boolean];
const isText = (value: unknown) => typeof value === "string";
const ANYTHING: Check = ["", () => true];
const TEXT: Check = ["a string", isText];
const NUMBER: Check = ["a number", Number.isFinite];
const COUNT: Check = ["a whole number", (n) => Number.isSafeInteger(n) && (n as number) >= 0];
const LIST: Check = ["an array", Array.isArray];
const MAP: Check = ["an object", isObject];

const CHECKS: Record<keyof Keywords, Check> = {
  $ref: TEXT,
  allOf: LIST,
  anyOf: LIST,
  oneOf: LIST,
  type: [`among ${TYPES.join(", ")}`, (t) => [t].flat().every((t) => TYPES.includes(t as "null"))],
  const: ANYTHING,
  enum: LIST,
  minimum: NUMBER,
  maximum: NUMBER,
  exclusiveMinimum: NUMBER,
  exclusiveMaximum: NUMBER,
  multipleOf: ["a number above 0", (n) => Number.isFinite(n) && (n as number) > 0],
  minLength: COUNT,
  maxLength: COUNT,
  pattern: TEXT,
  format: TEXT,
  prefixItems: LIST,
  items: ANYTHING,
  additionalItems: ANYTHING,
  minItems: COUNT,
  maxItems: COUNT,
  uniqueItems: ["true or false", (value) => typeof value === "boolean"],
  properties: MAP,
  patternProperties: MAP,
  additionalProperties: ANYTHING,
  propertyNames: ANYTHING,
  required: ["an array of strings", (names) => Array.isArray(names) && names.every(isText)],
  minProperties: COUNT,
  maxProperties: COUNT,
};

/** These describe a value, or hold other schemas, and demand nothing. So does any `x-` keyword. */
const ANNOTATIONS = new Set(
  ("$schema $comment $defs definitions title description default examples example deprecated " +
    "readOnly writeOnly contentEncoding contentMediaType contentSchema discriminator nullable id")
    .split(" "),
);

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function refuseKeyword(param: string, keyword: string, path: string, why: string): never {
  const message = `Cannot enforce "${keyword}" at ${path} of ${param}: ${why}`;
  throw new Refusal(message, param, "unsupported_schema");
}

/** Refuses a schema with a keyword that is malformed, or that Lathe would otherwise ignore. */
export function checkKeywords(schema: unknown, path: string, param: string): Keywords {
  if (!isObject(schema)) {
    throw new Refusal(`${path} of ${param} is not a schema: give an object or a boolean`, param);
  }
  for (const [keyword, value] of Object.entries(schema)) {
    // Below the root, $id would change what a $ref means.
    const harmless = ANNOTATIONS.has(keyword) || keyword.startsWith("x-") ||
      (keyword === "$id" && path === "#");
    if (harmless) continue;
    if (!Object.hasOwn(CHECKS, keyword)) refuseKeyword(param, keyword, path, "it is not supported");
    const [expected, test] = CHECKS[keyword as keyof Keywords];
    if (!test(value)) refuseKeyword(param, keyword, path, `it must be ${expected}`);
  }
  return schema;
}
