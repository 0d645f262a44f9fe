// The models that students start from, and the course that each is given.
import { existsSync } from "node:fs";
import { discard } from "../../base/atomic.ts";
import { InputError } from "../../base/errors.ts";
import { digest } from "../../base/files.ts";
import { homePath } from "../../base/paths.ts";
import { noteOnce } from "../../base/progress.ts";
import { formatBytes } from "../../base/units.ts";
import { grader, type Question } from "../../measure/grading.ts";
import { openCheckpoint, readShape } from "../../model/checkpoint.ts";
import { findEncoderConfig, openEncoderCheckpoint } from "../../model/encoder_checkpoint.ts";
import { cachedSnapshot } from "../../model/hub.ts";
import { isGgufTarget } from "../../runtimes/gguf/source.ts";
import type { StudentKind, Task } from "../../task/task.ts";
import type { Course } from "../../train/course.ts";
import { decoderStarts } from "../../train/decoder/start_models.ts";
import { encoderStarts } from "../../train/encoder/starts.ts";
import { tooLongForDecoder, trainDecoders } from "../../variant/trained_decoder.ts";
import { tooLongForEncoder, trainEncoders } from "../../variant/trained_encoder.ts";
import { type Variant, variantFolder, type Wanted } from "../../variant/variant.ts";
import { targetName } from "../target.ts";
import { describeRows, type Material, namedRows } from "./material.ts";
import type { TrainingResult } from "./result.ts";

const KINDS = {
  encoder: {
    usual: encoderStarts,
    open: openEncoderCheckpoint,
    tooLong: tooLongForEncoder,
    train: trainEncoders,
  },
  decoder: {
    usual: decoderStarts,
    open: openCheckpoint,
    tooLong: tooLongForDecoder,
    train: trainDecoders,
  },
};

export interface NamedStart {
  model: string;
  kind: StudentKind;
}

export interface Start extends NamedStart {
  fingerprint: string;
  task: Task;
  /** The lines of the rows that it cannot read whole. */
  tooLong: number[];
}

/** How a start is to be trained. */
export interface Plan extends Pick<Course, "prune" | "deadlineMs" | "threads"> {
  recipe?: Wanted;
  /** The user's limit, which the deadline follows from. */
  maxMinutes?: number;
  /** Only so many of the training rows. */
  rows?: number;
}

/** Reads only the config, so that a wrong name is refused before a teacher or a download is waited for. */
export async function namedStart(name: string): Promise<NamedStart> {
  const model = await targetName(name);
  if (isGgufTarget(model) || variantFolder(model)) {
    throw new InputError(
      `Cannot train ${name}: name a checkpoint, as a Hub id or a folder, and not a compiled file`,
    );
  }
  if (await findEncoderConfig(model)) return { model, kind: "encoder" };
  await readShape(model);
  return { model, kind: "decoder" };
}

/** Downloads the named models. With none, an encoder if one can give the answers, or else a decoder. */
export async function openStarts(named: NamedStart[], material: Material): Promise<Start[]> {
  const { tasks, training, choice, report } = material;
  const rows = [training, choice, report].flat();
  const encoder = named.find(({ kind }) => kind === "encoder");
  if (encoder && !tasks.encoder) {
    throw new InputError(
      `${encoder.model} is an encoder, which cannot give these answers: ${tasks.whyNoEncoder}. ` +
        "Name a language model, or none",
    );
  }
  const kind = tasks.encoder ? "encoder" : "decoder";
  const wanted = named.length ? named : [{ kind, model: usualModel(kind, material) } as const];
  const starts: Start[] = [];
  for (const { model: name, kind } of wanted) {
    const { model, fingerprint } = await KINDS[kind].open(name);
    if (starts.some((start) => start.fingerprint === fingerprint)) continue;
    const task = tasks[kind]!;
    const long = await KINDS[kind].tooLong(model, task, rows);
    if (long.length > rows.length / 2) {
      throw new InputError(
        `${long.length} of the ${rows.length} rows are too long for ${model}, such as line ` +
          `${long[0].line}: shorten them, or name a model with a longer context`,
      );
    }
    starts.push({ model, kind, fingerprint, task, tooLong: long.map(({ line }) => line) });
  }
  return starts;
}

/** What became of the file's rows. */
export function accountFor(
  starts: readonly Start[],
  { counts, warnings }: Material,
): Pick<TrainingResult, "examples" | "warnings"> {
  const lines = [...new Set(starts.flatMap(({ tooLong }) => tooLong))];
  return {
    examples: { ...counts, too_long: namedRows(lines) },
    warnings: [...warnings, ...describeRows(lines, "Not trained on, for being too long")],
  };
}

function usualModel(kind: StudentKind, { training }: Material): string {
  const [{ model, bytes }] = KINDS[kind].usual(training);
  const download = cachedSnapshot(model) ? "" : `, a download of ${formatBytes(bytes)}`;
  noteOnce(`Starting from the ${kind} ${model}${download}`);
  return model;
}

/** Largest first. The same plan goes on from its checkpoints, and finds what it has finished. */
export async function* students(
  start: Start,
  material: Material,
  { recipe = {}, maxMinutes, rows, prune, deadlineMs, threads }: Plan,
): AsyncGenerator<Variant> {
  const id = digest(material.id, start.task, maxMinutes, rows, prune);
  const checkpointFolder = homePath("training", digest(id, start.fingerprint, recipe));
  const tooLong = new Set(start.tooLong);
  const fitting = (some: Question[]) => some.filter(({ line }) => !tooLong.has(line));
  const grade = grader(material.choice, material.schema);
  const course: Course = {
    ...{ id, prune, threads, checkpointFolder },
    task: start.task,
    training: fitting(material.training).slice(0, rows),
    choice: fitting(material.choice),
    isRight: (row, answer) => grade(row as Question, answer).right,
    seed: material.seed,
    deadlineMs: deadlineMs === Infinity ? undefined : deadlineMs,
  };
  let hasFailed = false;
  try {
    yield* KINDS[start.kind].train(start.model, course, recipe);
  } catch (error) {
    hasFailed = true;
    throw error;
  } finally {
    if (!hasFailed && existsSync(checkpointFolder)) await discard(checkpointFolder);
  }
}
