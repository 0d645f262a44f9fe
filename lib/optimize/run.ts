import { note } from "../base/progress.ts";
import { formatBytes, formatPercent } from "../base/units.ts";
import type { RuntimeName } from "../runtimes/registry.ts";
import { describeRecipe } from "../variant/recipe.ts";
import { describeLoad, type HostLoad } from "../host/load.ts";
import { knownHost } from "../host/profile.ts";
import type { Question } from "../measure/accuracy.ts";
import { type Drift, driftOf } from "../measure/drift.ts";
import { DEFAULT_TEXT_TOKENS, Evaluator } from "../measure/quality.ts";
import { race } from "../measure/race.ts";
import { hostRows } from "../measure/store.ts";
import { releaseKernels } from "../math/products.ts";
import { figuresOf, misses, ranked } from "./budget.ts";
import { loadPredictor, type Predictor } from "../policy/predictor.ts";
import type { Result } from "./result.ts";
import { conclude, type Unjudged } from "./conclusion.ts";
import { ladder, type Rung } from "./ladder.ts";
import { DEFAULT_BUILDS, type OptimizeRequest } from "./options.ts";
import { forecast, nextToBuild, type Proposal, type SpeedForecast, type Tried } from "./search.ts";
import { type Tuning, tunings } from "./settings.ts";
import type { ModelSource } from "./sources.ts";
import { outcomeOf, type Trial, TrialRunner } from "./trials.ts";

const RACE_LIMIT_S = 20;
/** They are all in memory at once, beside the baseline. */
const FINALISTS = 3;
/** Other settings of the leader are raced too, unless they are predicted to be this much slower. */
const MAX_SLOWDOWN = 1.25;
const MAX_TUNINGS = 2;

/** One search: predict every rung, build the most promising, learn from it, and go on. */
export class Run {
  #predictor!: Predictor;
  #drift!: Drift;
  #runner!: TrialRunner;
  #trials: Trial[] = [];
  #rungs: Rung[] = [];
  #owners = new Map<Rung, ModelSource>();

  constructor(
    private request: OptimizeRequest,
    private sources: ModelSource[],
    private questions: Question[],
  ) {
  }

  async result(): Promise<Omit<Result, "report">> {
    const { request } = this;
    await this.#tryAnchors();
    const candidates = await this.#gatherRungs();
    await this.#search(request.max_builds ?? DEFAULT_BUILDS, true);
    await this.#tune();
    const met = !this.#missed();
    let standings = await this.#race();
    // The race may show the leader to be too slow after all, and that earns one more build.
    if (met && this.#missed() && await this.#search(1, false)) standings = await this.#race();
    const result = conclude(
      this.#trials.map((trial) => this.#outcome(trial)),
      0,
      request.budget,
      standings.tied,
    );
    const load = describeLoad(standings.load);
    if (load) {
      result.warnings.push(
        `During the timing ${load}. Run again with --remeasure when it is quiet.`,
      );
    }
    return {
      ...result,
      candidates,
      workload: request.workload,
      host: await knownHost(),
      provenance: this.#predictor.provenance,
    };
  }

  /** Measures each source in its most precise form that fits. The first is the baseline. */
  async #tryAnchors(): Promise<void> {
    const { request, sources } = this;
    const { text, window, threads, max_tokens: maxTokens = DEFAULT_TEXT_TOKENS } = request;
    const evaluation = { text, window, threads, maxTokens };

    const runtimes = new Set(
      sources.flatMap(({ anchors }) => anchors.map(({ recipe }) => recipe.runtime)),
    );
    await this.#learn([...runtimes]);
    const anchors = sources.map((source) => {
      const fits = (verdict: string) =>
        source.anchors.find((rung) =>
          (this.#tunings(rung)[0].prediction?.verdict ?? "fits") === verdict
        );
      const rung = fits("fits") ?? fits("tight");
      if (!rung) {
        throw new Error(
          `No form of ${source.model} fits in this machine's ${
            formatBytes(this.#predictor.host.memory_bytes)
          }`,
        );
      }
      this.#owners.set(rung, source);
      return rung;
    });
    if (sources.every(({ given }) => given)) anchors.sort((a, b) => b.bytes - a.bytes);
    const variant = await this.#owners.get(anchors[0])!.build(anchors[0].recipe);
    const evaluator = await Evaluator.open({ ...evaluation, baseline: variant });
    const { settings } = this.#tunings(anchors[0])[0];
    this.#runner = new TrialRunner(request, evaluator, { variant, settings }, this.questions);
    for (const rung of anchors) await this.#try(rung, 0);
  }

  async #gatherRungs(): Promise<number> {
    let candidates = 0;
    const { max_quality_loss, max_kl } = this.request.budget.limits;
    for (const anchor of this.#tried()) {
      // Compression will not mend a model that is too poor as it is.
      if (misses(anchor.figures, { max_quality_loss, max_kl }).length) continue;
      const source = this.#owners.get(anchor.rung)!;
      const rungs = (await source.rungs()).filter(({ bytes }) => bytes < anchor.rung.bytes);
      candidates += rungs.length;
      for (const rung of rungs) this.#owners.set(rung, source);
      for (const group of Map.groupBy(rungs, ({ recipe }) => recipe.runtime).values()) {
        this.#rungs.push(
          ...ladder(group, (rung) => this.#speeds(rung).decode_ms_per_token),
        );
      }
    }
    note(`Predicted ${candidates} variants`);
    return candidates;
  }

