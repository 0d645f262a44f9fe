// Judges a model's answer: JSON field by field, and a text as a text.
import { InputError } from "../base/errors.ts";
import { isJsonObject, isRawNumber, normalNumber } from "../base/exact_json.ts";
import { fieldName, listed, textOf } from "../model/example_layout.ts";
import type { Example, Expected } from "../model/examples.ts";
import { jsonOrNothing, jsonSpans } from "../model/json_spans.ts";
import { caseFolder, givesText, mentions, tidy } from "./grading_text.ts";

/** With more distinct answers than this, they are no labels. */
const MAX_LABELS = 1000;
const LABEL_FIELDS = ["label", "answer", "finalanswer", "category", "class", "intent", "result"];
const REASON_FIELD = /reason|expla[ni]|rationale|th(ought|ink)|analysis|steps|justif|confidence/i;
const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i;

export type Question = Example & { expected: Expected; answer: string };

export interface Grade {
  right: boolean;
  /** For a JSON answer, which is right only if all of them are and it has no others. */
  fields?: Record<string, boolean>;
}

/**
 * Gives the judge of answers to these questions, whose right answers show what the labels and the
 * fields are. Throws if answers that keep to `schema` could not be judged.
 */
export function grader(
  all: readonly Question[],
  schema?: unknown,
): (question: Question, output: string) => Grade {
  const lists = all.flatMap(({ expected }) => Array.isArray(expected) ? [expected] : []);
  const texts = [...new Set(lists.flat())];
  const labels = texts.length > MAX_LABELS ? [] : texts.filter((text) => /\p{L}/u.test(text));
  const isLabel = new Set(lists.map(String)).size <= lists.length / 2;
  const objects = all.flatMap(({ expected }) => Array.isArray(expected) ? [] : [expected]);
  const keys = [...new Set(objects.flatMap(Object.keys))];
  const folderFor = caseFolder([...texts, ...objects.flatMap(Object.values).map(textOf)]);
  const properties = propertiesOf(schema);
  const declared = Object.keys(properties);
  const absent = keys.filter((key) => declared.length && !keyLike(properties, key));
  if (absent.length) {
    throw new InputError(
      `The schema has no field ${
        listed(absent)
      }: add it there, or take it out of the right answers, as --answer-columns can`,
    );
  }
  const labelField = texts.length && declared.length
    ? labelFieldOf(properties, texts, all[0].answerKey)
    : undefined;

  return ({ expected, messages, answerKey = "" }, output) => {
    const prompt = messages.map(({ content }) => content).join(" ");
    const same = (right: unknown, given: unknown) =>
      isSame(right, given, (text) => folderFor(text, prompt));
    const json = soleJson(output);
    const object = isJsonObject(json) ? json : {};
    if (!Array.isArray(expected)) {
      const fields = Object.entries(expected).map(([key, value]) => {
        const own = keyLike(object, key);
        return [key, own !== undefined && same(value, object[own])] as const;
      });
      // A field that was asked for, and that no row has an answer for, is not judged.
      const isAsked = (key: string) =>
        !keys.map(fieldName).includes(fieldName(key)) &&
        (declared.includes(key) || mentions(prompt, [key]).length > 0);
      const judged = Object.keys(expected).map((key) => keyLike(object, key));
      const hasExtra = Object.keys(object).some((key) =>
        !judged.includes(key) && object[key] !== null && !isAsked(key)
      );
      return {
        right: !hasExtra && fields.every(([, right]) => right),
        fields: Object.fromEntries(fields),
      };
    }
    const right = expected.some((answer) => {
      if (/^[[{]/.test(answer) && jsonOrNothing(answer)) return same(jsonOrNothing(answer), json);
      if (isJsonObject(json) && !answer.includes("{")) {
        const [key, ...others] = labelField ? [labelField] : labelKeys(json, texts, answerKey);
        return key !== undefined && !others.length && same(answer, json[key]);
      }
      const fold = folderFor(answer, prompt);
      const own = expected.map(fold);
      const wrong = labels.map(fold).filter((label) => !own.includes(label));
      // Other rows' answers are rivals only if they are labels, or if this prompt offers them.
      const isOffered = mentions(fold(prompt), own).length > 0;
      return givesText(fold(output), fold(answer), {
        prompt: fold(prompt),
        input: fold(messages.at(-1)?.content ?? ""),
        rivals: isLabel ? wrong : isOffered ? mentions(fold(prompt), wrong).map(String) : [],
        isLabel,
      });
    });
    return { right };
  };
}

/**
 * The one JSON object or array of an output. Words or a code fence may stand around it. Nothing, if
 * there are several that differ, or if a key stands twice.
 */
export function soleJson(output: string): unknown {
  const spans = [...jsonSpans(output)].filter((span) => /^(\{\s*["'}]|\[\s*["{[\]\d-])/.test(span));
  const values = spans.map(jsonOrNothing);
  const strings = (text = "") => text.match(/"[^"\\]*(?:\\.[^"\\]*)*"/g)?.length;
  const [written, ...others] = new Set(values.map((value) => JSON.stringify(value)));
  return !others.length && strings(written) === strings(spans[0]) ? values[0] : undefined;
}

/** The object's own spelling of a key, apart from case, spaces and underscores. */
function keyLike(object: object, key: string): string | undefined {
  if (Object.hasOwn(object, key)) return key;
  return Object.keys(object).find((own) => fieldName(own) === fieldName(key));
}

/** A sheet has only text, so its `4.50` is the number 4.5, and its empty cell is null. */
function isSame(
  right: unknown,
  given: unknown,
  folderFor: (answer: string) => (text: string) => string,
): boolean {
  if (typeof right === "string" && (Array.isArray(given) || isJsonObject(given))) {
    right = jsonOrNothing(right);
  }
  if (Array.isArray(right)) {
    return Array.isArray(given) && right.length === given.length &&
      right.every((each, at) => isSame(each, given[at], folderFor));
  }
  if (isJsonObject(right)) {
    return isJsonObject(given) && Object.keys(right).length === Object.keys(given).length &&
      Object.entries(right).every(([key, each]) =>
        isSame(each, given[keyLike(given, key)!], folderFor)
      );
  }
  if (right === undefined || given === undefined) return false;
  const [a, b] = [tidy(textOf(right)), tidy(textOf(given))];
  if (given === null) return /^(null)?$/i.test(a);
  const isNumber = typeof given === "number" || isRawNumber(given);
  if (isNumber && JSON_NUMBER.test(a)) return normalNumber(a) === normalNumber(b);
  return folderFor(a)(a) === folderFor(a)(b);
}

/** Those keys of an answer that may hold its label: by their names, or else by their values. */
function labelKeys(object: Record<string, unknown>, labels: string[], answerKey: string): string[] {
  const keys = Object.keys(object).filter((key) => !REASON_FIELD.test(key) || key === answerKey);
  const holdsLabel = (key: string) =>
    [object[key]].flat().some((value) =>
      labels.some((label) => fieldName(label) === fieldName(textOf(value)))
    );
  return [
    keys.filter((key) => keys.length === 1 || fieldName(key) === fieldName(answerKey)),
    keys.filter((key) => LABEL_FIELDS.includes(fieldName(key))),
    keys.filter(holdsLabel),
  ].find(({ length }) => length) ?? [];
}

function labelFieldOf(
  properties: Record<string, unknown>,
  labels: string[],
  answerKey = "",
): string {
  const choices = Object.fromEntries(
    Object.entries(properties).map(([key, each]) => [key, isJsonObject(each) ? each.enum : []]),
  );
  const [key, ...others] = labelKeys(choices, labels, answerKey);
  if (key !== undefined && !others.length) return key;
  throw new InputError(
    `The file has one answer a row, and the schema the fields ${
      listed(Object.keys(properties))
    }: ` +
      "name the file's column as the field that is to be graded",
  );
}

function propertiesOf(schema: unknown): Record<string, unknown> {
  return isJsonObject(schema) && isJsonObject(schema.properties) ? schema.properties : {};
}
