import assert from "node:assert/strict";
import * as fc from "fast-check";
import { seededRandom } from "../base/random.ts";
import { crossValidate } from "./cross_validation.ts";
import { FOREST, predictForest, trainForest } from "./forest.ts";
import { calibrateInterval, calibrateShare, ratioBounds } from "./intervals.ts";
import { paretoFront } from "./pareto.ts";
import { fitRidge, predictRidge } from "./ridge.ts";
import { mean, median, quantile } from "./stats.ts";

function examples(count: number, seed: number) {
  const random = seededRandom(seed);
  return Array.from({ length: count }, () => {
    const features = [random(), random(), random()];
    return { features, target: (features[2] > 0.5 ? 2 : 0) + features[0] };
  });
}

Deno.test("a forest learns a function, and ignores a feature that does not matter", () => {
  const forest = trainForest(examples(100, 1), { trees: 10 });
  const unseen = examples(200, 2);
  const errors = unseen.map((row) => Math.abs(predictForest(forest, row.features) - row.target));
  assert.ok(median(errors) < 0.05);
  const [slope, noise, step] = [0, 1, 2].map((column) =>
    mean(
      unseen.map(({ features }) =>
        predictForest(forest, features.with(column, 0.9)) -
        predictForest(forest, features.with(column, 0.1))
      ),
    )
  );
  assert.ok(step > slope && slope > 0.5 && Math.abs(noise) < 0.02);
});

Deno.test("a forest depends on its seed alone, and survives JSON", () => {
  const train = (seed: number) =>
    trainForest(examples(40, 1), { trees: 4, seed, featureShare: 0.1 });
  assert.deepEqual(FOREST.parse(JSON.parse(JSON.stringify(train(1)))), train(1));
  assert.notDeepEqual(train(2), train(1));
  assert.ok(!FOREST.safeParse({ feature_count: 1, trees: [[0, 1, 2]] }).success);
});

Deno.test("a forest makes a perfect split, and its row cap draws from the whole table", () => {
  const rows = Array.from({ length: 4000 }, (_, row) => ({
    features: [row < 2000 ? 0 : 1],
    target: row < 2000 ? 0 : 1,
  }));
  const forest = trainForest(rows, { trees: 3, maxRowsPerTree: 30 });
  assert.deepEqual([predictForest(forest, [0]), predictForest(forest, [1])], [0, 1]);
});

Deno.test("a forest takes one example, and refuses none, NaN and the wrong width", () => {
  const forest = trainForest([{ features: [1], target: 3 }]);
  assert.equal(predictForest(forest, [9]), 3);
  assert.throws(() => predictForest(forest, [1, 2]), /takes 1 features/);
  assert.throws(() => trainForest([]), /at least one example/);
  assert.throws(() => trainForest([{ features: [NaN], target: 1 }]), /Example 0/);
});

Deno.test("paretoFront() agrees with brute force, ties and unknowns included", async () => {
  const cost = fc.constantFrom(-1, 0, 1, 2, Infinity);
  await fc.assert(
    fc.property(fc.array(fc.tuple(cost, cost, cost), { maxLength: 30 }), (points) => {
      const unbeaten = points.filter((p) =>
        !points.some((q) => q[0] <= p[0] && q[1] <= p[1] && q[2] <= p[2] && `${q}` !== `${p}`)
      );
      assert.deepEqual(paretoFront(points, (point) => point), unbeaten);
    }),
    { seed: 1, numRuns: 300 },
  );
});

Deno.test("crossValidate() never shows a model the group that it predicts", () => {
  const rows = [..."abcabdeea"];
  for (const maxFolds of [2, Infinity]) {
    const held = crossValidate(rows, (row) => row, (training) => () => training, maxFolds);
    assert.deepEqual(held.map(({ row }) => row), rows);
    assert.ok(held.every(({ row, predicted }) => predicted.length && !predicted.includes(row)));
  }
  assert.throws(() => crossValidate(["a"], (row) => row, () => () => 0), /at least 2 groups/);
});

Deno.test("an interval covers the share of new cases that it states, even from few residuals", () => {
  const random = seededRandom(3);
  const draw = () => -Math.log(1 - random()) - 0.7;
  const hits = Array.from({ length: 4000 }, () => {
    const [low, high] = ratioBounds(1, calibrateInterval(Array.from({ length: 19 }, draw), 0.8));
    const actual = Math.exp(draw());
    return Number(low <= actual && actual <= high);
  });
  assert.ok(Math.abs(mean(hits) - 0.8) < 0.02);
});

Deno.test("an interval of equal shares covers as much, and reaches less far", () => {
  const random = seededRandom(2);
  const draw = () => -0.15 * Math.log(1 - random()) - 0.1;
  const residuals = Array.from({ length: 2000 }, draw);
  const [low, high] = ratioBounds(1, calibrateShare(residuals));
  assert.ok(Math.abs(low + high - 2) < 1e-9);
  assert.ok(high < ratioBounds(1, calibrateInterval(residuals))[1]);
  const later = Array.from({ length: 4000 }, () => Math.exp(draw()));
  assert.ok(Math.abs(mean(later.map((value) => +(low <= value && value <= high))) - 0.9) < 0.02);
  assert.equal(calibrateShare([-0.5, 2]).low, -0.5);
});

Deno.test("quantile() interpolates between ranks, in numeric order", () => {
  assert.deepEqual([0, 0.25, 0.5, 1].map((q) => quantile([10, 9, 1, 2], q)), [1, 1.75, 5.5, 10]);
  assert.ok(Number.isNaN(median([])));
});

Deno.test("fitRidge() recovers a line that one wild row would bend", () => {
  const rows = Array.from({ length: 20 }, (_, x) => ({
    terms: { one: 1, x },
    target: x === 19 ? 500 : 3 + 2 * x,
    weight: 1,
  }));
  const fit = fitRidge(rows, () => 1e-6, 0.1);
  assert.ok(Math.abs(predictRidge(fit, { one: 1, x: 10, unseen: 5 }) - 23) < 0.2);
});
