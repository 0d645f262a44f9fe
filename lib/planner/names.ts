import { distance as editDistance } from "fastest-levenshtein";
import { InputError } from "../base/errors.ts";

/** Letters and digits only, and no brand: `NVIDIA H100-SXM` and `h100_sxm` are one name. */
function plainName(name: string): string {
  return name.toLowerCase().replace(/nvidia|geforce|amd|instinct|tesla|[^\p{L}\p{N}]/gu, "");
}

/** `namesOf` gives an item's id first, and ids win over other names. */
export function findNamed<T>(
  items: readonly T[],
  namesOf: (item: T) => string[],
  name: string,
): T | undefined {
  const plain = plainName(name);
  return items.find((item) => namesOf(item)[0] === name) ??
    items.find((item) => plain && namesOf(item).some((known) => plainName(known) === plain));
}

/** A message with the three ids whose names are the fewest edits away. */
export function unknownName(names: readonly string[][], name: string, kind: string): string {
  const plain = plainName(name.slice(0, 100));
  const distance = (known: string) =>
    editDistance(plain, known) / (known.includes(plain) || plain.includes(known) ? 100 : 1);
  const nearest = names
    .map((all) => ({ id: all[0], distance: Math.min(...all.map(plainName).map(distance)) }))
    .sort((a, b) => a.distance - b.distance)
    .slice(0, 3)
    .map(({ id }) => id);
  return `Unknown ${kind} ${JSON.stringify(name)}; the nearest are ${nearest.join(", ")}`;
}

export function requireNamed<T>(
  items: readonly T[],
  namesOf: (item: T) => string[],
  name: string,
  kind: string,
): T {
  const item = findNamed(items, namesOf, name);
  if (!item) throw new InputError(unknownName(items.map(namesOf), name, kind));
  return item;
}
