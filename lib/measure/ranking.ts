import { mean, median, sum } from "../math/stats.ts";

/** Costs that are surely closer than this are a tie, however many rounds could part them. */
const TIE_SHARE = 0.02;
/** Student's t at 97.5%, by degrees of freedom from 1. Later values are near enough to the last. */
const T_VALUES = [12.71, 4.3, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.2, 2.18, 2.16, 2.1];

export interface Standing {
  /** One more than the number of entrants that are surely better. */
  rank: number;
  /** The indexes of the entrants that it cannot be told from. */
  tied_with: number[];
  /** Those among them where that is only for the noise: the gap may be large. */
  undecided: number[];
}

/**
 * Ranks entrants by their costs, given for each round. Comparing within a round cancels the drift
 * of the host. `settled` means that more rounds would change nothing.
 */
export function rank(costs: readonly (readonly number[])[]): {
  standings: Standing[];
  settled: boolean;
} {
  const standings = costs.map((own, index) => {
    const standing: Standing = { rank: 1, tied_with: [], undecided: [] };
    for (const [other, theirs] of costs.entries()) {
      if (other === index) continue;
      const [low, high] = logRatioBounds(own, theirs);
      const close = Math.max(-low, high) < TIE_SHARE;
      // The medians are what gets reported, so a verdict must not contradict them.
      const gap = median(own) - median(theirs);
      if (!close && low > 0 && gap > 0) standing.rank++;
      else if (close || !(high < 0 && gap < 0)) {
        standing.tied_with.push(other);
        if (!close) standing.undecided.push(other);
      }
    }
    return standing;
  });
  return { standings, settled: standings.every(({ undecided }) => !undecided.length) };
}

function logRatioBounds(a: readonly number[], b: readonly number[]): [number, number] {
  const logs = a.slice(0, b.length).map((cost, round) => Math.log(cost / b[round]));
  if (logs.length < 2) return [-Infinity, Infinity];
  const centre = mean(logs);
  const variance = sum(logs.map((log) => (log - centre) ** 2)) / (logs.length - 1);
  const margin = (T_VALUES[logs.length - 2] ?? T_VALUES.at(-1)) * Math.sqrt(variance / logs.length);
  return [centre - margin, centre + margin];
}
