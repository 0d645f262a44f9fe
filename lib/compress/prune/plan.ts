import { InputError } from "../../base/errors.ts";
import { formatPercent } from "../../base/units.ts";
import { sum } from "../../math/stats.ts";
import type { Sublayer } from "../../model/block.ts";
import { elementCount, modelSpec, parameterCount, type Shape } from "../../model/transformer.ts";

/**
 * A sublayer's units in the order to remove them, and what each removal adds to the loss.
 * A unit is an MLP channel, or a key/value head with all the query heads that share it. A
 * recurrent sublayer is one unit.
 */
export interface Ranking {
  order: number[];
  costs: number[];
}

/** What a file format can hold. */
export interface PruneRules {
  unevenLayers: boolean;
  heads: boolean;
  /** MLP widths shrink by this, so that they stay whole quantization blocks. */
  channelStep: number;
  /** Whether whole layers may go. They may not where a layer's place decides what it does. */
  layers: boolean;
  /** Training follows, so a model that cannot be repaired may be pruned too. */
  healed?: boolean;
}

export interface PruningPlan {
  /** The layers that stay, with their units in the original order. */
  layers: { source: number; kvHeads: number[]; channels: number[] }[];
  /** In the rankings' unit, which is KL where they were calibrated. */
  cost: number;
}

/** No shape that the format can hold is near the share that was asked for. */
export class PruningError extends InputError {}

export function unitCount(sublayer: Sublayer): number {
  if (sublayer.kind === "mlp") return sublayer.hiddenWidth;
  return sublayer.kind === "attention" ? sublayer.kvHeads : 1;
}

/** Removes the share of attention and MLP weights that is nearest to `share`, at the least cost. */
export function planPruning(
  shape: Shape,
  rankings: Ranking[],
  share: number,
  rules: PruneRules,
): PruningPlan {
  const obstacle = !rules.healed && whyNotPruned(shape);
  if (obstacle) throw new PruningError(obstacle);
  const parts = modelSpec(shape).sublayers.map((sublayer, i) =>
    partOf(sublayer, rankings[i], rules)
  );
  const target = share * parameterCount(shape, "matrix");
  const layerCost = (layer: number) =>
    sum([0, 1].map((half) => parts[2 * layer + half].costOf.at(-1)!));
  const cheapestLayers = [...shape.layers.keys()].sort((a, b) => layerCost(a) - layerCost(b));
  const slack = Math.min(...parts.map(({ step, unitWeights }) => step * unitWeights)) *
    (rules.unevenLayers ? 1 : shape.layers.length);

  let best: { removed: number[]; cost: number; rank: number } | undefined;
  for (let dropped = 0; dropped < (rules.layers ? shape.layers.length : 1); dropped++) {
    const gone = new Set(cheapestLayers.slice(0, dropped));
    const start = parts.map(({ units }, i) => gone.has(i >> 1) ? units : 0);
    const options = rules.unevenLayers
      ? [greedily(parts, start, target)]
      : evenly(parts, start, target);
    for (const removed of options) {
      const weights = weightsRemoved(parts, removed);
      if (!weights || Math.abs(weights - target) > slack) continue;
      const cost = sum(parts.map(({ costOf }, i) => costOf[removed[i]]));
      // Falling short of the target must not look like a bargain.
      const rank = cost * Math.max(1, target / weights) ** 3;
      if (!best || rank < best.rank) best = { removed, cost, rank };
    }
  }
  if (!best) {
    throw new PruningError(
      `This model's shapes cannot lose ${formatPercent(share)} of their weights in whole ` +
        `heads and blocks of ${rules.channelStep} channels: change --prune`,
    );
  }
  const kept = (i: number) => rankings[i].order.slice(best.removed[i]).sort((a, b) => a - b);
  const layers = shape.layers
    .map((_, source) => ({ source, kvHeads: kept(2 * source), channels: kept(2 * source + 1) }))
    .filter(({ channels }) => channels.length);
  return { layers, cost: best.cost };
}

