import { existsSync } from "node:fs";
import { InputError } from "../base/errors.ts";
import { digest } from "../base/files.ts";
import { engineOf } from "../runtimes/registry.ts";
import { STOCK_METHOD } from "../variant/stock.ts";
import { isVariantPath, type Recipe } from "../variant/variant.ts";
import { isGgufTarget } from "../runtimes/gguf/source.ts";
import { knownHost } from "../host/profile.ts";
import { driftOf } from "../measure/drift.ts";
import { hostRows } from "../measure/store.ts";
import { settingsFor } from "../measure/workload.ts";
import { modelName, readShape } from "../model/checkpoint.ts";
import type { Layout } from "../model/weights.ts";
import { CapacityPlanner, contextRange } from "./capacity.ts";
import { figuresOf } from "./budget.ts";
import { loadPredictor } from "../policy/predictor.ts";
import { type Candidate, candidateOf, typicalCandidates } from "./candidates.ts";
import { Forecaster } from "./forecaster.ts";
import { withGain } from "./gain.ts";
import type { Result } from "./result.ts";
import { lastModels, storedResults } from "./choice.ts";
import { conclude, type Unjudged } from "./conclusion.ts";
import { type CheckedOptions, requestOf } from "./options.ts";
import { forecast, type Tried } from "./search.ts";
import { anchorsOf, onEngine, scopeOf } from "./sources.ts";
import { declaredFloatType, expectedLayout, recipeFor } from "../variant/recipe.ts";

const ONLY_FOR_A_RUN = ["requests", "prompts", "text", "calibration", "draft"] as const;

/**
 * Answers as `optimize` would, but builds and times nothing. A variant that an earlier run measured
 * on this host under the same workload has `measured`; any other has only `predicted`.
 */
export async function recommend(options: CheckedOptions = {}): Promise<Result> {
  for (const name of ONLY_FOR_A_RUN.filter((name) => options[name])) {
    throw new InputError(`A recommendation builds and measures nothing, so it cannot take ${name}`);
  }
  const request = requestOf(options, await lastModels());
  const predictor = await loadPredictor();
  const host = await knownHost();
  const drift = driftOf(await hostRows());
  const given = (name: string) => isGgufTarget(name) || isVariantPath(name);
  const models = request.models.map((name) => given(name) ? name : modelName(name));

  const comparable = (await storedResults()).filter((result) =>
    result.host.key === host.key && result.baseline.model === models[0] &&
    digest(result.workload) === digest(request.workload)
  );
  // Losses compare only on one text, and the baseline's perplexity tells which text it was.
  const sameText = comparable.filter(({ baseline }) =>
    baseline.measured!.perplexity === comparable.at(-1)!.baseline.measured!.perplexity
  );
  const wanted = (outcome: Unjudged) =>
    models.includes(outcome.model) && existsSync(outcome.path!) &&
    (request.threads ?? outcome.threads) === outcome.threads &&
    (request.gpu_layers !== 0 || !outcome.settings.gpu_layers) &&
    (request.runtime ?? outcome.runtime) === outcome.runtime &&
    (!request.engine || request.engine === engineOf(outcome.runtime, outcome.settings));
  const measured = sameText.flatMap((
    { baseline, variants },
  ) => [baseline, ...variants.filter(wanted)]);
  const outcomes: Unjudged[] = [
    ...new Map(measured.map((each) => [digest(each.path, each.settings), { ...each, drift }]))
      .values(),
  ];

  const forecaster = new Forecaster(predictor, request);
  const unbuilt = (candidate: Candidate, loss: number): Unjudged => {
    const [{ settings: chosen, prediction }] = forecaster.tunings(candidate);
    const settings = settingsFor(chosen, request.workload);
    const predicted = { ...prediction!, quality_loss: loss };
    return {
      path: null,
      model: candidate.model,
      ...candidate.recipe,
      engine: engineOf(candidate.recipe.runtime, settings),
      threads: settings.threads,
      settings,
      bytes: candidate.bytes,
      predicted,
      measured: null,
      check: null,
      drift,
    };
  };
  const layouts = new Map<string, (recipe: Recipe) => Layout>();
  const warnings = [];
  let candidates = 0;
  for (const model of models) {
    const own = outcomes.filter((outcome) => outcome.model === model).sort((a, b) =>
      b.bytes - a.bytes
    );
    if (!own.length && (given(model) || model !== models[0])) {
      if (!outcomes.length) {
        throw new InputError(
          "That file has not been measured on this host: run optimize on it first",
        );
      }
      warnings.push(
        `${model} is left out: only a run of optimize can compare its quality with the baseline's.`,
      );
    }
    if (given(model) || (!own.length && model !== models[0])) continue;
    const shape = await readShape(model);
    layouts.set(model, (recipe) => expectedLayout(shape, recipe));
    const scope = await scopeOf(shape, request);
    const running = (each: Candidate) => onEngine(scope, each);
    const floatType = scope.engine === "lathe" ? await declaredFloatType(model) : undefined;
    const lossless = recipeFor(shape, { runtime: scope.runtimes[0] }, floatType);
    const anchors = anchorsOf(model, shape, lossless).map(running);
    if (!own.length) outcomes.push(unbuilt(forecaster.firstThatFits(anchors) ?? anchors[0], 0));
    const tried = (own.length ? own : outcomes).map((outcome): Tried => ({
      candidate: candidateOf(model, outcome, expectedLayout(shape, outcome)),
      figures: figuresOf(outcome),
      faulty: !!outcome.check?.fault,
    }));
    const all = scope.runtimes.flatMap((runtime) => typicalCandidates(model, shape, runtime));
    candidates += all.length;
    const proposals = forecast(all.map(running), tried, (each) => forecaster.speeds(each))
      .filter(({ figures }) => figures.memoryBytes <= host.memory_bytes);
    outcomes.push(...proposals.map(({ candidate, figures }) => unbuilt(candidate, figures.loss)));
  }
  const [stock] = outcomes.filter(({ method }) => method === STOCK_METHOD)
    .sort((a, b) => figuresOf(a).latencyMs - figuresOf(b).latencyMs);
  const { workload, budget, context_tokens } = request;
  const planner = new CapacityPlanner(
    workload,
    budget.limits,
    contextRange(workload, context_tokens),
  );
  const planned = outcomes.map((outcome) => {
    const layout = layouts.get(outcome.model)?.(outcome);
    const run = { ...outcome, layout, peakBytes: figuresOf(outcome).memoryBytes };
    return { ...outcome, capacity: planner.predict(run, predictor) };
  });
  const result = withGain(
    conclude(planned, budget, { stock: outcomes.indexOf(stock), weighedPruning: candidates > 0 }),
  );
  return {
    ...result,
    warnings: [...result.warnings, ...warnings],
    candidates,
    report: null,
    workload: request.workload,
    host,
    provenance: predictor.provenance,
  };
}
