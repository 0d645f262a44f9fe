// Parts a user's examples into rows to train on, rows to choose by, and rows to report on.
import { InputError } from "../base/errors.ts";
import { isJsonObject } from "../base/exact_json.ts";
import { mixBits } from "../base/random.ts";
import { textOf } from "../model/example_layout.ts";
import type { Example } from "../model/examples.ts";
import { answerReader, structureOf } from "./answers.ts";
import { OPEN } from "./targets.ts";
import type { Task } from "./task.ts";

const LEAST_MESSAGES = 30;
/** For each of the two held-out parts. A small file gives a larger share, up to `mostShare`. */
const HELD_OUT = { share: 0.05, mostShare: 0.15, leastRows: 100, mostRows: 2000 };

export type LabelReader = (row: Example) => string[];

export interface Split<Row> {
  training: Row[];
  choice: Row[];
  report: Row[];
  /** The further rows with a held-out message. It is scored once, and never trained on. */
  repeats: Row[];
  /** Those of all parts whose very conversation has another answer in another row. */
  conflicting: Row[];
}

/**
 * Messages that differ only in case, spacing or punctuation stay on one side, and every label stays
 * in training. Each part is in a random order, which follows the seed and not the file's order.
 */
export function splitExamples<Row extends Example>(
  rows: readonly Row[],
  { seed, labelsOf = () => [] }: { seed: number; labelsOf?: LabelReader },
): Split<Row> {
  const groups = inSeededOrder([...Map.groupBy(rows, plainMessage)], seed, ([text]) => text)
    .map(([, group]) => group);
  if (groups.length < LEAST_MESSAGES) {
    throw new InputError(
      `The examples have only ${groups.length} different ${
        groups.length === 1 ? "message" : "messages"
      }, which are too few to train on and to test: give at least ${LEAST_MESSAGES}, and better ` +
        "some hundreds, with 20 or more for each label",
    );
  }
  const labels = groups.map((group) => [...new Set(group.flatMap((row) => labelsOf(row)))]);
  const inTraining = new Map<string, number>();
  for (const label of labels.flat()) inTraining.set(label, (inTraining.get(label) ?? 0) + 1);

  const wanted = 2 * heldOutRows(groups.length);
  const shuffled = (some: Row[]) =>
    inSeededOrder(some, seed, (row) => conversationOf(row) + row.answer);
  const held: Row[][] = [];
  const training = groups.flatMap((group, at) => {
    if (held.length === wanted || labels[at].some((label) => inTraining.get(label) === 1)) {
      return group;
    }
    for (const label of labels[at]) inTraining.set(label, inTraining.get(label)! - 1);
    held.push(shuffled(group));
    return [];
  });
  if (held.length < 2) {
    throw new InputError(
      "Nearly every example has a label of its own, so none is left to test on: give several for each",
    );
  }
  return {
    training: shuffled(training),
    choice: held.filter((_, at) => at % 2 === 1).map(([row]) => row),
    report: held.filter((_, at) => at % 2 === 0).map(([row]) => row),
    repeats: held.flatMap((group) => group.slice(1)),
    conflicting: groups.flatMap(conflictsIn),
  };
}

/** What an answer picks from closed sets. A label in a field is given as `field: label`. */
export function labelReader(task: Task): LabelReader {
  const { properties = {} } = (task.schema ?? {}) as { properties?: Record<string, unknown> };
  const isClosed = (schema: unknown): boolean =>
    isJsonObject(schema) && ("enum" in schema || isClosed(schema.items));
  const fields: { path: string[]; separator?: string }[] =
    task.fields?.filter(({ kind, values }) => kind.startsWith("label") && !values.includes(OPEN)) ??
      (task.labels
        ? [{ path: [] }]
        : Object.keys(properties).flatMap((key) =>
          isClosed(properties[key]) ? { path: [key] } : []
        ));
  const read = answerReader(task);
  return (row) => {
    if (!fields.length) return [];
    // The task may have been inferred from other rows, which lack this one's label.
    const whole: unknown = read(row) ?? structureOf(row.answer!) ?? row.answer;
    return fields.flatMap(({ path, separator }) => {
      const value = path.reduce((part, key) => isJsonObject(part) ? part[key] : undefined, whole);
      const items = separator ? textOf(value).split(separator) : [value].flat();
      return items.map((item) => textOf(item).trim()).filter(Boolean)
        .map((label) => path.length ? `${path.join(".")}: ${label}` : label);
    });
  };
}

function conflictsIn<Row extends Example>(group: Row[]): Row[] {
  if (group.length === 1) return [];
  const answerOf = ({ expected = [] }: Row) =>
    JSON.stringify(Array.isArray(expected) ? expected : Object.entries(expected).sort());
  return [...Map.groupBy(group, conversationOf).values()]
    .filter((same) => new Set(same.map(answerOf)).size > 1).flat();
}

function conversationOf({ messages }: Example): string {
  return messages.map(({ content }) => content.trim()).join("\n");
}

function heldOutRows(messages: number): number {
  const { share, mostShare, leastRows, mostRows } = HELD_OUT;
  const least = Math.min(leastRows, mostShare * messages);
  return Math.round(Math.min(mostRows, Math.max(least, share * messages)));
}

function plainMessage({ messages }: Example): string {
  const text = messages.flatMap(({ role, content }) => role === "user" ? content : []).join("");
  return text.normalize("NFKC").toLowerCase().replace(/[\p{P}\p{Cf}\s]/gu, "");
}

function inSeededOrder<T>(items: readonly T[], seed: number, keyOf: (item: T) => string): T[] {
  const ranks = Float64Array.from(items, (item) => hashOf(keyOf(item), seed));
  return [...items.keys()].sort((a, b) => ranks[a] - ranks[b]).map((at) => items[at]);
}

/** Of 53 bits. For a million short texts it is several times as quick as a digest. */
function hashOf(text: string, seed: number): number {
  let [low, high] = [mixBits(seed), mixBits(~seed)];
  for (let at = 0; at < text.length; at++) {
    low = mixBits(low ^ text.charCodeAt(at));
    high = mixBits(high + low);
  }
  return (high >>> 11) * 2 ** 32 + (low >>> 0);
}
