// Reads the examples' answers as a task has them, and writes an answer as the examples do.
import { isJsonObject } from "../base/exact_json.ts";
import { fieldName } from "../model/example_layout.ts";
import type { Example } from "../model/examples.ts";
import { jsonOrNothing } from "../model/json_spans.ts";
import { conform, isSpellingOf, outlineOf, validator } from "./schema.ts";
import type { Task } from "./task.ts";

const STRING_OR_MARK = /"[^"\\]*(?:\\.[^"\\]*)*"|[,:]/g;

/** The object or list that an answer is, if it is one. */
export function structureOf(answer: string): unknown {
  return /^\s*[[{]/.test(answer) ? jsonOrNothing(answer) : undefined;
}

/** Gives an example's answer as a JSON value, or nothing if that does not fit the schema. */
export function answerReader(
  { schema, labels }: Pick<Task, "schema" | "labels">,
): (example: Example) => unknown {
  if (schema === undefined) {
    const known = new Set(labels);
    return ({ answer = "" }) => {
      const text = answer.trim();
      return !labels || known.has(text) ? text : labels.find(isSpellingOf(text));
    };
  }
  const [outline, fits] = [outlineOf(schema), validator(schema)];
  const keys = [...outline.properties.keys()];
  return ({ answer = "", answerKey = "" }) => {
    let value: unknown = structureOf(answer) ?? answer.trim();
    // A column of labels fills the field of its name, or the only one.
    const key = keys.length === 1
      ? keys[0]
      : keys.find((k) => fieldName(k) === fieldName(answerKey));
    if (key !== undefined && !isJsonObject(value)) value = { [key]: value };
    value = conform(value, outline);
    return fits(JSON.stringify(value)) ? value : undefined;
  };
}

/** The text of an answer that `answerReader` or an encoder gave. */
export function writeAnswer({ schema, layout }: Task, value: unknown): string {
  if (schema === undefined) return String(value);
  const json = JSON.stringify(value, null, layout?.indent);
  if (!layout?.spaced) return json;
  return json.replace(STRING_OR_MARK, (mark) => mark.length > 1 ? mark : `${mark} `);
}

/** How most of these JSON texts are laid out. */
export function layoutOf(answers: readonly string[]): Task["layout"] {
  const layouts = answers.flatMap((answer): NonNullable<Task["layout"]>[] => {
    const bare = answer.trim().replace(STRING_OR_MARK, (mark) => mark.length > 1 ? "_" : mark);
    const indent = /\n([ \t]+)/.exec(bare)?.[1];
    return indent ? [{ indent }] : /[,:]/.test(bare) ? [{ spaced: /[,:] /.test(bare) }] : [];
  });
  const [commonest] = [...Map.groupBy(layouts, (each) => JSON.stringify(each)).values()]
    .sort((a, b) => b.length - a.length);
  return commonest?.[0];
}
