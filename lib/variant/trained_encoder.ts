// From an encoder's checkpoint and a course to trained variants.
import { InputError } from "../base/errors.ts";
import { type EncoderCheckpoint, openEncoderCheckpoint } from "../model/encoder_checkpoint.ts";
import { encoderTokenizer } from "../model/encoder_tokenizer.ts";
import type { Example } from "../model/examples.ts";
import type { Heads } from "../task/heads.ts";
import { MAX_MESSAGE_TOKENS, textReader } from "../task/reading.ts";
import { encoderText, type Task } from "../task/task.ts";
import type { Course } from "../train/course.ts";
import { RECIPE_VERSION, stagesOf } from "../train/encoder/recipe.ts";
import { type EncoderStudent, encoderStudents } from "../train/encoder/students.ts";
import { encoderPrecision, writeEncoder } from "./encoder_source.ts";
import { cachedStudent, findStudent, type StudentDescription } from "./student.ts";
import type { Variant, Wanted } from "./variant.ts";

/** Hangul's syllables come apart into this many. */
const MAX_TOKENS_PER_CHARACTER = 3;

/** Largest first, each as soon as it is written. With `course.prune`, only that one. */
export async function* trainEncoders(
  model: string,
  course: Course,
  recipe: Wanted = {},
): AsyncGenerator<Variant> {
  const precision = encoderPrecision(recipe.precision);
  if (recipe.runtime && recipe.runtime !== "gguf") {
    throw new InputError(`An encoder is trained to gguf: export that to get ${recipe.runtime}`);
  }
  if (recipe.method) throw new InputError("--method is for decoders: leave it out for an encoder");
  const start = await openEncoderCheckpoint(model);
  const { fingerprint, tokenizerJson } = start;
  const nameOf = (stage: number) => [fingerprint, RECIPE_VERSION, stage, precision];
  const wanted = course.prune === undefined ? stagesOf(start.shape) : [course.prune];
  for (let found; wanted.length && (found = await findStudent(course, nameOf(wanted[0])));) {
    wanted.shift();
    yield found;
  }
  if (!wanted.length) return;
  const students = encoderStudents(start, encoderTokenizer(tokenizerJson, start.model), course);
  for await (const student of students) {
    if (!wanted.includes(student.stage)) continue;
    yield await cachedStudent(
      course,
      nameOf(student.stage),
      studentWriter(start, student, precision),
    );
  }
}

/** Fills the folder of a variant, as `cachedStudent` asks. */
export function studentWriter(
  { model, tokenizerJson }: EncoderCheckpoint,
  { encoder, heads, prune, task, trained }: EncoderStudent,
  precision?: string,
): (folder: string) => Promise<StudentDescription> {
  const parts = { model, encoder, tokenizerJson, heads: tensorsOf(heads), precision };
  return async (folder) => ({ ...await writeEncoder(folder, parts), prune, task, trained });
}

function tensorsOf(heads: Heads): Record<string, { dims: number[]; values: Float32Array }> {
  return Object.fromEntries(
    Object.entries(heads).filter(([, { bias }]) => bias.length).flatMap((
      [name, { weight, bias }],
    ) => [
      [`task.${name}.weight`, { dims: [weight.rows, weight.columns], values: weight.values }],
      [`task.${name}.bias`, { dims: [bias.length], values: bias }],
    ]),
  );
}

/** Those that an encoder from this start would refuse. */
export async function tooLongForEncoder(
  model: string,
  task: Task,
  examples: readonly Example[],
): Promise<Example[]> {
  const start = await openEncoderCheckpoint(model);
  const tokenizer = encoderTokenizer(start.tokenizerJson, start.model);
  const read = await textReader({ ...task, fields: [] }, tokenizer, start.shape.positions);
  const found = [];
  for (const example of examples) {
    const text = encoderText(task, example.messages);
    const mayBe = MAX_TOKENS_PER_CHARACTER * (text.length + 1) > MAX_MESSAGE_TOKENS;
    if (mayBe && !await read(text)) found.push(example);
  }
  return found;
}
