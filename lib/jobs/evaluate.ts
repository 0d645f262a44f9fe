import { z } from "zod";
import { InputError } from "../base/errors.ts";
import {
  flagName,
  NAME,
  option,
  parseOptions,
  POSITIVE,
  SHARE,
  wholeNumber,
} from "../base/options.ts";
import { formatPercent } from "../base/units.ts";
import { mean } from "../math/stats.ts";
import { type Question, readQuestions } from "../measure/accuracy.ts";
import { type Answer, answersFrom, answersOn } from "../measure/answering.ts";
import { endpointOf, isServerUrl, TIMEOUT_OPTIONS } from "../measure/chat_client.ts";
import { type Miss, missesOf } from "../measure/gate.ts";
import { grader } from "../measure/grading.ts";
import { Evaluator, type Quality } from "../measure/quality.ts";
import { deviceOf, ENGINE_OPTIONS, GPU_OPTIONS, settingsOf } from "../measure/run_options.ts";
import { summarizeAnswers, type TaskScore } from "../measure/task_score.ts";
import { exampleOptionsOf, readSchema, TASK_OPTIONS } from "../model/example_options.ts";
import { keptSettings } from "../optimize/serving.ts";
import { findTarget, type Target } from "../optimize/target.ts";
import { COMPUTES_NAN, MAX_TOKENS } from "../runtimes/engine.ts";
import { orOnCpu } from "../runtimes/gpu/fallback.ts";
import { engineOf } from "../runtimes/registry.ts";
import { calibratedOn } from "../variant/calibration_rows.ts";
import { withDevice } from "../variant/device.ts";
import { taskOf, trainedOn } from "../variant/student.ts";
import { resolveTarget } from "../variant/target.ts";

export const EVALUATE = z.strictObject({
  text: option(
    NAME,
    "<file>",
    "UTF-8 text, or chats as for --prompts (default: 4096 tokens of built-in text)",
  ),
  window: option(
    wholeNumber(2),
    "<n>",
    "tokens read at once (default: 1024, or the model's context)",
  ),
  max_tokens: option(wholeNumber(2), "<n>", "keep only the start of the text"),
  baseline: option(NAME, "<target>", "also compare with this model or URL"),
  ...ENGINE_OPTIONS,
  ...GPU_OPTIONS,
  prompts: option(NAME, "<file>", "also grade its answers to these: JSON Lines or CSV"),
  ...TASK_OPTIONS,
  output_tokens: option(
    wholeNumber(1, MAX_TOKENS),
    "<n>",
    "the most that an answer may take (default: 512 more than any right one needs)",
  ),
  model: option(NAME, "<name>", "for a URL (default: the file's if it is served, else the first)"),
  api_key: option(NAME, "<key>", "for a URL", { env: "LATHE_EVALUATE_API_KEY" }),
  baseline_model: option(NAME, "<name>", "for the baseline, where both are URLs"),
  baseline_api_key: option(NAME, "<key>", "for the baseline's URL", {
    env: "LATHE_BASELINE_API_KEY",
  }),
  ...TIMEOUT_OPTIONS,
  max_quality_loss: option(SHARE, "<share>", "exit with 3 if perplexity may have risen by more"),
  max_kl: option(POSITIVE, "<nats>", "the same for the divergence from the baseline"),
  max_accuracy_loss: option(SHARE, "<share>", "the same for points of accuracy, like 5%"),
  min_accuracy: option(SHARE, "<share>", "exit with 3 if fewer answers are right"),
});
type Options = z.output<typeof EVALUATE>;

/** A URL gives no figures of `Quality` and no `engine`, but the `model` that was asked for. */
export type Evaluation = Partial<Quality & TaskScore> & {
  engine?: string;
  device?: "cpu" | "gpu";
  model?: string;
  /** How many of the rows a student was trained on, if any. */
  trained_on?: number;
  /** Its accuracy on the other rows. */
  unseen_accuracy?: number | null;
  misses: Miss[];
};

/** Scores a target on a text, and grades its answers to any prompts. A choice runs with its settings. */
export async function evaluate(
  target: string,
  given: z.input<typeof EVALUATE> = {},
): Promise<Evaluation> {
  return await orOnCpu(parseOptions(EVALUATE, given), (options) => score(target, options));
}

