// Pieces of request schemas that several APIs have.
import { z } from "zod";
import { isJsonObject, orderedObject } from "../base/exact_json.ts";
import { likeliestName } from "../base/options.ts";
import { DATA_KEYWORDS, MAP_KEYWORDS } from "../generate/grammar/keywords.ts";
import { asWritten } from "./unknown_fields.ts";

export const JSON_OBJECT = asWritten(isJsonObject, "Give an object");
export const JSON_SCHEMA = asWritten(
  (value): value is Record<string, unknown> | boolean =>
    isJsonObject(value) || typeof value === "boolean",
  "Give a JSON Schema as an object",
  { tidy: withoutNullKeywords },
);

export const TOOL_NAME = z.string().regex(
  /^[\w.-]{1,128}$/,
  "Use 1 to 128 letters, digits, _ . or -",
);
export const FUNCTION = z.object({
  name: TOOL_NAME,
  description: z.string().optional(),
  parameters: JSON_SCHEMA.optional(),
  strict: z.boolean().optional().describe("Refuse a schema that cannot be enforced"),
});

/** Typed clients write null for each keyword that they do not use. */
function withoutNullKeywords(schema: unknown, isMap = false): unknown {
  if (Array.isArray(schema)) return schema.map((each) => withoutNullKeywords(each));
  if (!isJsonObject(schema)) return schema;
  const entries = Object.entries(schema)
    .filter(([key, value]) => isMap || value !== null || key === "const" || key === "default");
  return orderedObject(entries.map(([key, value]) => {
    const is = (keywords: RegExp) => !isMap && keywords.test(key);
    return [key, is(DATA_KEYWORDS) ? value : withoutNullKeywords(value, is(MAP_KEYWORDS))];
  }));
}

/** Tells the client which of the `type`s that it sent is the one that Lathe lacks. */
export function onlyTypes(known: string) {
  return {
    error: ({ input }: { input: unknown }) =>
      `Lathe takes ${known}, not ${JSON.stringify(Object(input).type ?? null).slice(0, 64)}`,
  };
}

/** Reads a string as the one item that it stands for, so that errors can point into a list. */
export function listOrText<Item extends z.ZodType>(
  item: Item,
  fromText = (text: string): object => ({ type: "text", text }),
) {
  return z.preprocess(
    (value) => typeof value === "string" ? [fromText(value)] : value,
    z.array(item),
  ).meta({ oneOf: [{ type: "string" }, { type: "array", items: { type: "object" } }] });
}

/** A tool that only its vendor can run or describe, such as web search. */
export const HOSTED_TOOL = z.object({ type: z.literal("hosted"), name: z.string() })
  .describe("A tool of any other type. It is left out, and named in X-Ignored-Fields");

/** Reads a tool of none of the `known` types as a `HOSTED_TOOL`, unless that looks like a slip. */
export function markHosted(known: string[]): (tool: unknown) => unknown {
  return (tool) => {
    const { type } = Object(tool);
    const isHosted = typeof type === "string" && !likeliestName(type.slice(0, 64), known);
    return isHosted ? { type: "hosted", name: type } : tool;
  };
}
