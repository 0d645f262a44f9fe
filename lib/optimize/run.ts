// One run of `optimize`: the stock file and the baseline, the search, a race of the best, and chats.
import { GpuError, InputError } from "../base/errors.ts";
import { note } from "../base/progress.ts";
import { formatBytes, formatDuration } from "../base/units.ts";
import { usableThreads } from "../host/limits.ts";
import type { HostLoad } from "../host/load.ts";
import { knownHost } from "../host/profile.ts";
import { type Drift, driftOf } from "../measure/drift.ts";
import { type Entrant, race } from "../measure/race.ts";
import { type TypeTimes, typeTimes } from "../measure/type_times.ts";
import { hostRows } from "../measure/store.ts";
import { loadPredictor, type ProbeTarget } from "../policy/predictor.ts";
import { mayUseGpu } from "../variant/device.ts";
import { STOCK_METHOD } from "../variant/stock.ts";
import { withEngine } from "../variant/target.ts";
import { costOf } from "./budget.ts";
import type { Candidate } from "./candidates.ts";
import { keptOutByMemory } from "./capacity.ts";
import { type Chatted, holdChats } from "./chats.ts";
import { conclude, describeRun, type Tie, type Unjudged } from "./conclusion.ts";
import { Deadline } from "./deadline.ts";
import { type GpuSearch, isOnGpu, onFasterDevice } from "./devices.ts";
import { looksForDraft } from "./draft_search.ts";
import { Durations, RACE_LIMIT_S, usualCandidate } from "./durations.ts";
import { fieldOf, holdFinal } from "./final.ts";
import { decodeMs, Forecaster } from "./forecaster.ts";
import type { Inputs } from "./inputs.ts";
import { DEFAULT_BUILDS, type OptimizeRequest } from "./options.ts";
import { Proofs } from "./proofs.ts";
import type { Result } from "./result.ts";
import {
  forecast,
  isWorthBuilding,
  keptOutByNoise,
  LARGE_GAIN,
  nextToBuild,
  type Proposal,
} from "./search.ts";
import { type ModelSource, openSource } from "./sources.ts";
import { Standings } from "./standings.ts";
import { StockEntry } from "./stock_entry.ts";
import { LONGER_TEXT, type Trial, TrialRunner } from "./trials.ts";

/** Other settings of the leader are raced too, unless they are predicted to be this much slower. */
const MAX_SLOWDOWN = 1.25;
const MAX_TUNINGS = 2;
/** The search mostly ends after so many builds: one that is near, and one that is corrected. */
const USUAL_BUILDS = 2;
/** A variant that is so many times as costly as the leader will not make that up in the final. */
const HOPELESS = 1.25;
/** The same for chats, which follow a fair race. */
const HOPELESS_ON_CHATS = 1.1;
/** A baseline with no chance still races, for a truer ratio, if a round takes no longer than this. */
const CHEAP_ROUND_S = 2;
/** A longer text is scored for any gain if it takes no longer than this. */
const CHEAP_SCORING_S = 30;
/** A smaller model's step is not bound by its weights. */
const LEAST_TIMED_PARAMETERS = 2 ** 25;
/** For one client: a plain step, and one that checks a draft's guesses. */
const DRAFTED_STEP_TOKENS = [1, 4];

export class Run {
  #forecaster!: Forecaster;
  #durations!: Durations;
  #drift!: Drift;
  #runner: TrialRunner;
  #proofs: Proofs;
  #deadline: Deadline;
  #standings: Standings;
  #stock?: StockEntry;
  #typeTimes?: TypeTimes;
  #chats = new Map<Trial, Chatted>();
  #decidesByChats = false;
  #candidates: Candidate[] = [];
  #tie: (a: Trial, b: Trial) => Tie = () => undefined;
  #warnings = new Set<string>();