  /** Gives whether it built anything. `everyRuntime` keeps a build for a runtime that had none. */
  async #search(builds: number, everyRuntime: boolean): Promise<boolean> {
    const { budget } = this.request;
    const before = this.#trials.length;
    for (let left = builds; left > 0; left--) {
      const tried = this.#tried();
      const speeds = new Map(this.#rungs.map((rung) => [rung, this.#speeds(rung)]));
      const speedsOf = (rung: Rung) => speeds.get(rung)!;
      const rungs = this.#rungs.filter((rung) =>
        speedsOf(rung).peak_memory_bytes <= this.#predictor.host.memory_bytes
      );
      const unseen = rungs.filter(({ recipe }) =>
        everyRuntime &&
        !tried.slice(before).some(({ rung }) => rung.recipe.runtime === recipe.runtime)
      );
      const otherRuntime: Proposal | undefined =
        ranked(forecast(unseen, tried, speedsOf), ({ figures }) => figures, budget)[0];
      const promising = nextToBuild(rungs, tried, speedsOf, budget);
      const lastBuild = left === 1 && this.#trials.length > before &&
        !this.#missed();
      const next = lastBuild ? otherRuntime ?? promising : promising ?? otherRuntime;
      if (!next) break;
      await this.#try(next.rung, next.figures.loss);
    }
    return this.#trials.length > before;
  }

  async #tune(): Promise<void> {
    const [leader] = this.#bestFirst();
    if (!leader) return;
    const all = this.#tunings(leader.rung);
    const ms = ({ prediction }: Tuning) => prediction?.decode_ms_per_token ?? 0;
    const others = all.filter((tuning) =>
      JSON.stringify(tuning.settings) !== JSON.stringify(leader.tuning.settings) &&
      ms(tuning) <= MAX_SLOWDOWN * ms(all[0])
    );
    for (const tuning of others.slice(0, MAX_TUNINGS)) {
      await this.#try(leader.rung, leader.expectedLoss, tuning);
    }
  }

  /** Times the baseline and the finalists in turns. Gives which trials tie, by their indexes. */
  async #race(): Promise<{ tied: (a: number, b: number) => boolean; load: HostLoad }> {
    await releaseKernels();
    this.#runner.evaluator.release();
    const [baseline] = this.#trials;
    const field = [
      baseline,
      ...this.#bestFirst().filter((trial) => trial !== baseline).slice(0, FINALISTS),
    ];
    const entrants = field.map(({ variant, tuning, timing }) => ({
      variant,
      settings: tuning.settings,
      memoryBytes: timing.peak_memory_bytes,
    }));
    const { results, host_load } = await race(entrants, this.request.workload, {
      timeLimitS: RACE_LIMIT_S,
    });
    field.forEach((trial, lane) => trial.timing = results[lane].measured);
    await this.#learn();
    const laneOf = (index: number) => field.indexOf(this.#trials[index]);
    return { tied: (a, b) => results[laneOf(a)]?.tied_with.includes(laneOf(b)), load: host_load };
  }

  #bestFirst(): Trial[] {
    return ranked(
      this.#trials.filter(({ check }) => !check.fault),
      (trial) => figuresOf(this.#outcome(trial)),
      this.request.budget,
    );
  }

  async #try(rung: Rung, expectedLoss: number, tuning = this.#tunings(rung)[0]): Promise<void> {
    note(`Trying ${rung.model}, ${describeRecipe(rung.recipe)}`);
    const variant = await this.#owners.get(rung)!.build(rung.recipe);
    await releaseKernels();
    const evidence = await this.#runner.examine(variant, tuning.settings);
    this.#trials.push({ rung, variant, tuning, expectedLoss, ...evidence });
    const { timing, quality } = evidence;
    note(
      `  ${timing.decode_ms_per_token} ms a token, ${formatPercent(quality.quality_loss!)} loss`,
    );
    await this.#learn();
  }

  /** Takes in all that has been measured so far. */
  async #learn(probe: RuntimeName[] = []): Promise<void> {
    this.#predictor = await loadPredictor({ probe });
    this.#drift = driftOf(await hostRows());
  }

  #outcome(trial: Trial): Unjudged {
    return outcomeOf(trial, this.request.workload, this.#drift);
  }

  #tunings(rung: Rung): Tuning[] {
    return tunings(rung, this.#predictor, this.request);
  }

  /** Where the policy knows no such architecture, speed and memory are taken to follow the size. */
  #speeds(rung: Rung): SpeedForecast {
    const { prediction } = this.#tunings(rung)[0];
    if (prediction) return prediction;
    const source = this.#owners.get(rung);
    const { timing, variant } = this.#trials.find((trial) =>
      this.#owners.get(trial.rung) === source
    )!;
    const ratio = rung.bytes / variant.bytes;
    return {
      decode_ms_per_token: ratio * timing.decode_ms_per_token,
      first_token_ms: timing.first_token_ms,
      peak_memory_bytes: timing.peak_memory_bytes + rung.bytes - variant.bytes,
    };
  }

  #tried(): Tried[] {
    return this.#trials.map((trial) => ({
      rung: trial.rung,
      figures: figuresOf(this.#outcome(trial)),
      faulty: !!trial.check.fault,
    }));
  }

  #missed(): boolean {
    return this.#tried().every(({ figures, faulty }) =>
      faulty || misses(figures, this.request.budget.limits).length
    );
  }
}
