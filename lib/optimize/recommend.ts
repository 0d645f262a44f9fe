import { existsSync } from "node:fs";
import { InputError } from "../base/errors.ts";
import { digest } from "../base/files.ts";
import { isVariantPath } from "../variant/variant.ts";
import { isGgufTarget } from "../runtimes/gguf/source.ts";
import { knownHost } from "../host/profile.ts";
import { driftOf } from "../measure/drift.ts";
import { hostRows } from "../measure/store.ts";
import { settingsFor } from "../measure/workload.ts";
import { modelName, readShape } from "../model/checkpoint.ts";
import { figuresOf } from "./budget.ts";
import { loadPredictor } from "../policy/predictor.ts";
import type { Result } from "./result.ts";
import { lastChoice, storedResults } from "./choice.ts";
import { conclude, type Unjudged } from "./conclusion.ts";
import { ladder, type Rung, rungOf } from "./ladder.ts";
import { type Options, parseOptions } from "./options.ts";
import { forecast } from "./search.ts";
import { tunings } from "./settings.ts";
import { anchorsOf, expectedRungs } from "./sources.ts";
import { expectedLayout } from "../variant/recipe.ts";

/**
 * Answers as `optimize` would, but builds and times nothing. A variant that an earlier run measured
 * on this host under the same workload has `measured`; any other has only `predicted`.
 */
export async function recommend(options: Options = {}): Promise<Result> {
  const last = await lastChoice();
  const request = parseOptions(
    options,
    last && [...new Set([last.baseline, ...last.variants].map(({ model }) => model))],
  );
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
    (request.runtime ?? outcome.runtime) === outcome.runtime;
  const measured = sameText.flatMap((
    { baseline, variants },
  ) => [baseline, ...variants.filter(wanted)]);
  const outcomes: Unjudged[] = [
    ...new Map(measured.map((each) => [digest(each.path, each.settings), { ...each, drift }]))
      .values(),
  ];

  const speeds = (rung: Rung) => tunings(rung, predictor, request)[0];
  const unbuilt = (rung: Rung, loss: number): Unjudged => {
    const { settings: chosen, prediction } = speeds(rung);
    const settings = settingsFor(chosen, request.workload);
    const predicted = { ...prediction!, quality_loss: loss };
    return {
      path: null,
      model: rung.model,
      ...rung.recipe,
      threads: settings.threads,
      settings,
      bytes: rung.bytes,
      predicted,
      measured: null,
      check: null,
      drift,
    };
  };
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
    const anchors = anchorsOf(model, shape, request.runtime);
    if (!own.length) {
      outcomes.push(unbuilt(
        anchors.find((rung) => speeds(rung).prediction!.verdict === "fits") ?? anchors[0],
        0,
      ));
    }
    const tried = (own.length ? own : outcomes).map((outcome) => ({
      rung: rungOf(model, outcome, expectedLayout(shape, outcome), { calibrated: true }),
      figures: figuresOf(outcome),
      faulty: !!outcome.check?.fault,
    }));
    const rungs = expectedRungs(model, shape, request.runtime);
    candidates += rungs.length;
    const chains = [...Map.groupBy(rungs, ({ recipe }) => recipe.runtime).values()]
      .flatMap((group) => ladder(group, (rung) => speeds(rung).prediction!.decode_ms_per_token));
    const proposals = forecast(chains, tried, (rung) => speeds(rung).prediction!)
      .filter(({ figures }) => figures.memoryBytes <= host.memory_bytes);
    outcomes.push(...proposals.map(({ rung, figures }) => unbuilt(rung, figures.loss)));
  }
  const result = conclude(outcomes, 0, request.budget);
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