  constructor(
    private request: OptimizeRequest,
    private sources: ModelSource[],
    inputs: Inputs,
    private gpu?: GpuSearch,
  ) {
    this.#deadline = new Deadline(60 * (request.max_minutes ?? Infinity));
    this.#standings = new Standings(request, (trial) => this.#outcome(trial));
    this.#runner = new TrialRunner(request, inputs);
    const learned = () => ({ predictor: this.#forecaster.predictor, drift: this.#drift });
    this.#proofs = new Proofs(request, inputs, this.#standings, learned);
  }

  get #trials(): Trial[] {
    return this.#standings.trials;
  }

  async result(): Promise<Omit<Result, "report">> {
    const { request } = this;
    // Any other format is seldom built, and its first trial then corrects the policy.
    await this.#learn(this.sources.map(({ runtimes: [runtime], engine }) => ({ runtime, engine })));
    const anchors = this.sources.map((source) => this.#anchorOf(source));
    await this.#plan(anchors);
    const stock = await this.#buildStock(anchors);
    for (const anchor of anchors) await this.#try(anchor, 0);
    if (stock) await this.#tryStock(stock);
    for (const trial of [...this.#trials]) await this.#tryOnGpu(trial);
    const builds = request.max_builds ?? DEFAULT_BUILDS;
    for (const anchor of builds ? this.#trials.slice(0, anchors.length) : []) {
      await this.#gatherCandidates(anchor);
    }
    await this.#search(builds);
    await this.#scoreMoreText();
    const met = this.#isMet();
    await this.#proofs.proveMemory(this.#trials);
    await this.#shrinkCache();
    await this.#tune();
    let final = await this.#final();
    // The final may show the leader to be too slow or large after all, and that earns one more build.
    if (met && !this.#isMet() && await this.#search(1)) final = await this.#final();
    if (final.load) {
      this.#warnings.add(
        `During the timing ${final.load}. Run again with --remeasure when it is quiet.`,
      );
    }
    await this.#timeChats(final.finalists);
    note(`That took ${formatDuration(this.#deadline.elapsedS)}`);
    return await this.#conclusion(final.finalists);
  }

  /** The best of what has been measured, at any moment of `result`. Nothing before the baseline. */
  async soFar(): Promise<Omit<Result, "report"> | undefined> {
    if (!this.#trials.length) return undefined;
    this.#warnings.add(
      "The search was stopped, so this is the best so far, and its limits may not have been proved. " +
        "The same command goes on from here.",
    );
    return await this.#conclusion([...this.#trials]);
  }

  async #conclusion(finalists: Trial[]): Promise<Omit<Result, "report">> {
    const { request } = this;
    const peer = this.#stock?.peer;
    const trials = [...new Set([...this.#trials, ...peer ? [peer] : []])];
    const outcomes = trials.map((trial) => this.#outcome(trial));
    const result = conclude(outcomes, request.budget, {
      stock: this.#stock && trials.indexOf(this.#stock.trial),
      peer: peer && trials.indexOf(peer),
      eligible: (index) => this.#standings.isEligible(trials[index]),
      finalist: (index) => finalists.includes(trials[index]),
      tie: (a, b) => this.#tie(trials[a], trials[b]),
      chatMs: (index) => {
        const chatted = this.#decidesByChats ? this.#chats.get(trials[index]) : undefined;
        return (chatted?.draft ?? chatted?.chat)?.ms_per_token;
      },
      weighedPruning: this.#candidates.some(({ recipe }) => recipe.prune),
    });
    const winner =
      trials[outcomes.findIndex(({ measured }) => measured === result.choice?.measured)];
    const { draft, reasons = [], warnings = [] } = this.#chats.get(winner) ?? {};
    const task = winner?.task;
    return {
      ...result,
      ...task && { task },
      ...draft && { draft },
      reasons: [...result.reasons, ...reasons],
      warnings: [
        ...result.warnings,
        ...warnings,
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

  /** Before all else, so that there is something to serve meanwhile. Gives it on its default engine. */
  async #buildStock(anchors: Candidate[]): Promise<Candidate | undefined> {
    const given = this.sources.find(({ stock }, index) => stock === anchors[index]);
    const source = given ?? this.sources[0];
    const { stock } = source;
    if (!given && this.request.max_builds === 0) return;
    if (!stock || !this.#forecaster.firstThatFits([stock])) return;
    try {
      if (!given) note(`Making the stock Q4_K_M file of ${stock.model}`);
      const seconds = this.#durations.building(stock, source);
      const variant = await this.#deadline.spend(seconds, () => source.build(stock));
      if (!given) note(`  It is ready to serve: lathe serve ${variant.path}`);
      return { ...stock, engine: (await withEngine(variant, { threads: 1 })).engine };
    } catch (error) {
      return this.#goWithoutStock(error);
    }
  }

  async #tryStock(stock: Candidate): Promise<void> {
    const trial = await this.#try(stock, Math.expm1(stock.predictedKl))
      .catch((error) => this.#goWithoutStock(error));
    if (!trial) return;
    const candidate = this.#forecaster.firstThatFits([{ ...stock, engine: "llama.cpp" }]);
    const peer = candidate && { candidate, tuning: this.#forecaster.tunings(candidate)[0] };
    this.#stock = new StockEntry(trial, peer);
    if (peer && [stock.engine, this.#sourceOf(stock).engine].includes("llama.cpp")) {
      await this.#stock.tryPeer(this.#try.bind(this));
    }
  }

  #goWithoutStock(error: unknown): undefined {
    if (!(error instanceof InputError)) throw error;
    this.#warnings.add(`There is no stock file to compare with: ${error.message}`);
  }

  /** The same variant again. If it is the stock file and faster there, that is the yardstick. */
  async #tryOnGpu(onCpu: Trial): Promise<void> {
    if (!this.gpu || !mayUseGpu(onCpu.variant, {})) return;
    const { settings } = this.gpu;
    const [candidate, tuning] = [{ ...onCpu.candidate, engine: settings.engine }, { settings }];
    try {
      const trial = await this.#try(candidate, onCpu.expectedLoss, tuning);
      const stock = this.#stock?.trial;
      if (trial.variant.id !== stock?.variant.id || trial.check.fault) return;
      if (trial.timing.decode_ms_per_token >= stock.timing.decode_ms_per_token) return;
      this.#stock = new StockEntry(trial, { candidate, tuning });
      await this.#stock.tryPeer(this.#try.bind(this));
    } catch (error) {
      if (!(error instanceof GpuError)) throw error;
      const name = describeRun({ ...onCpu.variant, settings });
      this.#warnings.add(`${error.message}. So ${name} is left out.`);
    }
  }

  async #gatherCandidates(trial: Trial): Promise<void> {
    // Compression will not mend a model that is too poor as it is.
    if (this.#standings.losesTooMuch(trial)) return;
    const anchor = trial.candidate;
    const source = this.#sourceOf(anchor);
    const seconds = this.#durations.calibrating(source);
    if (!this.#hasTime(seconds + this.#seconds(usualCandidate(source)))) return;
    await this.#timeTypes(source);
    const all = await this.#deadline.spend(seconds, () => source.candidates(this.#typeTimes));
    this.#candidates.push(...all.filter(({ bytes }) => bytes < anchor.bytes));
  }

  /** Under a limit on memory, bytes are what the solver must save. */
  async #timeTypes({ engine, compiler }: ModelSource): Promise<void> {
    const { budget, workload: { concurrency }, threads = usableThreads(), remeasure } =
      this.request;
    if (engine !== "lathe" || (compiler?.source.parameters ?? 0) < LEAST_TIMED_PARAMETERS) return;
    if (budget.objective === "memory" || budget.limits.max_memory_bytes !== undefined) return;
    const stepTokens = concurrency > 1 ? [concurrency] : DRAFTED_STEP_TOKENS;
    this.#typeTimes ??= await typeTimes(threads, stepTokens, { remeasure });
    await this.#learn();
  }

  /** Gives whether it built anything. */
  async #search(builds: number): Promise<boolean> {
    const before = this.#trials.length;
    for (let left = builds; left > 0; left--) {
      const tried = this.#standings.tried();
      const proposals = forecast(this.#candidates, tried, (each) => this.#expected(each))
        .filter(({ figures }) =>
          figures.memoryBytes <= this.#forecaster.predictor.host.memory_bytes
        );
      const inTime = ({ candidate }: Proposal) => this.#hasTime(this.#seconds(candidate));
      let next = nextToBuild(proposals, tried, this.request.budget);
      if (next && !inTime(next)) {
        next = nextToBuild(proposals.filter(inTime), tried, this.request.budget);
      }
      if (!next || !this.#isWorthWaiting(next)) break;
      await this.#tryOnGpu(await this.#try(next.candidate, next.figures.loss));
    }
    return this.#trials.length > before;
  }

  #isWorthWaiting({ candidate, figures }: Proposal): boolean {
    const { request, request: { budget: { objective } } } = this;
    const held = this.#standings.winner();
    if (request.max_builds || held?.variant.method !== "calibrated") return true;
    const isWorth = isWorthBuilding({
      gain: this.#standings.cost(held) / costOf(figures, objective),
      endS: this.#deadline.elapsedS + this.#seconds(candidate) + this.#finalSeconds(),
      limitS: 60 * (request.max_minutes ?? Infinity),
      trainsDraft: looksForDraft(request, held.variant),
    });
    if (!isWorth) note("A further build would gain little for its time. --max-minutes allows more");
    return isWorth;
  }

  #expected(candidate: Candidate) {
    const onCpu = this.#forecaster.speedsUnderTraffic(candidate);
    const speeds = onFasterDevice(onCpu, candidate, this.#trials);
    const { layout, recipe: { runtime } } = candidate;
    const [{ settings }] = this.#forecaster.tunings(candidate);
    const run = { layout, runtime, settings, peakBytes: speeds.peak_memory_bytes };
    return { ...speeds, capacity: this.#proofs.predictCapacity(run) };
  }

  async #scoreMoreText(): Promise<void> {
    if (this.request.max_tokens !== undefined) return;
    const standings = this.#standings;
    const trial = keptOutByNoise(
      standings.bestFirst(),
      standings.figures,
      this.request.budget,
      LONGER_TEXT,
    );
    const seconds = ({ candidate }: Trial) => LONGER_TEXT * this.#durations.scoring(candidate);
    if (!trial) return;
    const allS = seconds(this.#trials[0]) + seconds(trial);
    const [leader] = this.#standings.bestFirst();
    const gainsMuch = !standings.meetsLimits(leader) ||
      standings.cost(leader) > LARGE_GAIN * standings.cost(trial);
    if ((gainsMuch || allS <= CHEAP_SCORING_S) && this.#hasTime(allS)) {
      await this.#runner.scoreMoreText(trial);
    }
  }

  /** Gives an 8-bit cache to the best variant that only its memory keeps from winning. */
  async #shrinkCache(): Promise<void> {
    const trial = keptOutByMemory(
      this.#standings.bestFirst(),
      this.#standings.figures,
      this.request.budget,
      (trial) => this.#proofs.savedByEightBitCache(trial),
    );
    if (!trial || !this.#hasTime(this.#seconds(trial.candidate))) return;
    const settings = { ...trial.tuning.settings, cache_type: "q8_0" as const };
    await this.#try(trial.candidate, trial.expectedLoss, { settings });
  }

  async #tune(): Promise<void> {
    const [leader] = this.#standings.bestFirst();
    if (!leader || isOnGpu(leader)) return;
    const { candidate, expectedLoss } = leader;
    const all = this.#forecaster.tunings(candidate);
    const others = all.filter((tuning) =>
      !this.#standings.find(candidate, tuning) &&
      decodeMs(tuning) <= MAX_SLOWDOWN * decodeMs(all[0])
    );
    for (const tuning of others.slice(0, MAX_TUNINGS)) {
      if (this.#hasTime(this.#seconds(candidate))) await this.#try(candidate, expectedLoss, tuning);
    }
  }

  async #final() {
    const sparesThreads = ({ tuning }: Trial) =>
      !this.request.threads && tuning.settings.threads < usableThreads();
    const final = await holdFinal({
      yardsticks: this.#yardsticks(),
      bestFirst: () => this.#standings.hopefuls(HOPELESS),
      sparesThreads,
      withAllThreads: ({ candidate, expectedLoss, tuning }) => {
        const wanted = JSON.stringify({ ...tuning.settings, threads: usableThreads() });
        const twin = this.#forecaster.tunings(candidate)
          .find(({ settings }) => JSON.stringify(settings) === wanted);
        return this.#try(candidate, expectedLoss, twin ?? { settings: JSON.parse(wanted) });
      },
      race: (field) => this.#race(field),
      prove: (finalists) => this.#proofs.proveLimits(finalists),
    });
    if (this.#stock?.isPeerFaster) {
      final.finalists.push(await this.#stock.tryPeer(this.#try.bind(this)));
      await this.#proofs.proveLimits(final.finalists);
    }
    return final;
  }

  async #timeChats(finalists: Trial[]): Promise<void> {
    const { request, request: { budget: { objective } } } = this;
    const leader = this.#standings.winner(finalists);
    if (!leader) return;
    const chatsS = this.#durations.chatting(leader.candidate);
    if (!request.draft && (request.max_builds === 0 || !this.#deadline.allows(chatsS))) return;
    // Only the leader's limits on memory and p95 have been proved.
    const isOpen = ["speed", "oes"].includes(objective) && !request.max_memory && !request.requests;
    const rival = isOpen && this.#standings.hopefuls(HOPELESS_ON_CHATS, finalists)
      .find((each) => each !== leader && this.#standings.meetsLimits(each));
    this.#chats = await holdChats({
      request,
      contenders: rival ? [leader, rival] : [leader],
      stock: this.#stock?.trial,
      built: this.#trials.map(({ variant }) => variant),
      drift: this.#drift,
      seconds: Math.max(0, this.#deadline.leftS - chatsS),
    });
    this.#decidesByChats = !!rival;
  }

  #yardsticks(): Trial[] {
    const [baseline] = this.#trials;
    const isCheap = this.#durations.round(baseline.candidate) <= CHEAP_ROUND_S;
    return [
      ...new Set([isCheap || !this.#stock ? [baseline] : [], this.#stock?.trials ?? []].flat()),
    ];
  }

  /** Times the field in turns, and notes which of them tie. */
  async #race(field: Trial[]): Promise<HostLoad> {
    this.#runner.release();
    const entrants = field.map(({ variant, tuning, timing }): Entrant => (
      { variant, settings: tuning.settings, memoryBytes: timing.peak_memory_bytes }
    ));
    const guest = this.#stock?.guest;
    if (guest) entrants.push(guest);
    const timeLimitS = Math.min(RACE_LIMIT_S, this.#deadline.leftS / 2);
    const { results, host_load } = await race(entrants, this.request.workload, { timeLimitS });
    field.forEach((trial, lane) => trial.timing = results[lane].measured);
    if (guest) this.#stock!.guestTiming = results.at(-1)!.measured;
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
    const known = this.#standings.find(candidate, tuning);
    if (known) return known;
    // Durations are predicted for the CPU alone.
    const onGpu = !!tuning.settings.gpu_layers;
    const cannotWin = !onGpu && this.#isFarSlowerThanStock(candidate);
    const attempt = { candidate, tuning, expectedLoss, cannotWin };
    const run = () => this.#runner.run(this.#sourceOf(candidate), attempt);
    const trial = await (onGpu ? run() : this.#deadline.spend(this.#seconds(candidate), run));
    await this.#proofs.sampleTraffic(trial);
    this.#trials.push(trial);
    await this.#learn();
    return trial;
  }

  /** Should it come to lead after all, the race times it well. */
  #isFarSlowerThanStock(candidate: Candidate): boolean {
    const { stock } = this.#sourceOf(candidate);
    const [own, other] = [candidate, stock ?? candidate].map((each) => this.#durations.round(each));
    return own > Math.max(CHEAP_ROUND_S, 2 * other);
  }

  /** Takes in all that has been measured so far. */
  async #learn(probe: ProbeTarget[] = []): Promise<void> {
    const predictor = await loadPredictor({ probe });
    this.#forecaster = new Forecaster(predictor, this.request, this.#trials, this.#typeTimes);
    this.#durations = new Durations(this.#forecaster, await knownHost());
    this.#drift = driftOf(await hostRows());
  }

  /** To build a candidate and try it. */
  #seconds(candidate: Candidate): number {
    const buildS = this.#durations.building(candidate, this.#sourceOf(candidate));
    const isBuilt = this.#standings.find(candidate) || candidate.recipe.method === STOCK_METHOD;
    return (isBuilt ? 0 : buildS) + this.#durations.trying(candidate);
  }

  /** Whether a step still leaves time for the race and the chats. */
  #hasTime(seconds: number): boolean {
    if (this.#deadline.allows(seconds + this.#finalSeconds())) return true;
    this.#warnings.add(`--max-minutes ${this.request.max_minutes} cut the search short.`);
    return false;
  }

  #finalSeconds(): number {
    const field = fieldOf(this.#yardsticks(), this.#standings.hopefuls(HOPELESS))
      .map(({ candidate }) => candidate);
    const guest = this.#stock?.guest &&
      { ...this.#stock.trial.candidate, engine: "llama.cpp" as const };
    const raceS = this.#durations.racing(guest ? [...field, guest] : field);
    return raceS + this.#durations.chatting(field.at(-1)!);
  }

  #isMet(): boolean {
    return !!this.#standings.winner();
  }

  #sourceOf({ model }: Candidate): ModelSource {
    return this.sources.find((source) => source.model === model)!;
  }

  #outcome(trial: Trial): Unjudged {
    const chat = this.#chats.get(trial)?.chat;
    return { ...this.#proofs.outcome(trial), ...chat && { chat } };
  }
}
