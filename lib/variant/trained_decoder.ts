// Trains decoders for a course, and takes each through the pipeline to an ordinary variant.
import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { InputError } from "../base/errors.ts";
import { LARGE_MODEL_PARAMETERS, type Method, methodFor } from "../compress/method.ts";
import { planPruning, uniformRankings } from "../compress/prune/plan.ts";
import { reuseFreedMemory } from "../host/allocator.ts";
import { usableThreads } from "../host/limits.ts";
import { type Checkpoint, openCheckpoint } from "../model/checkpoint.ts";
import type { Example } from "../model/examples.ts";
import { loadTokenizer, TOKENIZER_FILES } from "../model/tokenizer.ts";
import { parameterCount } from "../model/transformer.ts";
import { isGgufTarget } from "../runtimes/gguf/source.ts";
import { FORMATS } from "../runtimes/registry.ts";
import { fitCalibration } from "../task/confidence.ts";
import type { Task } from "../task/task.ts";
import type { Course } from "../train/course.ts";
import { Batches } from "../train/decoder/batches.ts";
import { headFor } from "../train/decoder/head.ts";
import { maxRowTokens, RowEncoder } from "../train/decoder/rows.ts";
import { scheduleFor } from "../train/decoder/schedule.ts";
import { decoderStudents } from "../train/decoder/students.ts";
import { templateFor } from "../train/decoder/template.ts";
import { CheckpointSource } from "./checkpoint_source.ts";
import { greedyAnswers } from "./held_out_answers.ts";
import { checkRecipe, layoutBytes, pruneRules } from "./recipe.ts";
import { cachedStudent, findStudent } from "./student.ts";
import { loadVariant } from "./target.ts";
import { isVariantPath, type Recipe, type Variant, type Wanted } from "./variant.ts";

/** Raise it when the same course comes to give other weights. */
const TRAINING_VERSION = 1;
/** To write a student and answer held-out rows, as measured on two cores. */
const MS_PER_WEIGHT = { calibrated: 6e-4, rounded: 2e-4 };
/** Of a limit on time, the most that goes to calibration unasked, and that is kept from training. */
const WRITING_SHARE = { calibrated: 0.15, kept: 0.5 };
const CALIBRATION = { tokens: 3072, windowTokens: 256 };
/** The training rows that show how long answers are, and which tokens they need. */
const SURVEYED_ROWS = 10_000;
/** The held-out rows that confidence is fitted on: as many as hold these tokens, within limits. */
const HELD_OUT = { tokens: 12_000, leastRows: 100, sequences: 8 };

/** A series of students, largest first, or with `course.prune` that one alone. */
export async function* trainDecoders(
  model: string,
  course: Course,
  wanted: Wanted = {},
): AsyncGenerator<Variant> {
  const start = await openStart(model);
  const [weights, leftMs] = [
    parameterCount(start.shape),
    (course.deadlineMs ?? Infinity) - Date.now(),
  ];
  // With AVX2, q5 runs 1.4 times as fast as q8 and nearly as fast as q4, but it needs calibration.
  const calibrates = weights < LARGE_MODEL_PARAMETERS &&
    MS_PER_WEIGHT.calibrated * weights < WRITING_SHARE.calibrated * leftMs;
  const precision = wanted.precision ?? (calibrates ? "q5" : "q8");
  const { recipe, method } = await recipeOf(start, { ...wanted, precision });
  const rules = { ...pruneRules(start.shape, recipe), healed: true };
  const { prune } = checkRecipe({ prune: course.prune });
  // A share that the shape cannot lose is refused before any training.
  if (prune) planPruning(start.shape, uniformRankings(start.shape), prune, rules);
  const encoder = await encoderFor(start, course.task, course.training.length);
  const batches = new Batches(encoder, course, start.shape);
  const schedule = scheduleFor(batches, course);
  const nameOf = (index: number) => [start.fingerprint, TRAINING_VERSION, index, recipe, method];

  let cached = 0;
  for (let found; (found = await findStudent(course, nameOf(cached))); cached++) {
    yield { ...found, model: start.model };
  }
  if (cached === schedule.length) return;
  const folder = await tokenizerFolder(start, encoder, course);
  const writingMs = Math.min(
    weights * MS_PER_WEIGHT[method === "calibrated" ? method : "rounded"],
    WRITING_SHARE.kept * leftMs,
  );
  const students = decoderStudents({ ...start, folder }, schedule, batches, course, {
    rules,
    writingMs,
  });
  let index = -1;
  for await (const { model, prune, trained } of students) {
    if (++index < cached) continue;
    yield await cachedStudent(course, nameOf(index), async (folder) => {
      using _ = reuseFreedMemory();
      const source = new CheckpointSource(model, { method }, calibrationWindows(batches, model));
      const { bytes, parameters, layout } = await source.write(folder, recipe, method);
      const description = {
        ...{ model: start.model, ...recipe, prune: +prune.toFixed(3), method, bytes, parameters },
        bits_per_weight: 8 * layoutBytes(layout!) / parameters,
        layout,
        trained,
      };
      const variant = { ...description, id: "", path: FORMATS[recipe.runtime].pathIn(folder) };
      return { ...description, task: await fittedTask(variant, batches, course) };
    });
  }
}

