// From a user's file to rows that are ready to train on: read, answered, checked and split.
import { createHash } from "node:crypto";
import { InputError, messageOf } from "../../base/errors.ts";
import { note } from "../../base/progress.ts";
import { counted } from "../../base/units.ts";
import { grader, type Question } from "../../measure/grading.ts";
import { exampleOptionsOf, readSchema } from "../../model/example_options.ts";
import { readExamples } from "../../model/examples.ts";
import { type InferredTask, inferTask } from "../../task/infer.ts";
import {
  conflictingRows,
  type LabelReader,
  labelReader,
  type Split,
  splitExamples,
} from "../../task/split.ts";
import { answerWithTeacher, type Teaching } from "../../teach/teacher.ts";
import { targetName } from "../target.ts";
import type { CourseOptions } from "./options.ts";
import type { ExampleCounts, NamedRows } from "./result.ts";

const NAMED_LINES = 100;
const SHOWN_LINES = 10;
/** Of the time that there is. */
const TEACHER_SHARE = 0.5;
const OR_A_TEACHER = "--teacher has a larger model answer the rows that have no answer";

export interface Material extends Omit<Split<Question>, "repeats"> {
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
  const rows = examples.filter((row): row is Question => !!row.expected)
    .map((row) => ({ ...row, rest: {} }));

  const inferring = { schema, system: reading.system };
  const { encoder, decoder } = inferTask(rows, inferring);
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
  const { repeats, ...split } = parts;
  const { training, choice, report } = split;
  // What cannot be graded is refused before the training.
  grader([...choice, ...report], schema);
  const tasks = inferTask([...training, ...choice], inferring);
  note(tasks.description);
  note(
    `Training on ${counted(training.length, "row")}, with ${choice.length} held out to ` +
      `choose by and ${report.length} to report on`,
  );

  const conflicts = conflictingRows(rows).map(({ line }) => line);
  const hash = createHash("sha256").update(JSON.stringify([seed, schema, choice.length]));
  for (const { messages, answer, expected } of [training, choice, report].flat()) {
    hash.update(JSON.stringify([messages, answer, expected]));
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
