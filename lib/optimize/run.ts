// One run of `optimize`: the baseline and the stock file, then the search, then a race of the best.
import { InputError } from "../base/errors.ts";
import { note } from "../base/progress.ts";
import { formatBytes, formatDuration } from "../base/units.ts";
import { describeLoad } from "../host/load.ts";
import { knownHost } from "../host/profile.ts";
import { releaseKernels } from "../math/products.ts";
import { type Drift, driftOf } from "../measure/drift.ts";
import { race } from "../measure/race.ts";
import { hostRows } from "../measure/store.ts";
import { loadPredictor, type ProbeTarget } from "../policy/predictor.ts";
import { figuresOf, misses, ranked } from "./budget.ts";
import type { Candidate } from "./candidates.ts";
import { conclude, describeRun, type Tie, type Unjudged } from "./conclusion.ts";
import { Deadline } from "./deadline.ts";
import { Durations, RACE_LIMIT_S, usualCandidate } from "./durations.ts";
import { decodeMs, Forecaster, type Tuning } from "./forecaster.ts";
import type { Inputs } from "./inputs.ts";
import { DEFAULT_BUILDS, type OptimizeRequest } from "./options.ts";
import type { Result } from "./result.ts";
import { forecast, keptOutByNoise, nextToBuild, type Proposal, type Tried } from "./search.ts";
import { servingOf } from "./serving.ts";
import { engineIn, type ModelSource, openSource } from "./sources.ts";
import { isProved, type Setup, TrafficRunner } from "./traffic.ts";
import { LONGER_TEXT, outcomeOf, type Trial, TrialRunner } from "./trials.ts";

/** They are all in memory at once, beside the baseline and the stock file. */
const FINALISTS = 2;
/** Other settings of the leader are raced too, unless they are predicted to be this much slower. */
const MAX_SLOWDOWN = 1.25;
const MAX_TUNINGS = 2;
/** The search mostly ends after so many builds: one that is near, and one that is corrected. */
const USUAL_BUILDS = 2;

export class Run {
  #forecaster!: Forecaster;
  #durations!: Durations;
  #drift!: Drift;
  #runner: TrialRunner;
  #traffic?: TrafficRunner;
  #deadline: Deadline;
  /** The first is the baseline. */
  #trials: Trial[] = [];
  #stock?: Trial;
  #candidates: Candidate[] = [];
  #warnings = new Set<string>();

  constructor(
    private request: OptimizeRequest,
    private sources: ModelSource[],
    inputs: Inputs,
  ) {
    this.#deadline = new Deadline(60 * (request.max_minutes ?? Infinity));
    this.#runner = new TrialRunner(request, inputs);
    this.#traffic = inputs.traffic && new TrafficRunner(inputs.traffic);
  }

  async result(): Promise<Omit<Result, "report">> {
    const { request } = this;
    await this.#learn(
      this.sources.flatMap((source) =>
        source.runtimes.map((runtime) => ({ runtime, engine: engineIn(source, runtime) }))
      ),
    );
    const anchors = this.sources.map((source) => this.#anchorOf(source));
    await this.#plan(anchors);
    for (const anchor of anchors) await this.#try(anchor, 0);
    await this.#tryStock(anchors);
    const builds = request.max_builds ?? DEFAULT_BUILDS;
    for (const anchor of builds ? this.#tried().slice(0, anchors.length) : []) {
      await this.#gatherCandidates(anchor);
    }
    await this.#search(builds);
    await this.#scoreMoreText();
    await this.#tune();
    const met = this.#isMet();
    let tie = await this.#race();
    await this.#prove();
    // The race may show the leader to be too slow after all, and that earns one more build.
    if (met && !this.#isMet() && await this.#search(1)) {
      tie = await this.#race();
      await this.#prove();
    }
    note(`That took ${formatDuration(this.#deadline.elapsedS)}`);

    const trials = this.#trials;
    const result = conclude(trials.map((trial) => this.#outcome(trial)), request.budget, {
      stock: this.#stock && trials.indexOf(this.#stock),
      eligible: (index) => this.#isEligible(trials[index]),
      tie: (a, b) => tie(trials[a], trials[b]),
      searched: builds > 0,
    });
    const task = result.choice ? this.#bestFirst()[0].task : undefined;
    return {
      ...result,
      ...task && { task },
      warnings: [
        ...result.warnings,
        ...this.#warnings,
        ...task?.warnings ?? [],
        ...result.choice?.replay?.warnings ?? [],
      ],
      candidates: this.#candidates.length,
      workload: request.workload,
      host: await knownHost(),
      provenance: this.#forecaster.predictor.provenance,
    };
  }

  #anchorOf({ model, anchors }: ModelSource): Candidate {
    const anchor = this.#forecaster.firstThatFits(anchors);
    if (anchor) return anchor;
    const memory = formatBytes(this.#forecaster.predictor.host.memory_bytes);
    throw new Error(`No form of ${model} fits in this machine's ${memory}`);
  }

