import { writeTextAtomically } from "../base/atomic.ts";
import { digest } from "../base/files.ts";
import { homePath } from "../base/paths.ts";
import { note } from "../base/progress.ts";
import { formatPercent } from "../base/units.ts";
import { Evaluator, type QualityOptions } from "../measure/quality.ts";
import { DEFAULT_TEXT_TOKENS } from "../measure/quality_text.ts";
import { engineOf } from "../runtimes/registry.ts";
import { loadVariant } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import { knownHost } from "../host/profile.ts";
import { type Answer, answersOn } from "../measure/answering.ts";
import type { Drift } from "../measure/drift.ts";
import {
  faultOf,
  generateSamples,
  type Generations,
  SAMPLE_SETTINGS,
} from "../measure/generation.ts";
import { isDisturbed, type Measured } from "../measure/rows.ts";
import { findTiming } from "../measure/store.ts";
import { figuresOfTask, summarizeAnswers, type TaskScore } from "../measure/task_score.ts";
import { measure } from "../measure/timing.ts";
import { settingsFor, type Workload } from "../measure/workload.ts";
import type { Candidate } from "./candidates.ts";
import { describeRun, type Unjudged } from "./conclusion.ts";
import type { Tuning } from "./forecaster.ts";
import type { Inputs } from "./inputs.ts";
import type { Capacity, Outcome } from "./result.ts";
import type { OptimizeRequest } from "./options.ts";
import type { ModelSource } from "./sources.ts";
import type { Replayed } from "./traffic.ts";

/** Enough to steer the search. The finalists are timed again, together. */
export const SEARCH_EFFORT = { rounds: 2, seconds: 0.5 };
/** For one that is far too slow to win. */
const LEAST_EFFORT = { rounds: 1, seconds: 0 };

/** Raise it when the same model would answer the same prompts differently. */
const CHECKS_VERSION = 4;

/** Times as long, for a variant that only noise keeps out. */
export const LONGER_TEXT = 4;

/** All that running a variant shows. */
interface Evidence {
  timing: Measured;
  quality: Omit<NonNullable<Outcome["measured"]>, keyof Measured | "oes">;
  check: NonNullable<Outcome["check"]>;
  task?: TaskScore;
  replay?: Replayed;
}

/** What is to be tried. */
interface Attempt {
  candidate: Candidate;
  tuning: Tuning;
  expectedLoss: number;
  /** It is predicted to have no chance, so its time is only for the record. */
  cannotWin?: boolean;
}

export interface Trial extends Attempt, Evidence {
  variant: Variant;
}

export function outcomeOf(
  { variant, tuning, expectedLoss, timing, quality, check, replay }: Trial,
  workload: Workload,
  drift: Drift,
  capacity: Capacity,
): Unjudged {
  const { path, model, runtime, precision, prune, method, bytes } = variant;
  const settings = {
    ...settingsFor(tuning.settings, workload),
    context_tokens: capacity.context_tokens,
  };
  // Under another tokenizer only the loss, which is taken per byte, can be compared.
  const perplexity = quality.kl === undefined
    ? quality.baseline_perplexity! * (1 + quality.quality_loss!)
    : quality.perplexity;
  return {
    ...{ path, model, runtime, precision, prune, method, engine: engineOf(runtime, settings) },
    ...{ threads: settings.threads, settings, bytes },
    predicted: tuning.prediction ? { ...tuning.prediction, quality_loss: expectedLoss } : null,
    measured: { ...timing, ...quality, oes: 1000 / (timing.decode_ms_per_token * perplexity) },
    check,
    capacity,
    ...replay && { replay },
    drift,
  };
}

/** Measures variants against the first, and remembers whatever it can for the next run. */
export class TrialRunner {
  #baseline?:
    & { variant: Variant; settings: EngineSettings }
    & Pick<QualityOptions, "baselineLogits">;
  #evaluator?: Evaluator;
  #behaviours = new Map<string, Promise<Behaviour>>();

  constructor(private request: OptimizeRequest, private inputs: Inputs) {}

