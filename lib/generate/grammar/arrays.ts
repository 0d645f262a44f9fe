/** The grammar of a JSON array, and whether a given array fits. */
import { evaluators, holds, listedValues, type Part, typesOf } from "./conjunction.ts";
import type { SchemaConverter } from "./json_schema.ts";
import type { Json, Schema } from "./keywords.ts";
import { alt, type Expr, NEVER, optional, seq, SET_MARK } from "./rules.ts";
import { atLeast, atMost, canAlwaysGoOn, COMMA } from "./scalars.ts";

export function arrayRule(converter: SchemaConverter, parts: Part[]): Expr {
  const [min, max] = [atLeast(parts, "minItems"), atMost(parts, "maxItems")];
  const unique = parts.find(({ schema }) => schema.uniqueItems);
  if (!unique || max <= 1) return seq("[", items(converter, parts, min, max), "]");
  const cases = prefixLength(parts) ? [] : converter.choices.cases(itemSchemas(parts, 0));
  const lists = cases.map(listedValues);
  if (cases.length && lists.every(Boolean)) {
    const values = lists.flatMap((list, at) => list!.filter((v) => converter.fits(v, cases[at])));
    const distinct = values.filter((value, at) => !holds(values.slice(0, at), value));
    return seq("[", subsequences(converter, distinct, min, max), "]");
  }
  const open = (["string", "integer"] as const).filter((type) => {
    const own = cases.filter((each) => typesOf(each).includes(type));
    return own.length && own.every((each) => canAlwaysGoOn(each, type));
  });
  const reason = converter.refusal(
    "uniqueItems",
    unique,
    "its items are not listed, text or integers",
  );
  const isPlain = cases.every((each) =>
    typesOf(each).every((type) => open.includes(type as "string"))
  );
  if (open.length && (isPlain || !converter.isLenient)) {
    if (!isPlain) converter.omit(reason);
    const plain = converter.document.derive({ type: open });
    return seq("[", optional(SET_MARK), items(converter, parts, min, max, plain), "]");
  }
  if (min > 1 && !converter.isLenient) throw reason;
  converter.omit(reason);
  return seq("[", items(converter, parts, min, converter.isLenient ? max : 1), "]");
}

export function arrayFits(converter: SchemaConverter, value: Json[], parts: Part[]): boolean {
  const isUnique = parts.some(({ schema }) => schema.uniqueItems);
  return value.length >= atLeast(parts, "minItems") && value.length <= atMost(parts, "maxItems") &&
    value.every((item, at) =>
      !(isUnique && holds(value.slice(0, at), item)) &&
      converter.fitsAll(item, itemSchemas(parts, at))
    );
}

function prefixLength(parts: Part[]): number {
  return Math.max(0, ...parts.map(({ schema }) => schema.prefixItems?.length ?? 0));
}

function itemSchemas(parts: Part[], index: number): Schema[] {
  const own = ({ schema }: Part) => schema.prefixItems?.[index] ?? schema.items;
  return parts.map((part) => {
    const { unevaluatedItems = true } = part.schema;
    const isEvaluated = unevaluatedItems === true ||
      evaluators(part, parts).some((each) => own(each) !== undefined);
    return own(part) ?? (isEvaluated || unevaluatedItems);
  });
}

function items(
  converter: SchemaConverter,
  parts: Part[],
  min: number,
  max: number,
  also: Schema = true,
): Expr {
  if (min > max) return NEVER;
  const { rules } = converter;
  const item = (index: number) => converter.value([...itemSchemas(parts, index), also]);
  const head = Math.min(max, Math.max(1, prefixLength(parts)));
  let rest = rules.repeat(seq(COMMA, item(head)), Math.max(0, min - head), max - head);
  for (let index = head - 1; index >= 0; index--) {
    const more = seq(index ? COMMA : "", item(index), rest);
    rest = rules.name(index < min ? more : optional(more));
  }
  return rest;
}

/** Listed values are distinct if they come in their listed order. */
function subsequences({ rules }: SchemaConverter, values: Json[], min: number, max: number): Expr {
  const id = rules.uniqueId();
  const from = (index: number, count: number): Expr => {
    if (index === values.length || count === max) return count >= min ? "" : NEVER;
    const counted = max >= values.length ? Math.min(count + 1, Math.max(min, 1)) : count + 1;
    return rules.define(`set ${id} ${index} ${count}`, () => {
      const item = seq(count ? COMMA : "", JSON.stringify(values[index]));
      return alt(seq(item, from(index + 1, counted)), from(index + 1, count));
    });
  };
  return from(0, 0);
}
