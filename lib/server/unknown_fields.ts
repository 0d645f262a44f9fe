// What becomes of a request's fields that its route does not have, at any depth. Clients send many
// that were meant for other servers, so only those that could change the answer are refused.
import { isDeepStrictEqual } from "node:util";
import type { Context } from "hono";
import { z } from "zod";
import { isJsonObject } from "../base/exact_json.ts";
import { likeliestName } from "../base/options.ts";
import { ApiError, invalid } from "./errors.ts";
import { ALIASES, HARMLESS, NEUTRAL_VALUES, TELLING_WORDS } from "./foreign_fields.ts";
import { LIMITS } from "./limits.ts";

const LISTED_FIELDS = 16;
const NAME_CHARACTERS = 64;

type Path = (string | number)[];
type Schema = z.core.$ZodType;

/** In a route's schema, a field that is known and has no effect. */
export const IGNORED = z.unknown().optional().describe("Accepted, and has no effect");

const writtenSchemas = new WeakSet<Schema>();

/** In a route's schema, a value that keeps its digits and the order of its keys: see exact_json.ts. */
export function asWritten<Value>(
  isValid: (value: unknown) => value is Value,
  message: string,
  { type = "object", tidy = (value) => value }: {
    type?: "object" | "integer";
    tidy?: (value: unknown) => unknown;
  } = {},
): z.ZodType<Value> {
  const schema = z.unknown().overwrite((value) => tidy(value)).refine(isValid, message).meta({
    type,
  });
  writtenSchemas.add(schema);
  return schema as z.ZodType<Value>;
}

/**
 * Gives the fields that `schema` knows, less those that are null, and the places of those that will
 * have no effect.
 * @param parseExact Parses the body again, as it was written. That is slower, and seldom needed.
 */
export function screenFields(
  schema: Schema,
  body: unknown,
  parseExact: () => unknown,
): { fields: unknown; ignored: string[] } {
  const ignored = new Set<string>();
  const judged = new Set<string>();
  let exact: unknown;
  const written = (path: Path) =>
    path.reduce((inner, key) => Object(inner)[key], exact ??= parseExact());

  function screen(outer: Schema, value: unknown, path: Path): unknown {
    const schema = schemaFor(outer, value);
    if (writtenSchemas.has(schema)) return written(path);
    if (schema instanceof z.ZodArray && Array.isArray(value)) {
      return value.map((item, at) =>
        typeof item === "object" ? screen(schema.element, item, [...path, at]) : item
      );
    }
    if (!(schema instanceof z.ZodObject && isJsonObject(value))) return value;
    const { shape, catchall } = schema.def;
    const known = (name = "") => Object.hasOwn(shape, name);
    const fields = new Map<string, unknown>();
    for (const [name, inner] of Object.entries(value)) {
      if (inner === null) continue;
      const [own, place] = [known(name) ? name : ALIASES.get(name), [...path, name]];
      if (known(own) && shape[own!] !== IGNORED) {
        if (own === name || !fields.has(own!)) fields.set(own!, screen(shape[own!], inner, place));
        continue;
      }
      const general = place.filter((key) => typeof key === "string").join(".");
      if (!known(name) && (NEUTRAL_VALUES.has(name) || !judged.has(general))) {
        refuseIfItMatters(place, inner, schema);
      }
      if (judged.add(general).size > LIMITS.fields) {
        throw invalid(`The body has over ${LIMITS.fields} fields that this route lacks`);
      }
      // An open object, such as a message, passes its other fields on.
      if (catchall) fields.set(name, typeof inner === "string" ? inner : written(place));
      else ignored.add(general);
    }
    return Object.fromEntries(fields);
  }
  return { fields: screen(schema, body, []), ignored: [...ignored] };
}

/** Adds to a response header. The names are the client's text, so they are encoded and cut short. */
export function nameIgnored(c: Context, names: readonly string[]): void {
  for (const name of names.slice(0, LISTED_FIELDS)) {
    const encoded = encodeURIComponent(name.slice(0, NAME_CHARACTERS).toWellFormed());
    c.header("X-Ignored-Fields", encoded, { append: true });
  }
}

/** Looks through wrappers, and picks the member of a union that is meant for this value. */
function schemaFor(schema: Schema, value: unknown): Schema {
  if (schema instanceof z.ZodOptional || schema instanceof z.ZodNullable) {
    return schemaFor(schema.unwrap(), value);
  }
  if (schema instanceof z.ZodPipe) return schemaFor(schema.out, value);
  if (!(schema instanceof z.ZodUnion) || typeof value !== "object" || !value) return schema;
  const tag = schema instanceof z.ZodDiscriminatedUnion ? schema.def.discriminator : undefined;
  const isMeant = (option: Schema) =>
    tag
      ? (option as z.ZodObject).shape[tag].safeParse(Object(value)[tag] ?? undefined).success
      : writtenSchemas.has(option) ||
        option instanceof (Array.isArray(value) ? z.ZodArray : z.ZodObject);
  return schema.options.map((option) => schemaFor(option, value)).find(isMeant) ?? schema;
}

function refuseIfItMatters(path: Path, value: unknown, { def }: z.ZodObject): void {
  const name = String(path.at(-1)).slice(0, NAME_CHARACTERS);
  const param = z.core.toDotPath(path.with(-1, name));
  const refusal = (why: string) => new ApiError(400, "unsupported_parameter", why, param);
  const lacking = `${param} would change the answer, and this route lacks it: leave it out`;
  const neutral = NEUTRAL_VALUES.get(name);
  if (neutral?.some((each) => isDeepStrictEqual(each, value))) return;
  if (neutral) {
    throw refusal(neutral.length ? `${lacking}, or give ${JSON.stringify(neutral[0])}` : lacking);
  }
  if (HARMLESS.test(name)) return;
  const meant = likeliestName(
    name,
    Object.keys(def.shape).filter((own) => def.shape[own] !== IGNORED),
  );
  if (meant) throw refusal(`There is no field ${param}: did you mean ${meant}?`);
  const words = name.split(/[-_. ]|(?<=[a-z])(?=[A-Z])/).map((word) => word.toLowerCase());
  const isEmpty = value === "" || (typeof value === "object" && !Object.keys(value!).length);
  if (def.catchall || isEmpty || words.at(-1) === "id") return;
  if (words.some((word) => TELLING_WORDS.has(word))) throw refusal(lacking);
}