/** The rows that training on this model would have to leave out. */
export async function tooLongForDecoder(
  model: string,
  task: Task,
  rows: readonly Example[],
): Promise<Example[]> {
  const start = await openStart(model);
  const [encoder, limit] = [await encoderFor(start, task, rows.length), maxRowTokens(start.shape)];
  return rows.filter((row) => encoder.tokensOr(limit, row) > limit);
}

function openStart(model: string): Promise<Checkpoint> {
  if (!isGgufTarget(model) && !isVariantPath(model)) return openCheckpoint(model);
  throw new InputError(`Cannot train ${model}, which is compiled: name its checkpoint instead`);
}

async function encoderFor(start: Checkpoint, task: Task, rows: number): Promise<RowEncoder> {
  const tokenizer = await loadTokenizer(start.folder);
  return new RowEncoder(tokenizer, templateFor(tokenizer, task, rows), task);
}

async function recipeOf(
  start: Checkpoint,
  { method: asked, ...wanted }: Wanted,
): Promise<{ recipe: Recipe; method: Method }> {
  if (asked === "stock") throw new InputError("--method stock does not train: leave it out");
  const source = new CheckpointSource(start, {});
  const [best, next] = source.recipesFor({ ...wanted, prune: 0 });
  const obstacle = await source.whyNot(best.runtime);
  if (obstacle && !next) throw new InputError(obstacle);
  const recipe = obstacle ? next : best;
  // At 8 bits and more, rounding loses too little for calibration to win back.
  const usual = /^(q8|b?f\d+)$/.test(recipe.precision) ? "nearest" : "calibrated";
  return { recipe, method: methodFor({ method: asked as Method ?? usual }) };
}

/** Rows end to end, since calibration takes several times as long on windows as short as they. */
function calibrationWindows(batches: Batches, { shape }: Checkpoint): number[][] {
  const windowTokens = Math.min(CALIBRATION.windowTokens, shape.contextTokens);
  return batches.passes(batches.sample(0, CALIBRATION.tokens), windowTokens)
    .map((rows) => rows.flatMap(({ prompt, answer }) => [...prompt, ...answer]));
}

/** The start model's tokenizer, with the student's template and greedy decoding. */
async function tokenizerFolder(
  start: Checkpoint,
  { template, tokenizer }: RowEncoder,
  { checkpointFolder }: Course,
): Promise<string> {
  const folder = join(checkpointFolder, "tokenizer");
  await mkdir(folder, { recursive: true });
  for (const file of TOKENIZER_FILES.filter((file) => existsSync(join(start.folder, file)))) {
    await Deno.writeFile(join(folder, file), await Deno.readFile(join(start.folder, file)));
  }
  const generation = { do_sample: false, eos_token_id: tokenizer.stopIds };
  await Deno.writeTextFile(join(folder, "generation_config.json"), JSON.stringify(generation));
  await Deno.writeTextFile(join(folder, "chat_template.jinja"), template.source);
  return folder;
}

/** The task with what serving needs: room for an answer, a cut head and calibrated confidence. */
async function fittedTask(variant: Variant, batches: Batches, course: Course): Promise<Task> {
  const { encoder, stepRows, stepTokens } = batches;
  const surveyed = batches.first(SURVEYED_ROWS);
  const answerTokens = Math.max(...surveyed.map(({ answer }) => answer.length));
  const limit = maxRowTokens(variant.layout!.shape);
  const examples = course.choice
    .slice(0, Math.max(HELD_OUT.leastRows, HELD_OUT.tokens * stepRows / stepTokens))
    .filter((row) => encoder.tokensOr(limit, row) === limit);
  const prompts = examples.map((row) => encoder.encode(row).prompt);
  await using model = await loadVariant(variant, {
    threads: course.threads ?? usableThreads(),
    sequences: HELD_OUT.sequences,
    context_tokens: limit,
  });
  const isLate = () => Date.now() > (course.deadlineMs ?? Infinity);
  const answers = (await greedyAnswers(model, prompts, answerTokens, isLate))
    .map(({ tokens, text, logProbability }, at) => ({
      prompt: prompts[at],
      answer: tokens,
      logProbability,
      right: course.isRight(examples[at], text),
    }));
  return {
    ...course.task,
    answerTokens,
    head: headFor(surveyed, answers, model.tokenizer),
    calibration: answers.length ? fitCalibration(answers) : undefined,
  };
}
