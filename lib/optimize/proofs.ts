// Proves a leader's limits on memory and on p95 with real servers. The others' are only predicted.
import { note } from "../base/progress.ts";
import type { Drift } from "../measure/drift.ts";
import { engineOf } from "../runtimes/registry.ts";
import { CapacityPlanner, type ModelRun } from "./capacity.ts";
import { describeRun, type Unjudged } from "./conclusion.ts";
import type { Forecaster } from "./forecaster.ts";
import type { Inputs } from "./inputs.ts";
import type { OptimizeRequest } from "./options.ts";
import type { Capacity } from "./result.ts";
import { servingOf } from "./serving.ts";
import type { Standings } from "./standings.ts";
import { isProved, type Setup, TrafficRunner } from "./traffic.ts";
import { outcomeOf, type Trial } from "./trials.ts";

/** What the run has learned so far. It changes with each measurement. */
type Learned = () => { predictor: Forecaster["predictor"]; drift: Drift };

export class Proofs {
  readonly #planner: CapacityPlanner;
  readonly #traffic?: TrafficRunner;
  /** What real servers took, by `serverKey`. */
  readonly #capacities = new Map<string, Capacity>();

  constructor(
    private request: OptimizeRequest,
    inputs: Inputs,
    private standings: Standings,
    private learned: Learned,
  ) {
    this.#planner = new CapacityPlanner(request.workload, request.budget.limits, inputs.contexts);
    this.#traffic = inputs.traffic && new TrafficRunner(inputs.traffic);
  }

  predictCapacity(run: ModelRun): Capacity {
    return this.#planner.predict(run, this.learned().predictor);
  }

  outcome(trial: Trial): Unjudged {
    const capacity = this.#capacities.get(serverKey(trial)) ?? this.predictCapacity(runOf(trial));
    return outcomeOf(trial, this.request.workload, this.learned().drift, capacity);
  }

  savedByEightBitCache(trial: Trial): number {
    const { variant: { runtime }, tuning: { settings } } = trial;
    if (engineOf(runtime, settings) !== "lathe" || settings.cache_type) return 0;
    return this.#planner.savedByEightBits(runOf(trial), this.learned().predictor);
  }

  /** A short replay of the user's traffic, if there is any. */
  async sampleTraffic(trial: Trial): Promise<void> {
    trial.replay = await this.#traffic?.sample(this.#setupOf(trial), this.learned().drift);
  }

  proveMemory(among: Trial[]): Promise<void> {
    return this.#proveLeaders(among, (leader) => this.#memory(leader));
  }

  proveLimits(among: Trial[]): Promise<void> {
    return this.#proveLeaders(among, async (leader) => {
      await this.#memory(leader);
      await this.#p95(leader);
    });
  }

  /** Proves the leader, and then any other that takes the lead within the limits. */
  async #proveLeaders(among: Trial[], prove: (leader: Trial) => Promise<void>): Promise<void> {
    const proved = new Set<Trial>();
    let leader = this.standings.winner(among) ?? this.standings.bestFirst(among)[0];
    while (leader && !proved.has(leader)) {
      await prove(leader);
      proved.add(leader);
      leader = this.standings.winner(among) ?? leader;
    }
  }

  async #memory(trial: Trial): Promise<void> {
    if (!this.request.max_memory || this.#capacities.has(serverKey(trial))) return;
    const { predictor } = this.learned();
    const capacity = await this.#planner.measure(runOf(trial), predictor, this.#setupOf(trial));
    this.#capacities.set(serverKey(trial), capacity);
  }

  async #p95(trial: Trial): Promise<void> {
    if (!trial.replay || isProved(trial.replay)) return;
    note(`Proving the p95 of ${describeRun({ ...trial.variant, ...trial.tuning })}`);
    const { drift } = this.learned();
    trial.replay = await this.#traffic!.tune(this.#setupOf(trial), trial.replay, drift);
  }

  #setupOf(trial: Trial): Setup {
    const { workload, budget: { limits } } = this.request;
    const serving = servingOf({ choice: this.outcome(trial), workload, limits });
    return { path: trial.variant.path, serving };
  }
}

function runOf({ variant: { layout, runtime }, tuning: { settings }, timing }: Trial): ModelRun {
  return { layout, runtime, settings, peakBytes: timing.peak_memory_bytes };
}

/** Threads make little difference to a server's memory. */
function serverKey({ variant, tuning }: Trial): string {
  return JSON.stringify([variant.id, { ...tuning.settings, threads: undefined }]);
}
