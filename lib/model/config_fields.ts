// Kinds of field in a config.json.
import { z } from "zod";

export const size = z.number().int().positive().max(2 ** 24);
export const positive = z.number().positive();

/** A field that changes the arithmetic, of which only the given values are implemented. */
export function only(...values: (string | number | boolean)[]) {
  const allowed = values.length ? `only ${values.join(" or ")} is` : "it is not";
  return z.unknown().refine((value) => value == null || values.includes(value as string), {
    error: ({ input }) => `is ${JSON.stringify(input)?.slice(0, 60)}, and ${allowed} implemented`,
  }).optional();
}

/** Refuses the config. */
export type Fail = (fault: string) => never;