  /** Says how long the run will take, and gives up calibration if there is no time for it. */
  async #plan(anchors: Candidate[]): Promise<void> {
    const { max_builds = DEFAULT_BUILDS, max_minutes = Infinity, method, calibration } =
      this.request;
    const seconds = (builds: number) => this.#durations.run(this.sources, anchors, builds);
    const calibrates = max_builds > 0 &&
      this.sources.some((source) => this.#durations.calibrating(source));
    if (calibrates && !method && !calibration && !this.#deadline.allows(seconds(1))) {
      this.#warnings.add(
        `--max-minutes ${max_minutes} left no time to calibrate, which loses less quality and ` +
          `needs about ${formatDuration(seconds(1))}.`,
      );
      const quick = { ...this.request, method: "quick" as const };
      this.sources = await Promise.all(
        this.sources.map((source) =>
          source.compiler ?? source.ggufCompiler ? openSource(source.name, quick) : source
        ),
      );
    }
    const usualS = Math.min(60 * max_minutes, seconds(Math.min(USUAL_BUILDS, max_builds)));
    const time = formatDuration(Math.max(seconds(0), usualS));
    note(`This will take about ${time}, or less if earlier runs did part of it`);
    if (!this.#deadline.allows(seconds(0))) {
      note("That is over --max-minutes, since the baseline and the stock file are always measured");
    }
  }

  /** On llama.cpp as the yardstick, and on the engine that is searched as a free candidate. */
  async #tryStock(anchors: Candidate[]): Promise<void> {
    const given = this.sources.find(({ stock }, index) => stock === anchors[index]);
    const { stock, runtimes } = given ?? this.sources[0];
    if (!given && this.request.max_builds === 0) return;
    if (!stock || !this.#forecaster.firstThatFits([stock])) return;
    const loss = Math.expm1(stock.predictedKl);
    try {
      this.#stock = await this.#try({ ...stock, engine: "llama.cpp" }, loss);
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      return void this.#warnings.add(`There is no stock file to compare with: ${error.message}`);
    }
    if (runtimes.includes(stock.recipe.runtime)) await this.#try(stock, loss);
  }

  async #gatherCandidates({ candidate: anchor, figures }: Tried): Promise<void> {
    const { max_quality_loss, max_kl } = this.request.budget.limits;
    // Compression will not mend a model that is too poor as it is.
    if (misses(figures, { max_quality_loss, max_kl }).length) return;
    const source = this.#sourceOf(anchor);
    const seconds = this.#durations.calibrating(source);
    if (!this.#hasTime(seconds + this.#seconds(usualCandidate(source)))) return;
    const all = await this.#deadline.spend(seconds, () => source.candidates());
    this.#candidates.push(...all.filter(({ bytes }) => bytes < anchor.bytes));
  }

  /** Gives whether it built anything. */
  async #search(builds: number): Promise<boolean> {
    const before = this.#trials.length;
    for (let left = builds; left > 0; left--) {
      const tried = this.#tried();
      const proposals = forecast(
        this.#candidates,
        tried,
        (each) => this.#forecaster.speedsUnderTraffic(each),
      )
        .filter(({ figures }) =>
          figures.memoryBytes <= this.#forecaster.predictor.host.memory_bytes
        );
      const inTime = ({ candidate }: Proposal) => this.#hasTime(this.#seconds(candidate));
      let next = nextToBuild(proposals, tried, this.request.budget);
      if (next && !inTime(next)) {
        next = nextToBuild(proposals.filter(inTime), tried, this.request.budget);
      }
      if (!next) break;
      await this.#try(next.candidate, next.figures.loss);
    }
    return this.#trials.length > before;
  }

  async #scoreMoreText(): Promise<void> {
    if (this.request.max_tokens !== undefined) return;
    const figures = (trial: Trial) => figuresOf(this.#outcome(trial));
    const trial = keptOutByNoise(this.#bestFirst(), figures, this.request.budget, LONGER_TEXT);
    const seconds = ({ candidate }: Trial) => LONGER_TEXT * this.#durations.scoring(candidate);
    if (trial && this.#hasTime(seconds(this.#trials[0]) + seconds(trial))) {
      await this.#runner.scoreMoreText(trial);
    }
  }

  async #tune(): Promise<void> {
    const [leader] = this.#bestFirst();
    if (!leader) return;
    const { candidate, expectedLoss } = leader;
    const all = this.#forecaster.tunings(candidate);
    const others = all.filter((tuning) =>
      !this.#trialOf(candidate, tuning) && decodeMs(tuning) <= MAX_SLOWDOWN * decodeMs(all[0])
    );
    for (const tuning of others.slice(0, MAX_TUNINGS)) {
      if (this.#hasTime(this.#seconds(candidate))) await this.#try(candidate, expectedLoss, tuning);
    }
  }

  /** Proves the leader's p95, and then that of any other that takes the lead within the limits. */
  async #prove(): Promise<void> {
    let [leader] = this.#bestFirst();
    while (leader?.replay && !isProved(leader.replay)) {
      note(`Proving the p95 of ${describeRun({ ...leader.variant, ...leader.tuning })}`);
      leader.replay = await this.#traffic!.tune(this.#setupOf(leader), leader.replay, this.#drift);
      if (this.#isMet()) [leader] = this.#bestFirst();
    }
  }

  #setupOf(trial: Trial): Setup {
    const { workload, budget: { limits } } = this.request;
    const serving = servingOf({ choice: this.#outcome(trial), workload, limits });
    return { path: trial.variant.path, serving };
  }

  #field(): Trial[] {
    const fixed = [...new Set([this.#trials[0], this.#stock ?? this.#trials[0]])];
    return [
      ...fixed,
      ...this.#bestFirst().filter((trial) => !fixed.includes(trial)).slice(0, FINALISTS),
    ];
  }

  /** Times the baseline, the stock file and the finalists in turns. Gives which of them tie. */
  async #race(): Promise<(a: Trial, b: Trial) => Tie> {
    await releaseKernels();
    this.#runner.release();
    const field = this.#field();
    const entrants = field.map(({ variant, tuning, timing }) => (
      { variant, settings: tuning.settings, memoryBytes: timing.peak_memory_bytes }
    ));
    const timeLimitS = Math.min(RACE_LIMIT_S, this.#deadline.leftS / 2);
    const { results, host_load } = await race(entrants, this.request.workload, { timeLimitS });
    field.forEach((trial, lane) => trial.timing = results[lane].measured);
    const load = describeLoad(host_load);
    if (load) {
      this.#warnings.add(`During the timing ${load}. Run again with --remeasure when it is quiet.`);
    }
    await this.#learn();
    return (a, b) => {
      const [standing, lane] = [results[field.indexOf(a)], field.indexOf(b)];
      if (!standing?.tied_with.includes(lane)) return undefined;
      return standing.undecided.includes(lane) ? "too noisy" : "equal";
    };
  }

  async #try(
    candidate: Candidate,
    expectedLoss: number,
    tuning = this.#forecaster.tunings(candidate)[0],
  ): Promise<Trial> {
    const known = this.#trialOf(candidate, tuning);
    if (known) return known;
    const trial = await this.#deadline.spend(
      this.#seconds(candidate),
      () => this.#runner.run(this.#sourceOf(candidate), { candidate, tuning, expectedLoss }),
    );
    trial.replay = await this.#traffic?.sample(this.#setupOf(trial), this.#drift);
    this.#trials.push(trial);
    await this.#learn();
    return trial;
  }

  /** With any settings, unless a tuning is given. */
  #trialOf(candidate: Candidate, tuning?: Tuning): Trial | undefined {
    const key = ({ model, recipe, stock }: Candidate, own?: Tuning) =>
      JSON.stringify([model, recipe, stock, tuning && own?.settings]);
    return this.#trials.find((trial) =>
      key(trial.candidate, trial.tuning) === key(candidate, tuning)
    );
  }

  /** Takes in all that has been measured so far. */
  async #learn(probe: ProbeTarget[] = []): Promise<void> {
    this.#forecaster = new Forecaster(await loadPredictor({ probe }), this.request, this.#trials);
    this.#durations = new Durations(this.#forecaster, await knownHost());
    this.#drift = driftOf(await hostRows());
  }

  /** To build a candidate and try it. */
  #seconds(candidate: Candidate): number {
    const buildS = this.#durations.building(candidate, this.#sourceOf(candidate));
    return (this.#trialOf(candidate) ? 0 : buildS) + this.#durations.trying(candidate);
  }

  /** Whether a step still leaves time for the race. */
  #hasTime(seconds: number): boolean {
    const raceS = this.#durations.racing(this.#field().map(({ candidate }) => candidate));
    if (this.#deadline.allows(seconds + raceS)) return true;
    this.#warnings.add(`--max-minutes ${this.request.max_minutes} cut the search short.`);
    return false;
  }

  #bestFirst(): Trial[] {
    const sound = this.#trials.filter((trial) => !trial.check.fault && this.#isEligible(trial));
    return ranked(sound, (trial) => figuresOf(this.#outcome(trial)), this.request.budget);
  }

  #isMet(): boolean {
    return this.#tried().some(({ figures, faulty }) =>
      !faulty && !misses(figures, this.request.budget.limits).length
    );
  }

  /** The stock file is measured on llama.cpp even for a user who will run nothing there. */
  #isEligible(trial: Trial): boolean {
    const { runtime = trial.variant.runtime, engine = "llama.cpp" } = this.request;
    return trial !== this.#stock || trial === this.#trials[0] ||
      (runtime === trial.variant.runtime && engine === "llama.cpp");
  }

  #sourceOf({ model }: Candidate): ModelSource {
    return this.sources.find((source) => source.model === model)!;
  }

  #outcome(trial: Trial): Unjudged {
    return outcomeOf(trial, this.request.workload, this.#drift);
  }

  #tried(): Tried[] {
    return this.#trials.filter((trial) => this.#isEligible(trial)).map((trial) => ({
      candidate: trial.candidate,
      figures: figuresOf(this.#outcome(trial)),
      faulty: !!trial.check.fault,
    }));
  }
}
