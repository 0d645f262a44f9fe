// Decides what to build next: forecast every candidate, corrected by what was measured, and take the
// one that serves the budget best.
import { sum } from "../math/stats.ts";
import { STOCK_METHOD } from "../variant/stock.ts";
import { costOf, type Figures, misses, predictedFigures, ranked } from "./budget.ts";
import type { Candidate } from "./candidates.ts";
import type { Budget } from "./result.ts";

/** A smaller predicted gain is within the noise, and not worth a build. */
const LEAST_GAIN = { speed: 0.03, oes: 0.03, memory: 0.03, quality: 0.002 };
/** A KL too small to measure well says little about how far off the predictions are. */
const KL_NOISE = 0.01;
/** A rise in perplexity that few would mind. */
const SLIGHT_LOSS = 0.01;

/** Only so large a gain is worth a step for which there is no time to spare. */
export const LARGE_GAIN = 1.1;
/** What a user who named no time is taken to wait gladly. */
const PATIENCE_S = 600;
/** Of a time that was named. Training a draft gains far more in it than further builds do. */
const DRAFT_TRAINING_S = 1800;

export interface SpeedForecast {
  decode_ms_per_token: number;
  first_token_ms: number;
  peak_memory_bytes: number;
}

export interface Proposal {
  candidate: Candidate;
  figures: Figures;
}

/** A candidate that has been built and measured. */
export interface Tried extends Proposal {
  /** It failed the generation check. */
  faulty: boolean;
}

/** The candidate to build next, or none if no forecast beats what has been measured. */
export function nextToBuild(
  proposals: readonly Proposal[],
  tried: readonly Tried[],
  budget: Budget,
): Proposal | undefined {
  const bestOf = (rivals: readonly Proposal[], under = budget): Proposal | undefined =>
    ranked(rivals, ({ figures }) => figures, under)[0];
  const held = bestOf(tried.filter(({ faulty }) => !faulty));
  if (!held) return bestOf(proposals);
  const cost = ({ figures }: Proposal) => costOf(figures, budget.objective);
  const met = !misses(held.figures, budget.limits).length;
  const bar = met ? (1 - LEAST_GAIN[budget.objective]) * cost(held) : Infinity;
  const best = bestOf([held, ...proposals.filter((each) => cost(each) < bar)]);
  if (best !== held) return best;

  // Forecasts that no measurement has corrected are too weak to end on.
  if (
    tried.some(({ candidate }) =>
      candidate.predictedKl > 0 && candidate.recipe.method !== STOCK_METHOD
    )
  ) {
    return undefined;
  }
  // Whoever asks for quality should still learn how much speed a slight loss would buy.
  const limits = { ...budget.limits, max_quality_loss: held.figures.loss + SLIGHT_LOSS };
  return bestOf(
    proposals,
    budget.objective === "quality" ? { objective: "speed", limits } : budget,
  );
}

/** For a search that has a good variant already. `endS` is when it would end with the build. */
export function isWorthBuilding(
  build: { gain: number; endS: number; limitS: number; trainsDraft: boolean },
): boolean {
  const { gain, endS, limitS, trainsDraft } = build;
  const spareS = limitS === Infinity ? PATIENCE_S : limitS - (trainsDraft ? DRAFT_TRAINING_S : 0);
  return gain > LARGE_GAIN || endS <= spareS;
}

/** The variant that would win if a text `times` as long narrowed the interval of its loss. */
export function keptOutByNoise<T>(
  items: readonly T[],
  figuresOf: (item: T) => Figures,
  budget: Budget,
  times: number,
): T | undefined {
  const narrowed = (item: T): Figures => {
    const { loss, bounds } = figuresOf(item);
    const max_quality_loss = loss + (bounds.max_quality_loss - loss) / Math.sqrt(times);
    return { ...figuresOf(item), bounds: { ...bounds, max_quality_loss } };
  };
  const [best] = ranked(items.filter((item) => figuresOf(item).loss < Infinity), narrowed, budget);
  const meets = (figures: Figures) => !misses(figures, budget.limits).length;
  return best && meets(narrowed(best)) && !meets(figuresOf(best)) ? best : undefined;
}