async function score(target: string, options: Options): Promise<Evaluation> {
  const { baseline, prompts } = options;
  checkTogether(target, options);
  const find = async (name?: string) =>
    name && !isServerUrl(name) ? await findTarget(name) : undefined;
  const found = [await find(target), await find(baseline)];
  const tasks = await Promise.all(found.map((each) => each && taskOf(each.name)));
  const isTrained = tasks.some(Boolean);
  if (isTrained) checkForTrained(options);
  const reading = {
    ...await exampleOptionsOf(options),
    calibratedOn: await calibratedOn(...found.map((each) => each?.name)),
  };
  const questions = prompts ? await readQuestions(prompts, reading) : undefined;
  const asking = { schema: await readSchema(options.schema), outputTokens: options.output_tokens };
  // What cannot be graded or reached is refused before any model is built.
  grader(questions ?? [], asking.schema);
  const [ownServer, baseServer] = await serversOf(target, options, questions?.[0].rest.model);

  // A baseline may be of a kind that no GPU runs, so it takes the flag only to keep off one.
  const gpu_layers = options.gpu_layers === 0 ? 0 : undefined;
  const base = found[1] && await prepare(found[1], { threads: options.threads, gpu_layers });
  const evaluator = !found[0] || isTrained ? undefined : await Evaluator.open({
    ...options,
    ...reading,
    maxTokens: options.max_tokens,
    baseline: base?.variant,
    baselineEngine: base?.settings.engine,
    baselineGpuLayers: base?.settings.gpu_layers,
  });
  const own = found[0] && await prepare(found[0], options);
  const quality = await evaluator?.evaluate(own!.variant, own!.settings);
  evaluator?.release();
  if (Number.isNaN(quality?.perplexity)) throw new Error(`${target} ${COMPUTES_NAN}`);
  if (Number.isNaN(quality?.baseline_perplexity)) throw new Error(`${baseline} ${COMPUTES_NAN}`);

  let task;
  if (questions) {
    const answer = (local: typeof own, server: typeof ownServer) =>
      local
        ? answersOn(local.variant, local.settings, questions, asking)
        : answersFrom(server!, questions, asking);
    const answers = await answer(own, ownServer);
    const isSame = own && JSON.stringify(own) === JSON.stringify(base);
    const others = !baseline ? undefined : isSame ? answers : await answer(base, baseServer);
    task = summarizeAnswers(questions, answers, others);
    if (found[0]) task = await withUnseenScore(task, found[0].name, questions, answers);
  }
  // As in `optimize`, a limit on loss is met only if the bad end of the interval meets it.
  const figures = {
    max_quality_loss: quality?.quality_loss_interval?.[1],
    max_kl: quality?.kl_interval?.[1],
    max_accuracy_loss: task?.accuracy_loss_interval?.[1],
    min_accuracy: task?.accuracy,
  };
  return {
    ...quality,
    ...task,
    ...own
      ? { engine: engineOf(own.variant.runtime, own.settings), device: deviceOf(own.settings) }
      : { model: ownServer!.model },
    misses: missesOf(
      Object.entries(figures).map(([name, value]) => (
        { flag: flagName(name), limit: options[name as keyof typeof figures], value }
      )),
    ),
  };
}

async function withUnseenScore(
  score: TaskScore,
  target: string,
  questions: Question[],
  answers: Answer[],
): Promise<TaskScore & Pick<Evaluation, "trained_on" | "unseen_accuracy">> {
  const seen = new Set(await trainedOn(target, questions));
  if (!seen.size) return score;
  const unseen = answers.filter((_, at) => !seen.has(questions[at]));
  const accuracy = unseen.length ? mean(unseen.map(({ right }) => Number(right))) : null;
  const warning = `The model was trained on ${seen.size} of these ${questions.length} messages, ` +
    (accuracy === null
      ? "so the accuracy says nothing of new ones"
      : `and gets ${formatPercent(accuracy)} of the others right`);
  const warnings = [...score.warnings, warning];
  return { ...score, trained_on: seen.size, unseen_accuracy: accuracy, warnings };
}

async function prepare(
  { name, serving }: Target,
  { threads, engine, gpu_layers }: Pick<Options, "threads" | "engine" | "gpu_layers">,
) {
  const asked = settingsOf({ threads, engine, gpu_layers }, serving && keptSettings(serving));
  const variant = await resolveTarget(name, asked);
  return { variant, settings: await withDevice(variant, asked) };
}

/** `model` and `api_key` are for the first URL. A key goes to no other server than that. */
async function serversOf(target: string, options: Options, recorded: unknown) {
  const { baseline = "", baseline_model, baseline_api_key } = options;
  const own = isServerUrl(target) ? await endpointOf(target, options, recorded) : undefined;
  if (!isServerUrl(baseline)) return [own];
  const sharesKey = !own || URL.parse(baseline)?.origin === new URL(own.url).origin;
  return [
    own,
    await endpointOf(baseline, {
      ...options,
      model: baseline_model ?? (own ? undefined : options.model),
      api_key: baseline_api_key ?? (sharesKey ? options.api_key : undefined),
    }, recorded),
  ];
}

function checkForTrained(options: Options): void {
  const why = "A variant that was trained for a task is judged by its answers";
  const name = (["text", "window", "max_tokens", "max_quality_loss", "max_kl"] as const)
    .find((name) => options[name] !== undefined);
  if (name) throw new InputError(`${why}, so ${flagName(name)} cannot be used`);
  if (!options.prompts) throw new InputError(`${why}: give --prompts`);
}

function checkTogether(target: string, options: Options): void {
  const refuse = (when: boolean, names: (keyof Options)[], why: string) => {
    const name = names.find((name) => options[name] !== undefined);
    if (when && name) throw new InputError(`${flagName(name)} ${why}`);
  };
  const { baseline, prompts } = options;
  const [isUrl, hasUrlBaseline] = [isServerUrl(target), isServerUrl(baseline ?? "")];
  const noLogits = "is not for a URL, which gives answers but no logits";
  refuse(isUrl, ["text", "window", "max_tokens"], noLogits);
  refuse(isUrl || hasUrlBaseline, ["max_quality_loss", "max_kl"], noLogits);
  refuse(
    isUrl,
    baseline && !hasUrlBaseline ? ["engine"] : ["engine", "threads", "gpu_layers"],
    "is not for a URL",
  );
  if ((isUrl || hasUrlBaseline) && !prompts) {
    throw new InputError("A URL gives answers but no logits, so it needs --prompts");
  }
  refuse(!isUrl && !hasUrlBaseline, ["model", "timeout_s"], "is for a URL");
  refuse(!hasUrlBaseline, ["baseline_model"], "is for a baseline that is a URL");
  refuse(
    !baseline,
    ["max_quality_loss", "max_kl", "max_accuracy_loss"],
    "needs --baseline, the model to compare with",
  );
  refuse(
    !prompts,
    ["schema", "output_tokens", "max_accuracy_loss", "min_accuracy"],
    "needs --prompts",
  );
}
