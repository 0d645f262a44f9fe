// A value has to fit several schemas at once wherever there is an allOf, a $ref with siblings or a
// choice with siblings. So the unit of conversion is a list of them.
import { isDeepStrictEqual } from "node:util";
import { checkKeywords, isObject, type Json, type JsonType, type Keywords } from "./keywords.ts";
import { refuseKeyword, TYPES } from "./keywords.ts";

const MAX_PARTS = 64;
const MAX_PROOF_DEPTH = 2;

/** A schema and where it stands in its document. */
export interface Located {
  schema: unknown;
  path: string;
  /** The paths that led here without going into the value. */
  via?: string[];
}

export interface Part extends Located {
  schema: Keywords;
}

/** Undefined where nothing fits. */
export type Conjunction = Part[] | undefined;

export function child(parent: Located, ...keys: (string | number)[]): Located {
  const schema = keys.reduce((at, key) => (at as Record<string, unknown>)[key], parent.schema);
  const steps = keys.map((key) => `${key}`.replaceAll("~", "~0").replaceAll("/", "~1"));
  return { schema, path: [parent.path, ...steps].join("/") };
}

export function branches(part: Part, keyword: "allOf" | "anyOf" | "oneOf"): Located[] {
  const via = [...part.via ?? [], part.path];
  return (part.schema[keyword] ?? []).map((_, index) => ({ ...child(part, keyword, index), via }));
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

/** The values that every `const` and `enum` allows, if there is any such keyword. */
export function listedValues(parts: Part[]): Json[] | undefined {
  const [first, ...others] = parts.flatMap(({ schema }) => [
    ..."const" in schema ? [[schema.const!]] : [],
    ...schema.enum ? [schema.enum] : [],
  ]);
  return first?.filter((a) => others.every((list) => list.some((b) => sameJson(a, b))));
}

export class SchemaDocument {
  constructor(readonly root: unknown, readonly param: string) {}

  refuse(keyword: string, { path }: Located, why: string): never {
    refuseKeyword(this.param, keyword, path, why);
  }

  /** Adds schemas to a conjunction, with all that their `$ref` and `allOf` bring in. */
  gather(schemas: Located[], start: Part[] = []): Conjunction {
    const parts = [...start];
    const add = (located: Located): boolean => {
      const { schema, path, via = [] } = located;
      if (typeof schema === "boolean") return schema;
      if (isObject(schema) && isDeepStrictEqual(schema.not, {})) return false;
      if (via.includes(path)) this.refuse("$ref", located, "it leads back to itself");
      if (parts.some((part) => part.path === path)) return true;
      if (parts.length >= MAX_PARTS) {
        this.refuse("allOf", located, `over ${MAX_PARTS} schemas apply to one value`);
      }
      const part = { ...located, schema: checkKeywords(schema, path, this.param) };
      parts.push(part);
      const target = part.schema.$ref === undefined ? [] : [this.#resolve(part)];
      return [...target, ...branches(part, "allOf")].every(add);
    };
    return schemas.every(add) ? parts : undefined;
  }

  /** True only if no value can fit both, which makes a oneOf an anyOf. */
  areDisjoint(a: Conjunction, b: Conjunction, depth = 0): boolean {
    if (!a || !b) return true;
    const both = [...a, ...b];
    const types = typesOf(both);
    const values = listedValues(both)?.filter((value) => types.includes(typeOf(value)));
    if (!types.length || values?.length === 0) return true;
    if (types.join() !== "object" || depth >= MAX_PROOF_DEPTH) return false;
    return both.flatMap(({ schema }) => schema.required ?? []).some((name) => {
      const [left, right] = [a, b].map((parts) =>
        this.gather(
          parts.filter(({ schema }) => Object.hasOwn(schema.properties ?? {}, name))
            .map((part) => child(part, "properties", name)),
        )
      );
      return this.areDisjoint(left, right, depth + 1);
    });
  }

  #resolve(part: Part): Located {
    const ref = part.schema.$ref!;
    if (!/^#(\/|$)/.test(ref)) this.refuse("$ref", part, "it must be a pointer that starts with #");
    let target: Located = { schema: this.root, path: "#" };
    for (const step of ref.split("/").slice(1)) {
      const key = decodeStep(step);
      const { schema } = target;
      if (typeof schema !== "object" || !schema || !Object.hasOwn(schema, key)) {
        this.refuse("$ref", part, `there is nothing at ${ref}`);
      }
      target = child(target, key);
    }
    return { ...target, via: [...part.via ?? [], part.path] };
  }
}

function decodeStep(step: string): string {
  const decoded = new URLSearchParams(`k=${step.replace(/[+&]/g, encodeURIComponent)}`).get("k")!;
  return decoded.replaceAll("~1", "/").replaceAll("~0", "~");
}

/** Unlike `isDeepStrictEqual`, this takes 0 and -0 for the same number. */
function sameJson(a: Json, b: Json): boolean {
  if (typeof a !== "object" || typeof b !== "object") return a === b;
  return isDeepStrictEqual(JSON.parse(JSON.stringify(a)), JSON.parse(JSON.stringify(b)));
}
