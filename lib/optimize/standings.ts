// The trials of a run, and how they stand under its budget.
import { engineOf } from "../runtimes/registry.ts";
import { costOf, type Figures, figuresOf, misses, ranked } from "./budget.ts";
import type { Candidate } from "./candidates.ts";
import { type Unjudged, winnerOf } from "./conclusion.ts";
import { isOnGpu } from "./devices.ts";
import type { Tuning } from "./forecaster.ts";
import type { OptimizeRequest } from "./options.ts";
import type { Tried } from "./search.ts";
import type { Trial } from "./trials.ts";

export class Standings {
  /** The first is the baseline. */
  readonly trials: Trial[] = [];

  constructor(private request: OptimizeRequest, private outcome: (trial: Trial) => Unjudged) {}

  /** With any settings, unless a tuning is given. */
  find(candidate: Candidate, tuning?: Tuning): Trial | undefined {
    const key = ({ model, recipe }: Candidate, own?: Tuning) =>
      JSON.stringify([model, recipe, tuning && own?.settings]);
    return this.trials.find((trial) =>
      key(trial.candidate, trial.tuning) === key(candidate, tuning)
    );
  }

  /** The stock file is measured on its fastest engine even for a user who will run nothing there. */
  isEligible(trial: Trial): boolean {
    const own = trial.variant.runtime;
    const ownEngine = engineOf(own, trial.tuning.settings);
    const { runtime = own, engine = ownEngine } = this.request;
    return trial === this.trials[0] ||
      (this.trials.includes(trial) && runtime === own && engine === ownEngine);
  }

  figures = (trial: Trial): Figures => figuresOf(this.outcome(trial));

  cost(trial: Trial): number {
    return costOf(this.figures(trial), this.request.budget.objective);
  }

  meetsLimits(trial?: Trial): boolean {
    return !!trial && !misses(this.figures(trial), this.request.budget.limits).length;
  }

  losesTooMuch(trial: Trial): boolean {
    const { max_quality_loss, max_kl } = this.request.budget.limits;
    return misses(this.figures(trial), { max_quality_loss, max_kl }).length > 0;
  }

  bestFirst(among = this.trials): Trial[] {
    const sound = among.filter((trial) => !trial.check.fault && this.isEligible(trial));
    return ranked(sound, this.figures, this.request.budget);
  }

  /** The leader, and those that cost at most `times` as much, which a closer timing could favour. */
  hopefuls(times: number, among = this.trials): Trial[] {
    const all = this.bestFirst(among);
    if (!this.meetsLimits(all[0])) return all;
    return all.filter((trial) =>
      this.cost(trial) <= times * this.cost(all[0]) && !this.losesTooMuch(trial)
    );
  }

  /** Nothing if none of them meets the limits. */
  winner(among = this.trials): Trial | undefined {
    const allowed = this.bestFirst(among).filter((trial) => this.meetsLimits(trial));
    return winnerOf(allowed, this.figures, this.request.budget.objective);
  }

  tried(): Tried[] {
    // A fault on a GPU says nothing of the variant, or of those that are coarser.
    const telling = this.trials.filter((trial) => !isOnGpu(trial) || !trial.check.fault);
    return telling.filter((trial) => this.isEligible(trial)).map((trial) => ({
      candidate: trial.candidate,
      figures: this.figures(trial),
      faulty: !!trial.check.fault,
    }));
  }
}
