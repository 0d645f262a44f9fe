// Removes the layers, heads and channels that do least for the answers.
import { Calibration } from "../../compress/calibrate/statistics.ts";
import { cut } from "../../compress/prune/cut.ts";
import { type PruningPlan, type Ranking, whyNotPruned } from "../../compress/prune/plan.ts";
import { repair } from "../../compress/prune/repair.ts";
import { sum } from "../../math/stats.ts";
import type { Checkpoint } from "../../model/checkpoint.ts";
import type { Shape, Transformer } from "../../model/transformer.ts";
import type { Network } from "../network/types.ts";
import { learn } from "./loss.ts";
import type { Row } from "./rows.ts";

/** A ranking for each sublayer, by the first-order change in the answers' loss. */
export async function rankByLoss(
  network: Network<Transformer>,
  shape: Shape,
  passes: readonly Row[][],
): Promise<Ranking[]> {
  await learn(network, passes, { importance: true });
  network.zeroGradients();
  return network.importance().flatMap(({ heads, channels }, layer) => {
    const { kvHeads } = shape.layers[layer];
    const group = heads.length / kvHeads;
    const groups = Array.from(
      { length: kvHeads },
      (_, at) => sum([...heads.subarray(at * group, (at + 1) * group)]),
    );
    return [groups, [...channels]].map((effects) => {
      const order = [...effects.keys()].sort((a, b) => effects[a] - effects[b]);
      return { order, costs: order.map((unit) => effects[unit] ** 2) };
    });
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
