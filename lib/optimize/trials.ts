import { existsSync } from "node:fs";
import { writeTextAtomically } from "../base/atomic.ts";
import { digest } from "../base/files.ts";
import { homePath } from "../base/paths.ts";
import { loadVariant } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import { knownHost } from "../host/profile.ts";
import { accuracyOf, answerAll, type Question } from "../measure/accuracy.ts";
import type { Drift } from "../measure/drift.ts";
import { faultOf, generateSamples, type Generations } from "../measure/generation.ts";
import type { Evaluator } from "../measure/quality.ts";
import { isDisturbed, type Measured } from "../measure/rows.ts";
import { findTiming } from "../measure/store.ts";
import { measure } from "../measure/timing.ts";
import { settingsFor, type Workload } from "../measure/workload.ts";
import type { Outcome } from "./result.ts";
import type { Unjudged } from "./conclusion.ts";
import type { Rung } from "./ladder.ts";
import type { OptimizeRequest } from "./options.ts";
import type { Tuning } from "./settings.ts";

/** Enough to steer the search. The finalists are timed again, together. */
export const SEARCH_EFFORT = { rounds: 2, seconds: 0.5 };

/** All that running a variant shows. */
interface Evidence {
  timing: Measured;
  quality: Omit<NonNullable<Outcome["measured"]>, keyof Measured | "oes">;
  check: NonNullable<Outcome["check"]>;
}

export interface Trial extends Evidence {
  rung: Rung;
  variant: Variant;
  tuning: Tuning;
  expectedLoss: number;
}

export function outcomeOf(
  { variant, tuning, expectedLoss, timing, quality, check }: Trial,
  workload: Workload,
  drift: Drift,
): Unjudged {
  const { path, model, runtime, precision, prune, bytes } = variant;
  const settings = settingsFor(tuning.settings, workload);
  // Under another tokenizer only the loss, which is taken per byte, can be compared.
  const perplexity = quality.kl === undefined
    ? quality.baseline_perplexity! * (1 + quality.quality_loss!)
    : quality.perplexity;
  return {
    ...{ path, model, runtime, precision, prune, threads: settings.threads, settings, bytes },
    predicted: tuning.prediction ? { ...tuning.prediction, quality_loss: expectedLoss } : null,
    measured: { ...timing, ...quality, oes: 1000 / (timing.decode_ms_per_token * perplexity) },
    check,
    drift,
  };
}

/** Measures variants against one baseline, and remembers whatever it can for the next run. */
export class TrialRunner {
  #behaviours = new Map<string, Promise<Behaviour>>();

  constructor(
    private request: OptimizeRequest,
    readonly evaluator: Evaluator,
    private baseline: { variant: Variant; settings: EngineSettings },
    private questions: Question[],
  ) {}

  async examine(variant: Variant, settings: EngineSettings): Promise<Evidence> {
    const quality = await this.evaluator.remembered(variant, settings);
    const own = await this.#behaviour(variant, settings);
    const reference = await this.#behaviour(this.baseline.variant, this.baseline.settings);
    const stored = this.request.remeasure
      ? undefined
      : await findTiming(variant, settings, this.request.workload);
    const { samples, repetition } = own.writing;
    const fault = Number.isFinite(quality.perplexity)
      ? faultOf(own.writing, reference.writing)
      : "its perplexity is not finite";
    return {
      timing: stored && !isDisturbed(stored.measured)
        ? stored.measured
        : await measure(variant, settings, this.request.workload, SEARCH_EFFORT),
      quality: {
        ...quality,
        ...this.questions.length && accuracyOf(own.answers, reference.answers),
      },
      check: { fault, repetition, samples },
    };
  }

  /** Kept apart from the measurements, which get shared, since it holds generated text. */
  #behaviour(variant: Variant, settings: EngineSettings): Promise<Behaviour> {
    const key = digest(variant.id, settings.cache_type ?? settings.int8_batches, this.questions);
    const find = async () => {
      const path = homePath("checks", `${(await knownHost()).key}-${key}.json`);
      if (existsSync(path)) return JSON.parse(await Deno.readTextFile(path));
      await using model = await loadVariant(variant, settings);
      const behaviour = {
        writing: await generateSamples(model),
        answers: await answerAll(model, this.questions),
      };
      await writeTextAtomically(path, JSON.stringify(behaviour));
      return behaviour;
    };
    if (!this.#behaviours.has(key)) this.#behaviours.set(key, find());
    return this.#behaviours.get(key)!;
  }
}

interface Behaviour {
  writing: Generations;
  answers: boolean[];
}
