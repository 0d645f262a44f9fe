/** A tool's parameters, as both the grammar of a call and its reader see them. */
import type { Tool } from "../../chat/conversation.ts";
import { Refusal } from "../protocol.ts";
import { SchemaDocument } from "./document.ts";
import { readSchema } from "./json_schema.ts";
import { type JsonType, type Schema, TYPES } from "./keywords.ts";
import { Languages } from "./language.ts";
import { Layouts } from "./layout.ts";
import { Solver } from "./solver.ts";
import { Work } from "./work.ts";

const JSON_TYPES = TYPES.filter((type) => type !== "string");
const known = new WeakMap<SchemaDocument, Map<string, JsonType[]>>();

export function parametersOf({ name, parameters = { properties: {} } }: Tool): SchemaDocument {
  const schema = parameters === false ? false : { ...parameters as object, type: "object" };
  return new SchemaDocument(schema as Schema, `the parameters of ${name}`);
}

/**
 * Between tags a string has no quotes, so `7` may be either. It is read as JSON if that gives one
 * of these types, and the grammar lets no string look like that. Undeclared arguments have all.
 */
export function jsonTypes(document: SchemaDocument, argument?: string): Set<JsonType> {
  return new Set(argumentTypes(document).get(argument!) ?? JSON_TYPES);
}

/** For each declared argument. Parameters that cannot be read declare none. */
export function argumentTypes(document: SchemaDocument): Map<string, JsonType[]> {
  const find = () => {
    const solver = new Solver(new Languages());
    const root = readSchema(solver, document, { omit() {} });
    const names = new Set(new Layouts(solver).of(root).flatMap(({ names }) => names));
    const mayBe = (name: string) => (type: JsonType) => {
      const has = solver.has(name, solver.type(type === "integer" ? "number" : type));
      return solver.isPossible(solver.and([root, solver.when("object", [has])]), "object");
    };
    return new Map([...names].map((name) => [name, JSON_TYPES.filter(mayBe(name))]));
  };
  return known.getOrInsertComputed(document, () => {
    try {
      return new Work(document.param).run(find);
    } catch (error) {
      if (error instanceof Refusal) return new Map();
      throw error;
    }
  });
}
