import { sum } from "../learn/stats.ts";
import { costOf, type Figures, misses, predictedFigures, ranked } from "../policy/budget.ts";
import type { Budget } from "../policy/result.ts";
import { correctedKl, type Rung } from "./ladder.ts";

/** A smaller predicted gain is within the noise, and not worth a build. */
const LEAST_GAIN = { speed: 0.03, oes: 0.03, memory: 0.03, quality: 0.002 };

/** Repairing a pruned model takes several times as long as any other build. */
const PRUNED_GAIN_FACTOR = 4;

export interface Speeds {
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
  speedsOf: (rung: Rung) => Speeds,
  hopeful = false,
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
          hopeful,
        );
    };
    const [rise, damage] = [
      expected(({ loss }) => Math.log1p(loss)),
      expected(({ damage }) => damage),
    ];
    const margin = noise * Math.exp(rise) * Math.sqrt(Math.max(0, damage));
    return {
      rung,
      figures: predictedFigures(speedsOf(rung), Math.expm1(rise), { margin, damage }),
    };
  });
}

/** The rung to build next, or none if even a hopeful forecast beats nothing that was measured. */
export function nextToBuild(
  rungs: readonly Rung[],
  tried: readonly Tried[],
  speedsOf: (rung: Rung) => Speeds,
  budget: Budget,
): Proposal | undefined {
  const expected = forecast(rungs, tried, speedsOf);
  const best = promising(expected, tried, budget) ??
    promising(forecast(rungs, tried, speedsOf, true), tried, budget);
  return expected.find(({ rung }) => rung === best?.rung);
}

function promising(
  proposals: readonly Proposal[],
  tried: readonly Tried[],
  budget: Budget,
): Proposal | undefined {
  const [held] = ranked(tried.filter(({ faulty }) => !faulty), ({ figures }) => figures, budget);
  const met = held && !misses(held.figures, budget.limits).length;
  const worthBuilding = proposals.filter(({ rung: { model, recipe }, figures }) => {
    if (!met) return true;
    const repaired = tried.some(({ rung }) =>
      rung.model === model && rung.recipe.prune === recipe.prune &&
      rung.recipe.runtime === recipe.runtime
    );
    const gain = 1 - costOf(figures, budget.objective) / costOf(held.figures, budget.objective);
    return gain >
      LEAST_GAIN[budget.objective] * (recipe.prune && !repaired ? PRUNED_GAIN_FACTOR : 1);
  });
  const [best] = ranked<Proposal>(
    [...held ? [held] : [], ...worthBuilding],
    ({ figures }) => figures,
    budget,
  );
  return best === held ? undefined : best;
}

/** Two mixes can come to the same tensors. */
function isAlike(a: Rung, b: Rung): boolean {
  return a.recipe.prune === b.recipe.prune &&
    (a.recipe.precision === b.recipe.precision || (a.bytes === b.bytes && a.priorKl === b.priorKl));
}
