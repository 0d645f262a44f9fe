import assert from "node:assert/strict";
import * as fc from "fast-check";
import { seededRandom } from "../base/random.ts";
import { rank } from "./ranking.ts";

Deno.test("a steady 10% gap is clear, though the host drifts by far more", () => {
  const drift = [1, 1.8, 1.3, 0.9];
  const { standings, settled } = rank([drift.map((d) => 11 * d), drift.map((d) => 10 * d)]);
  assert.deepEqual(standings, [{ rank: 2, tied_with: [], undecided: [] }, {
    rank: 1,
    tied_with: [],
    undecided: [],
  }]);
  assert.ok(settled);
});

Deno.test("a gap of 1% is a tie, and needs no more rounds", () => {
  const { standings, settled } = rank([[10, 10, 10], [10.1, 10.1, 10.1], [20, 20, 20]]);
  assert.deepEqual(standings.map(({ rank }) => rank), [1, 1, 3]);
  assert.deepEqual([standings[0].tied_with, standings[0].undecided], [[1], []]);
  assert.ok(settled);
});

Deno.test("a gap that is lost in noise is a tie that asks for more rounds", () => {
  const { standings, settled } = rank([[10, 14, 9], [12, 10, 13]]);
  assert.deepEqual(standings.map(({ tied_with }) => tied_with), [[1], [0]]);
  assert.deepEqual(standings.map(({ undecided }) => undecided), [[1], [0]]);
  assert.ok(!settled);
});

Deno.test("equal entrants are parted about one time in twenty", () => {
  const random = seededRandom(3);
  const rounds = () => Array.from({ length: 5 }, () => 10 + 3 * (random() + random()));
  const parted = Array.from({ length: 2000 }, () => rank([rounds(), rounds()]).standings[0])
    .filter(({ tied_with }) => !tied_with.length).length;
  assert.ok(parted > 50 && parted < 150, `${parted} of 2000`);
});

Deno.test("ties are mutual, and someone always ranks first", async () => {
  const rounds = fc.array(fc.integer({ min: 90, max: 130 }), { minLength: 3, maxLength: 6 });
  await fc.assert(
    fc.property(fc.array(rounds, { minLength: 1, maxLength: 5 }), (costs) => {
      const { standings } = rank(costs);
      assert.ok(standings.some(({ rank }) => rank === 1));
      standings.forEach(({ tied_with }, index) =>
        assert.ok(tied_with.every((other) => standings[other].tied_with.includes(index)))
      );
    }),
    { seed: 1 },
  );
});
