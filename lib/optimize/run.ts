// One run of `optimize`: the baseline and the stock file, then the search, then a race of the best.
import { InputError } from "../base/errors.ts";
import { note } from "../base/progress.ts";
import { formatBytes, formatDuration } from "../base/units.ts";
import { usableThreads } from "../host/limits.ts";
import type { HostLoad } from "../host/load.ts";
import { knownHost } from "../host/profile.ts";
import { type Drift, driftOf } from "../measure/drift.ts";
import { race } from "../measure/race.ts";
import { hostRows } from "../measure/store.ts";
import { loadPredictor, type ProbeTarget } from "../policy/predictor.ts";
import { figuresOf, misses, ranked } from "./budget.ts";
import type { Candidate } from "./candidates.ts";
import { CapacityPlanner, type ModelRun } from "./capacity.ts";
import { conclude, describeRun, type Tie, type Unjudged } from "./conclusion.ts";
import { Deadline } from "./deadline.ts";
import { Durations, RACE_LIMIT_S, usualCandidate } from "./durations.ts";
import { fieldOf, holdFinal } from "./final.ts";
import { decodeMs, Forecaster, type Tuning } from "./forecaster.ts";
import type { Inputs } from "./inputs.ts";
import { DEFAULT_BUILDS, type OptimizeRequest } from "./options.ts";
import type { Capacity, Result } from "./result.ts";
import { forecast, keptOutByNoise, nextToBuild, type Proposal, type Tried } from "./search.ts";
import { servingOf } from "./serving.ts";
import { type ModelSource, openSource } from "./sources.ts";
import { isProved, type Setup, TrafficRunner } from "./traffic.ts";
import { LONGER_TEXT, outcomeOf, type Trial, TrialRunner } from "./trials.ts";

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
  #planner: CapacityPlanner;
  /** What real servers took, by `serverKey`. */
  #capacities = new Map<string, Capacity>();
  #tie: (a: Trial, b: Trial) => Tie = () => undefined;
  #warnings = new Set<string>();

  constructor(
    private request: OptimizeRequest,
    private sources: ModelSource[],
    inputs: Inputs,
  ) {
    this.#deadline = new Deadline(60 * (request.max_minutes ?? Infinity));
    this.#runner = new TrialRunner(request, inputs);
    this.#planner = new CapacityPlanner(request.workload, request.budget.limits, inputs.contexts);
    this.#traffic = inputs.traffic && new TrafficRunner(inputs.traffic);
  }

  async result(): Promise<Omit<Result, "report">> {
    const { request } = this;
    // Any other format is seldom built, and its first trial then corrects the policy.
    await this.#learn(this.sources.map(({ runtimes: [runtime], engine }) => ({ runtime, engine })));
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
    const met = this.#isMet();
    await this.#prove(this.#trials, (leader) => this.#proveMemory(leader));
    await this.#tune();
    let final = await this.#final();
    // The final may show the leader to be too slow or large after all, and that earns one more build.
    if (met && !this.#isMet() && await this.#search(1)) final = await this.#final();
    if (final.load) {
      this.#warnings.add(
        `During the timing ${final.load}. Run again with --remeasure when it is quiet.`,
      );
    }
    note(`That took ${formatDuration(this.#deadline.elapsedS)}`);

    const trials = this.#trials;
    const result = conclude(trials.map((trial) => this.#outcome(trial)), request.budget, {
      stock: this.#stock && trials.indexOf(this.#stock),
      eligible: (index) => this.#isEligible(trials[index]),
      finalist: (index) => final.finalists.includes(trials[index]),
      tie: (a, b) => this.#tie(trials[a], trials[b]),
      weighedPruning: this.#candidates.some(({ recipe }) => recipe.prune),
    });
    const task = result.choice ? this.#bestFirst(final.finalists)[0].task : undefined;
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
    const { max_builds = DEFAULT_BUILDS, max_minutes = Infinity } = this.request;
    const { method, calibration, calibration_tokens } = this.request;
    const seconds = (builds: number) => this.#durations.run(this.sources, anchors, builds);
    const calibrates = max_builds > 0 &&
      this.sources.some((source) => this.#durations.calibrating(source));
    if (
      calibrates && !(method ?? calibration ?? calibration_tokens) &&
      !this.#deadline.allows(seconds(1))
    ) {
      this.#warnings.add(
        `--max-minutes ${max_minutes} left no time to calibrate, which loses less quality and ` +
          `needs about ${formatDuration(seconds(1))}.`,
      );
      const quick = { ...this.request, method: "quick" as const };
      this.sources = await Promise.all(
        this.sources.map((source) => source.compiler ? openSource(source.name, quick) : source),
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
      const proposals = forecast(this.#candidates, tried, (each) => this.#expected(each))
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

  #expected(candidate: Candidate) {
    const speeds = this.#forecaster.speedsUnderTraffic(candidate);
    const { layout, recipe: { runtime } } = candidate;
    const [{ settings }] = this.#forecaster.tunings(candidate);
    const run = { layout, runtime, settings, peakBytes: speeds.peak_memory_bytes };
    return { ...speeds, capacity: this.#planner.predict(run, this.#forecaster.predictor) };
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

  #final() {
    const sparesThreads = ({ tuning }: Trial) =>
      !this.request.threads && tuning.settings.threads < usableThreads();
    return holdFinal({
      yardsticks: this.#yardsticks(),
      bestFirst: () => this.#bestFirst(),
      sparesThreads,
      withAllThreads: ({ candidate, expectedLoss, tuning }) => {
        const wanted = JSON.stringify({ ...tuning.settings, threads: usableThreads() });
        const twin = this.#forecaster.tunings(candidate)
          .find(({ settings }) => JSON.stringify(settings) === wanted);
        return this.#try(candidate, expectedLoss, twin ?? { settings: JSON.parse(wanted) });
      },
      race: (field) => this.#race(field),
      prove: (finalists) =>
        this.#prove(finalists, async (leader) => {
          await this.#proveMemory(leader);
          await this.#proveP95(leader);
        }),
    });
  }

  /** Proves the leader, and then any other that takes the lead within the limits. */
  async #prove(among: Trial[], prove: (leader: Trial) => Promise<void>): Promise<void> {
    const proved = new Set<Trial>();
    for (let [leader] = this.#bestFirst(among); leader && !proved.has(leader);) {
      await prove(leader);
      proved.add(leader);
      const [next] = this.#bestFirst(among);
      if (!this.#misses(next)) leader = next;
    }
  }

  async #proveMemory(trial: Trial): Promise<void> {
    if (!this.request.max_memory || this.#capacities.has(serverKey(trial))) return;
    const { predictor } = this.#forecaster;
    const capacity = await this.#planner.measure(runOf(trial), predictor, this.#setupOf(trial));
    this.#capacities.set(serverKey(trial), capacity);
  }

  async #proveP95(trial: Trial): Promise<void> {
    if (!trial.replay || isProved(trial.replay)) return;
    note(`Proving the p95 of ${describeRun({ ...trial.variant, ...trial.tuning })}`);
    trial.replay = await this.#traffic!.tune(this.#setupOf(trial), trial.replay, this.#drift);
  }

  #setupOf(trial: Trial): Setup {
    const { workload, budget: { limits } } = this.request;
    const serving = servingOf({ choice: this.#outcome(trial), workload, limits });
    return { path: trial.variant.path, serving };
  }

  #yardsticks(): Trial[] {
    return [this.#trials[0], ...this.#stock ? [this.#stock] : []];
  }

  /** Times the field in turns, and notes which of them tie. */
  async #race(field: Trial[]): Promise<HostLoad> {
    this.#runner.release();
    const entrants = field.map(({ variant, tuning, timing }) => (
      { variant, settings: tuning.settings, memoryBytes: timing.peak_memory_bytes }
    ));
    const timeLimitS = Math.min(RACE_LIMIT_S, this.#deadline.leftS / 2);
    const { results, host_load } = await race(entrants, this.request.workload, { timeLimitS });
    field.forEach((trial, lane) => trial.timing = results[lane].measured);
    await this.#learn();
    this.#tie = (a, b) => {
      const [standing, lane] = [results[field.indexOf(a)], field.indexOf(b)];
      if (!standing?.tied_with.includes(lane)) return undefined;
      return standing.undecided.includes(lane) ? "too noisy" : "equal";
    };
    return host_load;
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
    const key = ({ model, recipe }: Candidate, own?: Tuning) =>
      JSON.stringify([model, recipe, tuning && own?.settings]);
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
    const field = fieldOf(this.#yardsticks(), this.#bestFirst());
    const raceS = this.#durations.racing(field.map(({ candidate }) => candidate));
    if (this.#deadline.allows(seconds + raceS)) return true;
    this.#warnings.add(`--max-minutes ${this.request.max_minutes} cut the search short.`);
    return false;
  }

  #bestFirst(among = this.#trials): Trial[] {
    const sound = among.filter((trial) => !trial.check.fault && this.#isEligible(trial));
    return ranked(sound, (trial) => figuresOf(this.#outcome(trial)), this.request.budget);
  }

  #misses(trial?: Trial): boolean {
    return !trial || misses(figuresOf(this.#outcome(trial)), this.request.budget.limits).length > 0;
  }

  #isMet(): boolean {
    return !this.#misses(this.#bestFirst()[0]);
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
    const capacity = this.#capacities.get(serverKey(trial)) ??
      this.#planner.predict(runOf(trial), this.#forecaster.predictor);
    return outcomeOf(trial, this.request.workload, this.#drift, capacity);
  }

  #tried(): Tried[] {
    return this.#trials.filter((trial) => this.#isEligible(trial)).map((trial) => ({
      candidate: trial.candidate,
      figures: figuresOf(this.#outcome(trial)),
      faulty: !!trial.check.fault,
    }));
  }
}

function runOf({ variant: { layout, runtime }, tuning: { settings }, timing }: Trial): ModelRun {
  return { layout, runtime, settings, peakBytes: timing.peak_memory_bytes };
}

/** Threads make little difference to a server's memory. */
function serverKey({ variant, tuning }: Trial): string {
  return JSON.stringify([variant.id, { ...tuning.settings, threads: undefined }]);
}
