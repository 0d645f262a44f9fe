import assert from "node:assert/strict";
import * as fc from "fast-check";
import { leastLossWithin, tradeOffPicks } from "./knapsack.ts";
import { sum } from "./stats.ts";

Deno.test("leastLossWithin() agrees with brute force", async () => {
  const item = fc.record({ cost: fc.nat(40), loss: fc.nat(100) });
  const groups = fc.array(fc.array(item, { minLength: 1, maxLength: 4 }), { maxLength: 5 });
  const total = (items, key) => sum(items.map((item) => item[key]));
  await fc.assert(
    fc.property(groups, fc.nat(150), (groups, budget) => {
      const fitting = groups
        .reduce((picks, items) => picks.flatMap((pick) => items.map((item) => [...pick, item])), [
          [],
        ])
        .filter((pick) => total(pick, "cost") <= budget);
      const found = leastLossWithin(groups, budget);
      if (!fitting.length) return assert.equal(found, undefined);
      assert.ok(
        groups.every((items, i) => items.includes(found[i])) && total(found, "cost") <= budget,
      );
      assert.equal(total(found, "loss"), Math.min(...fitting.map((pick) => total(pick, "loss"))));
    }),
    { seed: 1, numRuns: 200 },
  );
});

Deno.test("each of tradeOffPicks() has the least loss for its cost, and they span all costs", async () => {
  const item = fc.record({ cost: fc.integer({ min: 1, max: 40 }), loss: fc.nat(100) });
  const groups = fc.array(fc.array(item, { minLength: 1, maxLength: 4 }), { maxLength: 5 });
  const total = (items, key) => sum(items.map((item) => item[key]));
  const least = (groups, key) => sum(groups.map((items) => Math.min(...items.map((x) => x[key]))));
  await fc.assert(
    fc.property(groups, (groups) => {
      const all = tradeOffPicks(groups, 0.05);
      for (const picks of all) {
        const best = leastLossWithin(groups, total(picks, "cost"));
        assert.equal(total(picks, "loss"), total(best, "loss"));
      }
      assert.equal(total(all[0], "loss"), least(groups, "loss"));
      assert.equal(total(all.at(-1), "cost"), least(groups, "cost"));
    }),
    { seed: 1, numRuns: 100 },
  );
});
