// How long and how fast a decoder learns, and in which stages it shrinks. No clock is read here.
import { sum } from "../../math/stats.ts";
import { parameterCount, tensorSpecs, type Transformer } from "../../model/transformer.ts";
import type { Shape } from "../../model/transformer.ts";
import type { Batches } from "./batches.ts";

/** From this size on, the model is frozen and adapters learn. */
const ADAPTER = { parameters: 1e9, rank: 16, rateFactor: 5 };
/** The peak rate for a model of this width, as a share of its weights' root mean square. */
const RATE = { share: 0.0022, width: 576 };
/** From so many steps in an epoch on, one is enough. A quarter of the rows are read twice as often. */
const ONE_EPOCH_STEPS = 400;
const MOST_EPOCHS = 5;
/** For the whole model, unless a deadline says how much time there is; and for healing a cut. */
const MOST_TOKENS = { whole: 1e6, healing: 4e5 };
/** The shares of the blocks' weights that the students of a series lack. */
const SERIES = [0, 0.42, 0.58, 0.7];
/** With no deadline, a series ends after its second student once it costs more than these tokens. */
const SERIES_TOKENS = 4e5;
/** One cut leaves at least this share. */
const LEAST_KEPT = 0.7;
/** Healing, as a share of the whole model's steps: between cuts, and before a student is given. */
const HEALING = { between: 0.2, firstPruned: 1.25, later: 0.5 };

export interface Stage {
  /** The share of the start model's block weights that is gone. */
  prune: number;
  steps: number;
}

/** For each student, the stages that lead to it from the one before. */
export function scheduleFor(
  { epochSteps, stepTokens }: Pick<Batches, "epochSteps" | "stepTokens">,
  { prune, deadlineMs }: { prune?: number; deadlineMs?: number },
): Stage[][] {
  const epochs = Math.min(MOST_EPOCHS, Math.max(1, Math.sqrt(ONE_EPOCH_STEPS / epochSteps)));
  const within = (tokens: number) => Math.ceil(Math.min(epochs * epochSteps, tokens / stepTokens));
  const whole = { prune: 0, steps: within(deadlineMs ? Infinity : MOST_TOKENS.whole) };
  const cuts = (from: number, to: number): Stage[] => {
    const kept = (1 - to) / (1 - from);
    const length = Math.ceil(Math.log(kept) / Math.log(LEAST_KEPT));
    return Array.from({ length }, (_, at) => {
      const isLast = at === length - 1;
      const healing = !isLast ? HEALING.between : from ? HEALING.later : HEALING.firstPruned;
      return {
        prune: isLast ? to : 1 - (1 - from) * kept ** ((at + 1) / length),
        steps: Math.ceil(within(MOST_TOKENS.healing) * healing),
      };
    });
  };
  if (prune !== undefined) return [[whole, ...cuts(0, prune)]];
  const series = SERIES.map((share, at) => at ? cuts(SERIES[at - 1], share) : [whole]);
  const tokensUpTo = (at: number) => stepTokens * workOf(series.slice(0, at + 1).flat());
  return series.filter((_, at) => at < 2 || deadlineMs || tokensUpTo(at) <= SERIES_TOKENS);
}

/** In steps of the whole model. */
export function workOf(stages: readonly Stage[]): number {
  return sum(stages.map(({ prune, steps }) => (1 - prune) * steps));
}

export function adapterRankFor(shape: Shape): number | undefined {
  return parameterCount(shape) >= ADAPTER.parameters ? ADAPTER.rank : undefined;
}

/** AdamW moves a weight by about the rate, and families' weights differ tenfold in size. */
export function learningRateFor({ shape, read }: Transformer): number {
  const middle = tensorSpecs(shape)
    .find(({ layer, role }) => layer === shape.layers.length >> 1 && role === "ffn_up")!;
  const weights = read(middle.name);
  const size = Math.sqrt(weights.reduce((total, each) => total + each * each, 0) / weights.length);
  const factor = adapterRankFor(shape) ? ADAPTER.rateFactor : 1;
  return factor * RATE.share * size * Math.sqrt(RATE.width / shape.width);
}