  async run(source: ModelSource, attempt: Attempt): Promise<Trial> {
    const { candidate: { model, recipe }, tuning: { settings } } = attempt;
    note(
      `Trying ${model}, ${describeRun({ ...recipe, settings })}, --threads ${settings.threads}`,
    );
    const variant = await source.build(attempt.candidate);
    const from = source.compiler?.method === "calibrated" && variant.method === "exact"
      ? source.compiler.source
      : undefined;
    this.#baseline ??= { variant, settings, baselineLogits: from?.logits?.bind(from) };
    this.#evaluator ??= await this.#openEvaluator();
    const evidence = await this.#examine(variant, settings, attempt.cannotWin);
    const { timing, quality } = evidence;
    note(
      `  ${timing.decode_ms_per_token} ms a token, ${formatPercent(quality.quality_loss!)} loss`,
    );
    return { ...attempt, variant, ...evidence };
  }

  /** Narrows the interval of a trial's loss. Its other figures still compare with the others'. */
  async scoreMoreText(trial: Trial): Promise<void> {
    note("Only noise keeps the best variant out, so it is scored on more text");
    const maxTokens = LONGER_TEXT * DEFAULT_TEXT_TOKENS;
    const evaluator = await this.#openEvaluator({ maxTokens, divergence: false });
    const { tokens, quality_loss, quality_loss_interval } = await evaluator.remembered(
      trial.variant,
      trial.tuning.settings,
    );
    if (tokens <= trial.quality.tokens) return;
    trial.quality = {
      ...trial.quality,
      quality_loss,
      quality_loss_interval,
      quality_loss_tokens: tokens,
    };
  }

  /** Frees the baseline's predictions. */
  release(): void {
    this.#evaluator?.release();
  }

  #openEvaluator(more: QualityOptions = {}): Promise<Evaluator> {
    const { text, window, threads, max_tokens: maxTokens = DEFAULT_TEXT_TOKENS } = this.request;
    const { variant: baseline, settings: { engine: baselineEngine }, baselineLogits } = this
      .#baseline!;
    return Evaluator.open({
      text,
      window,
      threads,
      maxTokens,
      baseline,
      baselineEngine,
      baselineLogits,
      ...this.inputs.reading,
      ...more,
    });
  }

  async #examine(variant: Variant, settings: EngineSettings, cannotWin = false): Promise<Evidence> {
    const quality = await this.#evaluator!.remembered(variant, settings);
    const own = await this.#behaviour(variant, settings);
    const reference = await this.#behaviour(this.#baseline!.variant, this.#baseline!.settings);
    // A host's key says nothing of its GPU, so what that gave is not taken from an earlier run.
    const stored = this.request.remeasure || settings.gpu_layers
      ? undefined
      : await findTiming(variant, settings, this.request.workload);
    const { samples, repetition } = own.writing;
    const fault = Number.isFinite(quality.perplexity)
      ? faultOf(own.writing, reference.writing)
      : "its perplexity is not finite";
    const { questions } = this.inputs;
    const task = questions.length
      ? summarizeAnswers(questions, own.answers, reference.answers)
      : undefined;
    return {
      timing: stored && !isDisturbed(stored.measured) ? stored.measured : await measure(
        variant,
        settings,
        this.request.workload,
        cannotWin ? LEAST_EFFORT : SEARCH_EFFORT,
      ),
      quality: { ...quality, ...task && figuresOfTask(task) },
      task,
      check: { fault, repetition, samples },
    };
  }

  /** Kept apart from the measurements, which get shared, since it holds generated text. */
  #behaviour(variant: Variant, settings: EngineSettings): Promise<Behaviour> {
    const { cache_type, engine, gpu_layers } = settings;
    const { questions, schema } = this.inputs;
    const key = digest(
      CHECKS_VERSION,
      variant.id,
      cache_type,
      gpu_layers || engine,
      questions,
      schema,
    );
    const find = async () => {
      const path = homePath("checks", `${(await knownHost()).key}-${key}.json`);
      // A cache that is missing or damaged is made again.
      const kept = await Deno.readTextFile(path).then(JSON.parse).catch(() => undefined);
      if (kept?.writing && kept.answers && !gpu_layers) return kept;
      const behaviour = {
        writing: await writingOf(variant, settings),
        answers: questions.length ? await answersOn(variant, settings, questions, { schema }) : [],
      };
      await writeTextAtomically(path, JSON.stringify(behaviour));
      return behaviour;
    };
    if (!this.#behaviours.has(key)) this.#behaviours.set(key, find());
    return this.#behaviours.get(key)!;
  }
}

async function writingOf(variant: Variant, settings: EngineSettings): Promise<Generations> {
  await using model = await loadVariant(variant, { ...settings, ...SAMPLE_SETTINGS });
  return await generateSamples(model);
}

interface Behaviour {
  writing: Generations;
  answers: Answer[];
}
