import { sum } from "./stats.ts";

export interface KnapsackItem {
  cost: number;
  loss: number;
}

/** Of the partial picks whose costs differ by less than this share of the room, the best is kept. */
const BUCKETS = 4096;

/**
 * The multiple-choice knapsack: one item from each group, with the least loss in all that costs no
 * more than `budget`. Gives nothing if even the cheapest items cost more. The budget is kept exactly,
 * and the loss is the least up to the grain of `BUCKETS`.
 */
export function leastLossWithin<Item extends KnapsackItem>(
  groups: readonly (readonly Item[])[],
  budget: number,
): Item[] | undefined {
  if (!groups.flat().every(({ cost, loss }) => Number.isFinite(cost + loss))) {
    throw new RangeError("Every cost and loss must be finite");
  }
  const extreme = (pick: typeof Math.min) =>
    groups.map((items) => pick(...items.map(({ cost }) => cost)));
  const floors = extreme(Math.min);
  if (!(budget >= sum(floors))) return undefined;
  const room = budget - sum(floors);
  const grain = Math.min(room, sum(extreme(Math.max)) - sum(floors)) / BUCKETS || 1;

  type Path = KnapsackItem & { item?: Item; before?: Path };
  let paths: Path[] = [{ cost: 0, loss: 0 }];
  groups.forEach((items, group) => {
    const best = new Array<Path | undefined>(BUCKETS + 2);
    for (const before of paths) {
      for (const item of items) {
        const [cost, loss] = [before.cost + (item.cost - floors[group]), before.loss + item.loss];
        const bucket = Math.ceil(cost / grain);
        if (cost <= room && loss < (best[bucket]?.loss ?? Infinity)) {
          best[bucket] = { cost, loss, item, before };
        }
      }
    }
    paths = [];
    for (const path of best) {
      if (path && path.loss < (paths.at(-1)?.loss ?? Infinity)) paths.push(path);
    }
  });
  const picks: Item[] = [];
  for (let path = paths.at(-1)!; path.before; path = path.before) picks.unshift(path.item!);
  return picks;
}

/** The price of cost in loss rises by this factor from one pick to the next. */
const PRICE_STEP = 1.02;

/**
 * Picks of one item from each group, from the least loss to the least cost, whose costs lie at least
 * `spacing` apart as a share. Each has the least loss for its cost, since it is the best at some price
 * of cost in loss. As the price only rises, neighbours differ in few groups.
 */
export function tradeOffPicks<Item extends KnapsackItem>(
  groups: readonly (readonly Item[])[],
  spacing: number,
): Item[][] {
  const slopes = groups.flatMap((items) =>
    items.flatMap((a) => items.map((b) => (b.loss - a.loss) / (a.cost - b.cost)))
  ).filter((slope) => slope > 0 && slope < Infinity).sort((a, b) => a - b);
  const all: Item[][] = [];
  let [price, lastCost] = [(slopes[0] ?? 1) / PRICE_STEP, Infinity];
  for (let isLast = false; !isLast; price *= PRICE_STEP) {
    isLast = price > (slopes.at(-1) ?? 0);
    const value = ({ cost, loss }: Item) => loss + price * cost;
    const picks = groups.map((items) => items.reduce((a, b) => value(b) < value(a) ? b : a));
    const cost = sum(picks.map(({ cost }) => cost));
    if (cost >= (isLast ? 1 : 1 - spacing) * lastCost) continue;
    all.push(picks);
    lastCost = cost;
  }
  return all;
}
