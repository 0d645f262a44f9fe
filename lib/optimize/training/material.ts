// From a user's file to rows that are ready to train on: read, answered, checked and split.
import { createHash } from "node:crypto";
import { InputError, messageOf } from "../../base/errors.ts";
import { note } from "../../base/progress.ts";
import { counted } from "../../base/units.ts";
import { grader, type Question } from "../../measure/grading.ts";
import { exampleOptionsOf, readSchema } from "../../model/example_options.ts";
import { readExamples } from "../../model/examples.ts";
import { type InferredTask, inferTask } from "../../task/infer.ts";
import { type LabelReader, labelReader, type Split, splitExamples } from "../../task/split.ts";
import { answerWithTeacher, type Teaching } from "../../teach/teacher.ts";
import { targetName } from "../target.ts";
import type { CourseOptions } from "./options.ts";
import type { ExampleCounts, NamedRows } from "./result.ts";

const NAMED_LINES = 100;
const SHOWN_LINES = 10;
/** Enough to tell which fields are labels, for the split. */
const SURVEYED_ROWS = 20_000;
const HASHED_ROWS = 256;
/** Of the time that there is. */
const TEACHER_SHARE = 0.5;
const OR_A_TEACHER = "--teacher has a larger model answer the rows that have no answer";

export interface Material extends Omit<Split<Question>, "repeats" | "conflicting"> {
  /** Follows the rows and their split, the schema and the seed. */
  id: string;
  seed: number;
  tasks: InferredTask;
  /** The one that the user gave. */
  schema?: unknown;
  labelsOf: LabelReader;
  counts: Omit<ExampleCounts, "too_long">;
  teaching?: Teaching;
  warnings: string[];
}

export async function readMaterial(options: CourseOptions, deadlineMs: number): Promise<Material> {
  const { examples: path = "", teacher, seed = 0 } = options;
  const schema = await readSchema(options.schema);
  const reading = await exampleOptionsOf(options);
  const blank: number[] = [];
  const read = await readExamples(path, {
    ...reading,
    needsAnswers: teacher ? "any" : "some",
    onBlank: (line) => blank.push(line),
  }).catch((error) => {
    if (!teacher && / needs text in /.test(error.message)) error.message += `. ${OR_A_TEACHER}`;
    throw error;
  });
  const { examples, teaching } = await answerWithTeacher(read, {
    ...options,
    teacher: teacher && await targetName(teacher),
    schema,
    deadlineMs: Date.now() + TEACHER_SHARE * (deadlineMs - Date.now()),
  });
  const unanswered = examples.flatMap(({ expected, line }) => expected ? [] : line);
  // A client sends only its message, so a row's own settings have no part in this.
  const rest = {};
  const rows = examples.filter((row): row is Question => !!row.expected);
  for (const row of rows) row.rest = rest;

  const inferring = { schema, system: reading.system };
  const step = Math.ceil(rows.length / SURVEYED_ROWS);
  const { encoder, decoder } = inferTask(rows.filter((_, at) => at % step === 0), inferring);
  const labelsOf = labelReader(encoder ?? decoder);
  const leftOut = [
    ...describeRows(blank, "Left out for having no message"),
    ...describeRows(unanswered, "Left out for having no answer"),
  ];
  let parts;
  try {
    parts = splitExamples(rows, { seed, labelsOf });
  } catch (error) {
    throw new InputError(
      [messageOf(error), ...leftOut, ...unanswered.length ? [OR_A_TEACHER] : []].join(". "),
    );
  }
  const { repeats, conflicting, ...split } = parts;
  const { training, choice, report } = split;
  // What cannot be graded is refused before the training.
  grader([...choice, ...report], schema);
  const tasks = inferTask([...training, ...choice], inferring);
  note(tasks.description);
  note(
    `Training on ${counted(training.length, "row")}, with ${choice.length} held out to ` +
      `choose by and ${report.length} to report on`,
  );

  const conflicts = conflicting.map(({ line }) => line);
  const hash = createHash("sha256").update(JSON.stringify([seed, schema, choice.length]));
  const all = [training, choice, report].flat();
  for (let at = 0; at < all.length; at += HASHED_ROWS) {
    const some = all.slice(at, at + HASHED_ROWS);
    hash.update(JSON.stringify(some.map((row) => [row.messages, row.answer, row.expected])));
  }
  return {
    ...split,
    id: hash.digest("hex"),
    ...{ seed, tasks, schema, labelsOf, teaching },
    counts: {
      rows: read.length + blank.length,
      training: training.length,
      choice: choice.length,
      report: report.length,
      held_out_repeats: repeats.length,
      no_message: namedRows(blank),
      no_answer: namedRows(unanswered),
      conflicting: namedRows(conflicts),
    },
    warnings: [
      leftOut,
      describeRows(conflicts, "Kept, though another row gives the same message another answer"),
    ].flat(),
  };
}

export function namedRows(lines: readonly number[]): NamedRows {
  return { rows: lines.length, lines: lines.toSorted((a, b) => a - b).slice(0, NAMED_LINES) };
}

/** A sentence, or none for no rows. */
export function describeRows(lines: readonly number[], fate: string): string[] {
  const shown = namedRows(lines).lines.slice(0, SHOWN_LINES).join(", ");
  const more = lines.length > SHOWN_LINES ? ", …" : "";
  return lines.length ? [`${fate}: ${counted(lines.length, "row")} (line ${shown}${more})`] : [];
}
