import { RandomForestRegression } from "ml-random-forest";
import { z } from "zod";
import { seededRandom } from "../base/random.ts";

/** A forest cannot extrapolate, so make `target` the log ratio of a measurement to an estimate. */
export interface Example {
  features: readonly number[];
  target: number;
}

/** A leaf's value, or a split: feature, threshold, the tree below it, the tree from it upwards. */
type Tree = number | [number, number, Tree, Tree];

/** Plain data: store it with `JSON.stringify`, and check what you read with `FOREST`. */
export interface Forest {
  feature_count: number;
  trees: Tree[];
}

const TREE: z.ZodType<Tree> = z.custom<Tree>(function isTree(node): boolean {
  if (!Array.isArray(node)) return Number.isFinite(node);
  return Number.isInteger(node[0]) && Number.isFinite(node[1]) && isTree(node[2]) &&
    isTree(node[3]);
});

export const FOREST: z.ZodType<Forest> = z.object({
  feature_count: z.number().int().positive(),
  trees: z.array(TREE).min(1),
});

export interface ForestOptions {
  trees?: number;
  seed?: number;
  maxDepth?: number;
  /** A node with this many rows or fewer is not split. */
  leafRows?: number;
  /** The share of the features that each tree sees. */
  featureShare?: number;
  /** Training time is quadratic in rows, so beyond this each tree draws its own sample. */
  maxRowsPerTree?: number;
}

/** The same examples and options always give the same forest. */
export function trainForest(examples: readonly Example[], options: ForestOptions = {}): Forest {
  const { trees = 50, seed = 1, maxDepth = 12, leafRows = 3 } = options;
  const { featureShare = 1, maxRowsPerTree = 200 } = options;
  const featureCount = examples[0]?.features.length;
  if (!featureCount) throw new RangeError("A forest needs at least one example and one feature");
  for (const [index, { features, target }] of examples.entries()) {
    if (features.length !== featureCount || ![...features, target].every(Number.isFinite)) {
      throw new RangeError(`Example ${index} needs ${featureCount} finite features and a target`);
    }
  }
  const random = seededRandom(seed);
  const grow = (): Tree => {
    // Rows are drawn here because the library's own cap keeps only the first ones.
    const rows = Array.from(
      { length: Math.min(examples.length, maxRowsPerTree) },
      () => examples[Math.floor(random() * examples.length)],
    );
    const model = new RandomForestRegression({
      nEstimators: 1,
      seed: Math.floor(random() * 2 ** 31),
      maxFeatures: Math.max(featureShare, Math.min(1, 1.5 / featureCount)),
      replacement: false,
      useSampleBagging: false,
      noOOB: true,
      treeOptions: { maxDepth, minNumSamples: leafRows },
    });
    model.train(
      rows.map((row) => [...row.features]),
      // The library refuses a split that leaves no error.
      rows.map((row) => row.target + (random() - 0.5) * 1e-6),
    );
    const { estimators, indexes } = model.toJSON().baseModel as unknown as LibraryForest;
    return compact(estimators[0].root, indexes[0]);
  };
  return { feature_count: featureCount, trees: Array.from({ length: trees }, grow) };
}

export function predictForest(forest: Forest, features: readonly number[]): number {
  if (features.length !== forest.feature_count) {
    throw new RangeError(
      `The forest takes ${forest.feature_count} features, not ${features.length}`,
    );
  }
  let total = 0;
  for (let node of forest.trees) {
    while (typeof node !== "number") node = features[node[0]] < node[1] ? node[2] : node[3];
    total += node;
  }
  return total / forest.trees.length;
}

interface LibraryForest {
  estimators: { root: LibraryNode }[];
  indexes: number[][];
}

interface LibraryNode {
  splitColumn: number;
  splitValue: number;
  distribution: number;
  left?: LibraryNode;
  right?: LibraryNode;
}

/** The library's JSON repeats every option in every node. Leaves drop the digits of the jitter. */
function compact(node: LibraryNode, columns: number[]): Tree {
  if (!node.left || !node.right) return Number(node.distribution.toFixed(5)) || 0;
  const [below, above] = [compact(node.left, columns), compact(node.right, columns)];
  return below === above ? below : [columns[node.splitColumn], node.splitValue, below, above];
}
