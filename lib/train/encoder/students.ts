// Trains an encoder for a task, and then smaller ones, each cut from the one before and taught by it.
import { join } from "node:path";
import { InputError } from "../../base/errors.ts";
import type { EncoderModel } from "../../model/encoder.ts";
import type { EncoderTokenizer } from "../../model/encoder_tokenizer.ts";
import type { Heads } from "../../task/heads.ts";
import { textReader } from "../../task/reading.ts";
import type { Task } from "../../task/task.ts";
import type { Course, Trained } from "../course.ts";
import { shuffledBatches, train } from "../network/loop.ts";
import { openNetwork } from "../network/network.ts";
import { calibrate } from "./calibrate.ts";
import { addGradient, type EncoderNetwork, statesOf } from "./pass.ts";
import { blockWeights, pruneEncoder } from "./prune.ts";
import { type EncoderRecipe, recipeFor, stagesOf } from "./recipe.ts";
import { type ReadRow, trainingSet } from "./rows.ts";
import { startHeads } from "./start_heads.ts";

const PASS_TOKENS = 1024;
const RANKING_TOKENS = 8192;
const WARMUP_SHARE = 0.1;
/** Under a deadline, the shares of the time left for reading the rows, the heads' start and steps. */
const [READING_SHARE, START_SHARE, STEPS_SHARE] = [0.1, 0.1, 0.85];
/** With less than this share of the first stage's time left, a smaller one would not heal. */
const LEAST_HEALING_SHARE = 0.15;

export interface EncoderStudent {
  /** As `stagesOf` has it. */
  stage: number;
  /** The share of the blocks' weights that is really gone. */
  prune: number;
  encoder: EncoderModel;
  heads: Heads;
  /** With its calibration. */
  task: Task;
  trained: Trained;
}

/** Largest first. With `course.prune`, only that one. `changes` are for tests and trials. */
export async function* encoderStudents(
  start: EncoderModel,
  tokenizer: EncoderTokenizer,
  course: Course,
  changes: Partial<EncoderRecipe> = {},
): AsyncGenerator<EncoderStudent> {
  const { task, seed, threads, signal, deadlineMs = Infinity } = course;
  const [fields, { width, positions }] = [task.fields!, start.shape];
  const after = (share: number) => Date.now() + share * (deadlineMs - Date.now());
  const readText = await textReader(task, tokenizer, positions);
  const set = await trainingSet(task, course.training, readText, after(READING_SHARE));
  if (!set.rows.length) throw new InputError("No row is left for an encoder to learn from");
  const recipe = { ...recipeFor(set.rows.length, set.tokens, start.shape), ...changes };
  const { batchRows, learningRate, dropout } = recipe;
  const maxTokens = Math.max(PASS_TOKENS, set.longestTokens);
  const open = (model: EncoderModel, heads: Heads) => {
    const rates = { pooled: recipe.pooledRate, tokens: recipe.tokenRate };
    const starts = (["pooled", "tokens"] as const).filter((name) => heads[name].bias.length)
      .map((name) => [name, { ...heads[name], rateFactor: rates[name] / learningRate }]);
    const options = { seed, threads, maxTokens, dropout };
    return openNetwork(model, { ...options, heads: Object.fromEntries(starts) });
  };

  let heads: Heads;
  {
    using untrained = await openNetwork(start, { seed, threads, maxTokens });
    const untilMs = after(START_SHARE);
    heads = await startHeads(untrained, fields, set, { width, maxTokens, untilMs, signal });
  }
  const stages = stagesOf(start.shape, course.prune);
  const trained = { rows: 0, tokens: 0, minutes: 0 };
  let [network, teacher]: (EncoderNetwork | undefined)[] = [];
  let firstMs = 0;
  try {
    for (const [at, stage] of stages.entries()) {
      const isSeries = course.prune === undefined;
      if (at && isSeries && deadlineMs - Date.now() < LEAST_HEALING_SHARE * firstMs) return;
      let model = start;
      if (network) {
        const count = Math.ceil(RANKING_TOKENS * set.rows.length / set.tokens);
        const rows = await Promise.all(set.rows.slice(0, count).map(set.read)) as ReadRow[];
        await addGradient(network, fields, rows, { maxTokens, importance: true });
        const weights = (1 - stage) * blockWeights(start.shape);
        model = pruneEncoder(network.model(), network.importance(), weights);
      }
      teacher?.[Symbol.dispose]();
      [teacher, network] = [network, undefined];
      const student = network = await open(model, heads);

      const epochs = recipe.epochs * (at ? recipe.healingShare : 1);
      const epochSteps = Math.ceil(set.rows.length / batchRows);
      const batchAt = shuffledBatches(set.rows.length, batchRows, seed + at);
      const timeShare = isSeries ? 1 : 1 / (1 + (stages.length - 1 - at) * (at ? 1 : 1 / 2));
      const { steps, seconds } = await train(student, {
        label: at
          ? `Healing the encoder at ${Math.round(100 * (1 - stage))}%`
          : "Training the encoder",
        steps: Math.ceil(epochs * epochSteps),
        learningRate,
        warmupShare: WARMUP_SHARE,
        deadlineMs: course.deadlineMs && after(STEPS_SHARE * timeShare),
        checkpoint: join(course.checkpointFolder, `encoder-${stage}`),
        signal,
        async batch(step) {
          const rows = await Promise.all(batchAt(step).map((row) => set.read(set.rows[row])));
          return await addGradient(student, fields, rows as ReadRow[], {
            maxTokens,
            smoothing: recipe.smoothing,
            teacher: teacher && { network: teacher, weight: recipe.teacherWeight },
          });
        },
      });
      firstMs ||= 1000 * seconds;
      trained.rows = Math.max(trained.rows, Math.min(set.rows.length, steps * batchRows), 1);
      trained.tokens += Math.round(set.tokens * steps / epochSteps);
      trained.minutes += seconds / 60;
      const headOf = (name: keyof Heads) =>
        heads[name].bias.length ? student.head(name) : heads[name];
      heads = { pooled: headOf("pooled"), tokens: headOf("tokens") };
      if (!isSeries && stage !== course.prune) continue;

      const running = { tokenizer, width, contextTokens: positions, heads };
      const encode = (rows: number[][]) => statesOf(student, rows, maxTokens);
      const calibration = await calibrate(course, { ...running, encode }, after(1 / 2));
      yield {
        stage,
        prune: 1 - blockWeights(model.shape) / blockWeights(start.shape),
        encoder: student.model(),
        heads,
        task: { ...task, calibration },
        trained: { ...trained },
      };
    }
  } finally {
    network?.[Symbol.dispose]();
    teacher?.[Symbol.dispose]();
  }
}
