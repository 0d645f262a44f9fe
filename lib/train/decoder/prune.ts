// Removes the layers, heads and channels that do least for the answers.
import { Calibration } from "../../compress/calibrate/statistics.ts";
import { cut } from "../../compress/prune/cut.ts";
import {
  planPruning,
  type PruneRules,
  type PruningPlan,
  type Ranking,
  whyNotPruned,
} from "../../compress/prune/plan.ts";
import { repair } from "../../compress/prune/repair.ts";
import { indices } from "../../math/matrix.ts";
import { sum } from "../../math/stats.ts";
import type { Checkpoint } from "../../model/checkpoint.ts";
import type { Shape, Transformer } from "../../model/transformer.ts";
import type { LayerImportance, Network } from "../network/types.ts";
import { learn } from "./loss.ts";
import type { Row } from "./rows.ts";

/** The part of a cut that whole layers give. Losing some of each heals better than losing only one. */
const DEPTH_SHARE = 0.4;

/** The first-order change in the answers' loss without each part. */
export async function importanceOn(
  network: Network<Transformer>,
  passes: readonly Row[][],
): Promise<LayerImportance[]> {
  await learn(network, passes, { importance: true });
  return network.importance();
}

/** Removes about `share` of the blocks' weights: some layers, and of the rest heads and channels. */
export function planCut(
  shape: Shape,
  importance: readonly LayerImportance[],
  share: number,
  rules: PruneRules,
): PruningPlan {
  const rankings = importance.map((own, layer) => rankingsOf(own, shape.layers[layer].kvHeads));
  // A layer's own figure is small also where its parts' effects merely cancel.
  const costs = importance.map(({ layer }, at) =>
    layer ** 2 + sum(rankings[at].flatMap(({ costs }) => costs))
  );
  const count = shape.layers.length;
  const gone = rules.layers ? Math.floor(count * (1 - (1 - share) ** DEPTH_SHARE) + 0.25) : 0;
  const kept = indices(0, count).sort((a, b) => costs[a] - costs[b]).slice(gone)
    .sort((a, b) => a - b);
  const { layers, cost } = planPruning(
    { ...shape, layers: kept.map((layer) => shape.layers[layer]) },
    kept.flatMap((layer) => rankings[layer]),
    1 - (1 - share) * count / kept.length,
    rules,
  );
  return { layers: layers.map((layer) => ({ ...layer, source: kept[layer.source] })), cost };
}

/** For a layer's attention and its MLP. */
function rankingsOf({ heads, channels }: LayerImportance, kvHeads: number): Ranking[] {
  const group = heads.length / kvHeads;
  const groups = indices(0, kvHeads)
    .map((at) => sum([...heads.subarray(at * group, (at + 1) * group)]));
  return [groups, [...channels]].map((effects) => {
    const order = [...effects.keys()].sort((a, b) => effects[a] - effects[b]);
    return { order, costs: order.map((unit) => effects[unit] ** 2) };
  });
}

/** What stays is refitted by least squares on the rows, so that healing starts near its goal. */
export async function cutAndRepair(
  model: Checkpoint,
  plan: PruningPlan,
  rows: readonly Row[],
): Promise<Transformer> {
  if (whyNotPruned(model.shape)) return cut(model, plan);
  const windows = rows.map(({ prompt, answer }) => [...prompt, ...answer.slice(0, -1)]);
  return (await repair(new Calibration(model, windows, true), plan)).model;
}
