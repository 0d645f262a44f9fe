// Sees which of an encoder's heads can give each value of the examples' answers.
import { isJsonObject } from "../base/exact_json.ts";
import { occurrences, spell } from "./copying.ts";
import { keysOf, MAX_KEYS, type Outline } from "./schema.ts";
import { isBlank, itemsOf, jsonAt, labelKey, OPEN, targetFinder } from "./targets.ts";
import type { Field } from "./task.ts";

const MAX_LABELS = 10_000;
const MAX_FRAMES = 100;
/** The share of new messages whose value a field may be unable to give. */
const MAX_MISSED = 0.1;
/** The same for labels that look like names of classes, of which few rows show many only once. */
const MAX_MISSED_NAMES = 0.4;
/** So many rows may be slips, however few fill the field. */
const MAX_STRAYS = 3;
const CLASS_NAME = /^"\p{L}[^\s"]*( [^\s"]+){0,3}"$/u;
/** A value that is not in its message must come so often for a span to offer it too. */
const LEAST_REPEATS = 3;
/** Fewer values than this, each of which comes again and again, are labels even if copied. */
const LEAST_OPEN_VALUES = 6;
const SEPARATORS = [", ", "; ", " | ", ",", ";", "|", "\n"];
const SPELLINGS = [undefined, "lower", "upper", "title"] as const;
/** The kind and spelling of a field are judged on so many rows. */
const SAMPLED_ROWS = 5000;

export interface Answered {
  /** What the encoder reads. */
  text: string;
  value: unknown;
}

export interface FieldFit {
  field: Field;
  /** The rows that it could not have given, had it not seen them. */
  missed: Answered[];
  /** Of the rows that have the field. */
  missedShare: number;
  /** Whether it can give enough of them. */
  fits: boolean;
}

interface Cell {
  row: Answered;
  json: string;
}

/** The best field for each value of the answers, each object before what it holds. */
export function fitFields(
  rows: readonly Answered[],
  outline?: Outline,
  path: string[] = [],
): FieldFit[] {
  const cells = rows.flatMap((row) => {
    const json = jsonAt(row.value, path);
    return json === undefined ? [] : [{ row, json }];
  });
  const holders = cells.filter(({ json }) => json === OPEN).map(({ row }) => row);
  if (!holders.length) return [fitValue(path, cells, outline)];
  const keys = keysOf(holders.map(({ value }) => path.reduce((at, key) => at[key], Object(value))));
  const own = labelFit(path, cells);
  if (keys.length > MAX_KEYS) return [{ ...own, fits: false }];
  return [
    own,
    ...keys.flatMap((key) => fitFields(holders, outline?.properties.get(key), [...path, key])),
  ];
}

function fitValue(path: string[], cells: Cell[], outline?: Outline): FieldFit {
  const label = labelFit(path, cells);
  if (outline?.choices.length) return { ...label, missed: [], missedShare: 0, fits: true };
  const sample = cells.filter((_, at) => at % Math.ceil(cells.length / SAMPLED_ROWS) === 0);
  const isList = sample.some(({ json }) => json.startsWith("["));
  const separator = isList ? undefined : separatorOf(sample);
  const items = (isList || separator) &&
    sample.flatMap(({ row, json }) =>
      itemsOf(json, { separator })?.map((json) => ({ row, json })) ?? []
    );
  // Of those that are as good, the first wins.
  const fits = [
    !isList && isCopied(sample) && spanFit(path, cells, sample),
    items && !outline?.items.choices.length && spansFit(path, cells, items, separator),
    items && labelsFit(path, cells, separator),
    label,
  ].filter((fit) => !!fit);
  const usable = fits.filter((fit) => fit.fits);
  const least = Math.min(...usable.map(({ missedShare }) => missedShare));
  return usable.find(({ missedShare }) => missedShare <= least + 0.01) ?? label;
}

/** How often each comes, the commonest first. */
function countsOf(texts: Iterable<string>): Map<string, number> {
  const counts = new Map<string, number>();
  for (const text of texts) counts.set(text, (counts.get(text) ?? 0) + 1);
  return new Map([...counts].sort((a, b) => b[1] - a[1]));
}

/** The labels among some values, less rare spellings of others, and those that come only once. */
function labelsOf(texts: string[]): { values: string[]; isRare(json: string): boolean } {
  const counts = countsOf(texts);
  const groups = Map.groupBy(counts, ([json]) => labelKey(json));
  const values = [...groups.values()].flatMap((group) =>
    group.filter(([, count], at) => !at || count > Math.max(1, group[0][1] / 2))
      .map(([json]) => json)
  );
  return {
    values,
    isRare: (json) => counts.get(json) === 1 && groups.get(labelKey(json))!.length === 1,
  };
}

/** `isRare` marks the rows that the field can give only because it has seen them. */
function fitOf(field: Field, cells: Cell[], isRare: (json: string) => boolean): FieldFit {
  const targetOf = targetFinder(field);
  const missed = cells.filter(({ row, json }) => isRare(json) || !targetOf(json, row.text))
    .map(({ row }) => row);
  const missedShare = missed.length / cells.length;
  const areNames = field.kind.startsWith("label") &&
    field.values.every((json) => isBlank(json) || CLASS_NAME.test(json));
  // Free text that most rows leave blank is still free text.
  const [commonest] = countsOf(cells.map(({ json }) => json)).values();
  const isOpen =
    missed.length > Math.max(MAX_STRAYS, cells.length / 50, (cells.length - commonest) / 2);
  const fits = !isOpen && field.values.length <= MAX_LABELS &&
    missedShare <= (areNames ? MAX_MISSED_NAMES : MAX_MISSED);
  return { field, missed, missedShare, fits };
}

function labelFit(path: string[], cells: Cell[]): FieldFit {
  const { values, isRare } = labelsOf(cells.map(({ json }) => json));
  return fitOf({ path, kind: "label", values }, cells, isRare);
}

function labelsFit(path: string[], cells: Cell[], separator?: string): FieldFit | undefined {
  const [empty] = countsOf(cells.map(({ json }) => json).filter(isBlank)).keys();
  const lists = cells.map(({ json }) => itemsOf(json, { separator }) ?? []);
  const { values, isRare } = labelsOf(lists.flat());
  // Labels that have a comma in them are not lists: their parts come in no other company.
  const wholes = new Set(lists.filter(({ length }) => length).map(String)).size;
  if (values.length > MAX_LABELS || separator && values.length >= wholes) return undefined;
  const field: Field = { path, kind: "labels", values: inOrder(values, lists), empty, separator };
  return fitOf(field, cells, (json) => !!itemsOf(json, field)?.some(isRare));
}

/** In the order that the lists keep, as far as they keep one. */
function inOrder(labels: string[], lists: string[][]): string[] {
  const pairs = lists.flatMap((list) => list.slice(1).map((later, at) => [list[at], later]));
  const followers = Map.groupBy(pairs, ([earlier]) => earlier);
  const before = countsOf(pairs.map(([, later]) => later));
  const left = labels.toSorted();
  return labels.map(() => {
    const counts = left.map((label) => before.get(label) ?? 0);
    const [first] = left.splice(counts.indexOf(Math.min(...counts)), 1);
    for (const [, later] of followers.get(first) ?? []) before.set(later, before.get(later)! - 1);
    return first;
  });
}

function separatorOf(cells: Cell[]): string | undefined {
  const texts = cells.filter(({ json }) => json.startsWith('"')).map(({ json }) =>
    JSON.parse(json)
  );
  return SEPARATORS.find((mark) =>
    texts.filter((text) => text.includes(mark)).length > texts.length / 20
  );
}

/** Whether the values are taken from their messages, and are not a few classes that those name. */
function isCopied(cells: Cell[]): boolean {
  const repeats = countsOf(cells.map(({ json }) => json));
  const isIn = (text: string, json: string) => occurrences(text, JSON.parse(json)).length > 0;
  const filled = cells.filter(({ json }) => !isBlank(json));
  const copied = filled.filter(({ row, json }) => isIn(row.text, json));
  const values = [...new Set(copied.map(({ json }) => json))];
  const rare = values.filter((json) => repeats.get(json) === 1);
  if (rare.length > filled.length / 50) return rare.length > 1 || copied.length === filled.length;
  // The commonest value may be a word for none.
  const [commonest] = repeats.keys();
  const due = filled.filter(({ json }) => json !== commonest || values.includes(json));
  if (values.length < LEAST_OPEN_VALUES || copied.length < 0.98 * due.length) return false;
  // A message may list the classes to choose from.
  return copied.slice(0, 20)
    .some(({ row }) => values.filter((json) => isIn(row.text, json)).length <= values.length / 2);
}

/** The way of writing a span that gives the most of these values to the letter. */
function spellingOf(cells: Cell[]): Field["spelling"] {
  const parts = cells.flatMap(({ row: { text }, json }) => {
    const [range] = isBlank(json) ? [] : occurrences(text, JSON.parse(json));
    return range ? [{ json, part: text.slice(...range) }] : [];
  });
  if (parts.filter(({ json }) => !json.startsWith('"')).length > parts.length / 2) return "number";
  const rights = SPELLINGS.map((spelling) =>
    parts.filter(({ json, part }) => spell(part, spelling) === json).length
  );
  return SPELLINGS[rights.indexOf(Math.max(...rights))];
}

function spanFit(path: string[], cells: Cell[], sample: Cell[]): FieldFit {
  const field: Field = { path, kind: "span", values: [], spelling: spellingOf(sample) };
  const targetOf = targetFinder(field);
  const others = cells.filter(({ row, json }) => !targetOf(json, row.text)).map(({ json }) => json);
  const values = [...countsOf(others)]
    .filter(([json, count]) => isBlank(json) || count >= LEAST_REPEATS).map(([json]) => json);
  return fitOf({ ...field, values }, cells, () => false);
}

function spansFit(
  path: string[],
  cells: Cell[],
  items: Cell[],
  separator?: string,
): FieldFit | undefined {
  const objects = items.map(({ json }) => JSON.parse(json));
  // An entity is an object of which one value is copied, and the others say what type it is.
  const keys = objects.length && objects.every(isJsonObject) ? keysOf(objects) : [undefined];
  const partsAt = (key?: string) =>
    items.map(({ row, json }, at) => ({
      row,
      json: key === undefined ? json : jsonAt(objects[at], [key])!,
    }));
  const copied = keys.slice(0, MAX_KEYS).filter((key) => isCopied(partsAt(key)));
  if (copied.length !== 1) return undefined;
  const [key] = copied;
  const frameOf = (json: string) =>
    key === undefined ? "\n" : JSON.stringify({ ...JSON.parse(json), [key]: "\0" })
      .replace('"\\u0000"', "\n");
  const frames = countsOf(
    cells.flatMap(({ json }) => itemsOf(json, { separator }) ?? []).map(frameOf),
  );
  if (frames.size > MAX_FRAMES) return undefined;
  const field: Field = {
    path,
    kind: "spans",
    values: [],
    frames: [...frames.keys()].map((frame) => frame.split("\n") as [string, string]),
    spelling: spellingOf(partsAt(key)),
    separator,
  };
  const targetOf = targetFinder(field);
  const bare = cells.filter(({ row, json }) => !targetOf(json, row.text)?.spans.length);
  const [empty] = [...countsOf(bare.map(({ json }) => json))]
    .find(([json, count]) => isBlank(json) || separator && count >= LEAST_REPEATS) ?? [];
  return fitOf({ ...field, empty }, cells, () => false);
}
