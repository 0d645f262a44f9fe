// Puts an answer together from the values of its fields.
import { orderedObject } from "../base/exact_json.ts";
import { jsonOrNothing } from "../model/json_spans.ts";
import { ABSENT, OPEN } from "./targets.ts";
import type { Field } from "./task.ts";

/** For each field, the place of the one that holds it. The whole answer has -1. */
export function parentsOf(fields: readonly Field[]): number[] {
  const open: number[] = [];
  return fields.map(({ path }, at) => (open[path.length] = at, open[path.length - 1] ?? -1));
}

/** `values` has JSON text for each field, as in `Field.values`. */
export function assemble(fields: readonly Field[], values: readonly string[]): unknown {
  const parents = parentsOf(fields);
  const valueOf = (at: number): unknown =>
    values[at] !== OPEN ? jsonOrNothing(values[at]) : orderedObject(
      fields.flatMap(({ path }, inner) =>
        parents[inner] === at && values[inner] !== ABSENT ? [[path.at(-1)!, valueOf(inner)]] : []
      ),
    );
  return valueOf(0);
}

/** A list field's value, from the JSON text of its items. */
export function listOf({ empty, separator }: Field, items: readonly string[]): string {
  if (!items.length && empty !== undefined) return empty;
  return separator
    ? JSON.stringify(items.map((item) => JSON.parse(item)).join(separator))
    : `[${items.join()}]`;
}