/** What the untried candidates that are worth a thought are now expected to measure. */
export function forecast(
  candidates: readonly Candidate[],
  tried: readonly Tried[],
  speedsOf: (candidate: Candidate) => SpeedForecast,
): Proposal[] {
  const noise = lossNoise(tried.map(({ figures }) => figures));
  const lineOf = ({ model, recipe }: Candidate) => `${model} ${recipe.runtime}`;
  return [...Map.groupBy(candidates, lineOf).values()].flatMap((line) => {
    // The first of a model to be tried is its most precise form, which tells its own loss.
    const kin = tried.filter(({ candidate }) => candidate.model === line[0].model);
    const [anchor, ...built] = kin.filter(({ candidate }, at) =>
      !at || candidate.recipe.method !== STOCK_METHOD
    );
    const proposals = line.map((candidate) => {
      const expected = (of: (figures: Figures) => number) => {
        const offset = anchor ? of(anchor.figures) : 0;
        return offset + correctedKl(candidate, built, (figures) => of(figures) - offset);
      };
      const rise = expected(({ loss }) => Math.log1p(loss));
      const damage = expected(({ damage }) => damage);
      const margin = noise * Math.exp(rise) * Math.sqrt(Math.max(0, damage));
      const doubts = { margin, damage, drift: tried[0]?.figures.drift };
      return {
        candidate,
        figures: predictedFigures(speedsOf(candidate), Math.expm1(rise), doubts),
      };
    });
    const rivals = [anchor ?? [], built].flat()
      .filter(({ candidate }) => lineOf(candidate) === lineOf(line[0]));
    return tradeOffs(proposals).filter(({ candidate }) =>
      !rivals.some(({ candidate: other, faulty }) =>
        isAlike(other, candidate) || (faulty && other.predictedKl <= candidate.predictedKl)
      )
    );
  });
}

/**
 * Keeps a chain in which each is smaller and faster than the last and loses more, so that a tighter
 * budget can only move a choice further down.
 */
function tradeOffs(proposals: readonly Proposal[]): Proposal[] {
  const chain: Proposal[] = [];
  const byLoss = (a: Proposal, b: Proposal) =>
    a.figures.damage - b.figures.damage || a.candidate.bytes - b.candidate.bytes;
  for (const each of proposals.toSorted(byLoss)) {
    const last = chain.at(-1);
    const gains = !last ||
      (each.candidate.bytes < last.candidate.bytes &&
        each.figures.latencyMs < last.figures.latencyMs);
    if (gains) chain.push(each);
  }
  return chain;
}

/** A predicted KL, times the ratio of measured to predicted in the built variants most like it. */
function correctedKl(
  { predictedKl, recipe }: Candidate,
  built: readonly Proposal[],
  measured: (figures: Figures) => number,
): number {
  let [weights, logRatios] = [0.1, 0];
  for (const { candidate: other, figures } of built) {
    if (other.predictedKl < KL_NOISE / 10 || !Number.isFinite(measured(figures))) continue;
    const logRatio = (kl: number) =>
      Math.log((Math.max(0, kl) + KL_NOISE) / (other.predictedKl + KL_NOISE));
    const distance = Math.abs(logRatio(predictedKl)) +
      (other.recipe.runtime === recipe.runtime ? 0.1 : 1) +
      (!other.recipe.prune === !recipe.prune ? 0 : 0.5);
    weights += distance ** -2;
    logRatios += distance ** -2 * logRatio(measured(figures));
  }
  return predictedKl * Math.exp(logRatios / weights);
}

/** The noise in a measured loss grows with its root, by a factor that the text's length sets. */
function lossNoise(all: readonly Figures[]): number {
  const noisy = all.filter(({ damage, bounds }) =>
    damage > 0 && bounds.max_quality_loss < Infinity
  );
  if (!noisy.length) return 0.05;
  return sum(noisy.map(({ bounds, loss }) => (bounds.max_quality_loss - loss) / (1 + loss))) /
    sum(noisy.map(({ damage }) => Math.sqrt(damage)));
}

/** Two precisions can come to the same tensors. */
function isAlike(a: Candidate, b: Candidate): boolean {
  return a.recipe.prune === b.recipe.prune &&
    (a.recipe.precision === b.recipe.precision ||
      (a.bytes === b.bytes && a.predictedKl === b.predictedKl));
}