/** Repair fits a sublayer's last matrix to the residual stream, which neither of these allows. */
export function whyNotPruned(shape: Shape): string | undefined {
  const cause = shape.experts
    ? "it routes tokens to experts"
    : modelSpec(shape).sublayers[0].postNorm && "a norm follows each of its sublayers";
  return cause && `A ${shape.family} model cannot be pruned, since ${cause}`;
}

export function prunedShape(shape: Shape, plan: PruningPlan): Shape {
  // A draft head's layer must be as wide as the others, and it learned from the whole model.
  const { draftHead: _, ...rest } = shape;
  return {
    ...rest,
    layers: plan.layers.map(({ source, kvHeads, channels }) => {
      const layer = shape.layers[source];
      if (!layer.heads) return { ...layer, mlpWidth: channels.length };
      const heads = kvHeads.length * layer.heads / layer.kvHeads;
      return { ...layer, heads, kvHeads: kvHeads.length, mlpWidth: channels.length };
    }),
  };
}

/** Rankings for a model that has not been calibrated: everything thins alike. */
export function uniformRankings(shape: Shape): Ranking[] {
  return modelSpec(shape).sublayers.map((sublayer) => {
    const units = unitCount(sublayer);
    const order = Array.from({ length: units }, (_, unit) => unit);
    return {
      order,
      costs: order.map((unit) => (unit + 0.5) / units * weightsPerUnit(sublayer)),
    };
  });
}

interface Part {
  units: number;
  unitWeights: number;
  step: number;
  /** The most units that can go while the sublayer stays. */
  limit: number;
  /** By the number of units removed. */
  costOf: Float64Array;
}

function partOf(sublayer: Sublayer, { costs }: Ranking, rules: PruneRules): Part {
  const units = unitCount(sublayer);
  const isMlp = sublayer.kind === "mlp";
  const step = isMlp ? rules.channelStep : 1;
  const costOf = new Float64Array(units + 1);
  for (let i = 0; i < units; i++) costOf[i + 1] = costOf[i] + costs[i];
  const limit = !isMlp && !rules.heads ? 0 : Math.floor((units - 1) / step) * step;
  return { units, unitWeights: weightsPerUnit(sublayer), step, limit, costOf };
}

function weightsPerUnit(sublayer: Sublayer): number {
  const linears = [...sublayer.inputs, sublayer.output];
  return sum(linears.map(({ weight }) => elementCount(weight))) / unitCount(sublayer);
}

function weightsRemoved(parts: Part[], removed: number[]): number {
  return sum(parts.map(({ unitWeights }, i) => unitWeights * removed[i]));
}

/** Takes the cheapest step for its weights, for as long as one brings the target nearer. */
function greedily(parts: Part[], start: number[], target: number): number[] {
  const removed = [...start];
  for (let weights = weightsRemoved(parts, removed);;) {
    let [choice, bestRate] = [-1, Infinity];
    parts.forEach(({ step, limit, unitWeights, costOf }, i) => {
      const tooFar = weights > 0 && weights + step * unitWeights / 2 > target;
      if (removed[i] + step > limit || tooFar) return;
      const rate = (costOf[removed[i] + step] - costOf[removed[i]]) / (step * unitWeights);
      const fits = step * unitWeights / 2 <= target;
      if ((fits || step > 1) && rate < bestRate) [choice, bestRate] = [i, rate];
    });
    if (choice < 0) return removed;
    removed[choice] += parts[choice].step;
    weights += parts[choice].step * parts[choice].unitWeights;
  }
}

/** For each number of heads that every layer might lose, the one MLP width that makes up the rest. */
function evenly(parts: Part[], start: number[], target: number): number[][] {
  const [attention, mlp] = parts;
  const layers = start.filter((units) => !units).length / 2;
  const perLayer = (target - weightsRemoved(parts, start)) / layers;
  return Array.from({ length: attention.limit + 1 }, (_, heads) => {
    const steps = Math.round(
      (perLayer - heads * attention.unitWeights) / mlp.unitWeights / mlp.step,
    );
    const least = heads || layers < parts.length / 2 ? 0 : mlp.step;
    const channels = Math.min(mlp.limit, Math.max(least, steps * mlp.step));
    return start.map((units, i) => units || (i % 2 ? channels : heads));
  });
}
