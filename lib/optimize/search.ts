import { sum } from "../math/stats.ts";
import { costOf, type Figures, misses, predictedFigures, ranked } from "./budget.ts";
import type { Budget } from "./result.ts";
import { correctedKl, type Rung } from "./ladder.ts";

/** A smaller predicted gain is within the noise, and not worth a build. */
const LEAST_GAIN = { speed: 0.03, oes: 0.03, memory: 0.03, quality: 0.002 };

/** How far off, as a log ratio, one variant's predicted time may be beside another's. */
const SPEED_DOUBT = 0.1;
/** In those doubts. Builds that are left go to ever longer shots. */
const OPTIMISMS = [0, 1, 2];

/**
 * Repairing a pruned model takes several times as long as any other build. Under a tight limit on
 * loss little can be pruned, so it must then promise this much over all else, with no benefit of
 * the doubt.
 */
const LEAST_REPAIR_GAIN = 0.12;
export const TIGHT_LOSS = 0.08;

export interface SpeedForecast {
  decode_ms_per_token: number;
  first_token_ms: number;
  peak_memory_bytes: number;
}

/** A rung that has been built and measured. */
export interface Tried {
  rung: Rung;
  figures: Figures;
  /** It failed the generation check. */
  faulty: boolean;
}

export interface Proposal {
  rung: Rung;
  figures: Figures;
}

/** What each untried rung is now expected to measure, given all that has been tried. */
export function forecast(
  rungs: readonly Rung[],
  tried: readonly Tried[],
  speedsOf: (rung: Rung) => SpeedForecast,
  optimism = 0,
): Proposal[] {
  // The noise in a measured loss grows with its root, by a factor that the text's length sets.
  const noisy = tried.filter(({ figures }) =>
    figures.damage > 0 && figures.bounds.max_quality_loss < Infinity
  );
  const noise = noisy.length
    ? sum(
      noisy.map(({ figures }) =>
        (figures.bounds.max_quality_loss - figures.loss) / (1 + figures.loss)
      ),
    ) /
      sum(noisy.map(({ figures }) => Math.sqrt(figures.damage)))
    : 0.05;
  return rungs.flatMap((rung) => {
    const kin = tried.filter((each) => each.rung.model === rung.model);
    const sameRuntime = kin.filter((each) => each.rung.recipe.runtime === rung.recipe.runtime);
    const known = sameRuntime.some((each) =>
      isAlike(each.rung, rung) || (each.faulty && each.rung.priorKl <= rung.priorKl)
    );
    if (known) return [];
    // The first of a model to be tried is its most precise form, which tells its own loss.
    const [anchor] = kin;
    const expected = (of: (figures: Figures) => number) => {
      const offset = anchor ? of(anchor.figures) : 0;
      return offset +
        correctedKl(
          rung,
          kin.slice(1).map((each) => ({ rung: each.rung, rise: of(each.figures) - offset })),
          optimism,
        );
    };
    const [rise, damage] = [
      expected(({ loss }) => Math.log1p(loss)),
      expected(({ damage }) => damage),
    ];
    const margin = noise * Math.exp(rise) * Math.sqrt(Math.max(0, damage));
    const speeds = speedsOf(rung);
    const luck = Math.exp(-optimism * SPEED_DOUBT);
    const optimistic = {
      ...speeds,
      decode_ms_per_token: luck * speeds.decode_ms_per_token,
      first_token_ms: luck * speeds.first_token_ms,
    };
    const doubts = { margin, damage, drift: tried[0]?.figures.drift };
    return { rung, figures: predictedFigures(optimistic, Math.expm1(rise), doubts) };
  });
}

/** The rung to build next, or none if even a hopeful forecast beats nothing that was measured. */
export function nextToBuild(
  rungs: readonly Rung[],
  tried: readonly Tried[],
  speedsOf: (rung: Rung) => SpeedForecast,
  budget: Budget,
): Proposal | undefined {
  for (const optimism of OPTIMISMS) {
    const best = promising(forecast(rungs, tried, speedsOf, optimism), tried, budget, optimism);
    if (best) return forecast([best.rung], tried, speedsOf)[0];
  }
}

function promising(
  proposals: readonly Proposal[],
  tried: readonly Tried[],
  budget: Budget,
  optimism: number,
): Proposal | undefined {
  const [held] = ranked(tried.filter(({ faulty }) => !faulty), ({ figures }) => figures, budget);
  const met = held && !misses(held.figures, budget.limits).length;
  const cost = ({ figures }: Proposal) => costOf(figures, budget.objective);
  const bestOf = (rivals: Proposal[]) =>
    ranked<Proposal>([...held ? [held] : [], ...rivals], ({ figures }) => figures, budget)[0];
  const tight = (budget.limits.max_quality_loss ?? Infinity) <= TIGHT_LOSS;
  const needsRepair = ({ rung: { model, recipe } }: Proposal) =>
    met && tight && recipe.prune > 0 &&
    !tried.some(({ rung }) =>
      rung.model === model && rung.recipe.prune === recipe.prune &&
      rung.recipe.runtime === recipe.runtime
    );
  const cheap = bestOf(
    proposals.filter((each) =>
      !needsRepair(each) && (!met || cost(each) < (1 - LEAST_GAIN[budget.objective]) * cost(held))
    ),
  );
  const repaired = proposals.filter((each) =>
    !optimism && needsRepair(each) && cost(each) < (1 - LEAST_REPAIR_GAIN) * cost(cheap)
  );
  const best = cheap && bestOf([cheap, ...repaired]);
  return best === held ? undefined : best;
}

/** Two mixes can come to the same tensors. */
function isAlike(a: Rung, b: Rung): boolean {
  return a.recipe.prune === b.recipe.prune &&
    (a.recipe.precision === b.recipe.precision || (a.bytes === b.bytes && a.priorKl === b.priorKl));
}
