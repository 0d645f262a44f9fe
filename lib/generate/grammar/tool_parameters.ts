/** A tool's parameters, as both the grammar of a call and its reader see them. */
import { Choices } from "./choices.ts";
import { listedValues, propertySchemas, typeOf, typesOf } from "./conjunction.ts";
import { SchemaDocument } from "./document.ts";
import { type JsonType, type Schema, TYPES } from "./keywords.ts";
import type { Tool } from "../../chat/conversation.ts";
import { Refusal } from "../protocol.ts";

export function parametersOf({ name, parameters = { properties: {} } }: Tool): SchemaDocument {
  const schema = parameters === false ? false : { ...parameters as object, type: "object" };
  return new SchemaDocument(schema as Schema, `the parameters of ${name}`);
}

/**
 * Between tags a string has no quotes, so `7` may be either. It is read as JSON if that gives one
 * of these types, and the grammar lets no string look like that. Undeclared arguments have all.
 */
export function jsonTypes(document: SchemaDocument, argument?: string): Set<JsonType> {
  const choices = new Choices(document, () => {});
  let types: readonly JsonType[] = TYPES;
  try {
    const roots = choices.cases([document.root]);
    const declares = ({ schema }: typeof roots[0][0]) =>
      Object.hasOwn(schema.properties ?? {}, argument!);
    if (argument !== undefined && roots.length && roots.every((parts) => parts.some(declares))) {
      types = roots.flatMap((parts) => choices.cases(propertySchemas(parts, argument)))
        .flatMap((parts) => listedValues(parts)?.map(typeOf) ?? typesOf(parts));
    }
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
  }
  const numbers = types.includes("integer") || types.includes("number");
  return new Set([...types, ...numbers ? ["integer", "number"] as const : []])
    .difference(new Set(["string"]));
}
