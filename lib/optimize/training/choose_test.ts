import assert from "node:assert/strict";
import { seededRandom } from "../../base/random.ts";
import { rowsNeeded } from "./advice.ts";
import { choose, hasFallen, scoreOf } from "./choose.ts";

/** Right on all rows but those in the given ranges. */
function contender(requestsPerS: number, rows: number, wrong: number[][], model = "a") {
  const right = Array.from({ length: rows }, (_, at) => !wrong.some(([a, b]) => at >= a && at < b));
  return { model, requestsPerS, right };
}

Deno.test("a faster student is chosen only where the paired answers show it within a point", () => {
  const whole = contender(1, 2000, [[0, 140]]);
  const near = contender(2, 2000, [[4, 148]]);
  const far = contender(3, 2000, [[0, 180]]);
  assert.equal(choose([whole, near, far]).chosen, near);
  // The same score, but too few rows to tell.
  const small = [contender(1, 300, [[0, 21]]), contender(2, 300, [[6, 27]])];
  assert.equal(choose(small).chosen, small[0]);
});

Deno.test("a student that is two points worse is almost never chosen, even when it scores higher", () => {
  const random = seededRandom(1);
  let [luckier, chosen] = [0, 0];
  for (let run = 0; run < 1000; run++) {
    const draws = Array.from({ length: 300 }, random);
    const whole = { model: "a", requestsPerS: 1, right: draws.map((x) => x > 0.08) };
    const pruned = { model: "a", requestsPerS: 2, right: draws.map((x) => x < 0.03 || x > 0.13) };
    luckier += Number(scoreOf(pruned.right).accuracy > scoreOf(whole.right).accuracy);
    chosen += Number(choose([whole, pruned]).chosen === pruned);
  }
  assert.ok(luckier > 50 && chosen < 10, `${luckier}, ${chosen}`);
});

Deno.test("a slow model of another start is not preferred to a fast one that scores higher", () => {
  const all = [contender(1, 300, [[0, 30]], "decoder"), contender(50, 300, [[20, 48]], "encoder")];
  assert.equal(choose(all).chosen, all[1]);
});

Deno.test("--min-accuracy takes the fastest whose interval is above it, and else the default", () => {
  const all = [20, 30, 48].map((wrong, at) => contender(at + 1, 500, [[0, wrong]]));
  assert.deepEqual(choose(all, 0.9), { chosen: all[1], best: all[0], rule: "clear" });
  assert.deepEqual(choose(all, 0.95), { chosen: all[0], best: all[0], rule: "near" });
  const unproved = [contender(1, 100, [[0, 12]]), contender(2, 100, [[6, 15]])];
  assert.equal(choose(unproved, 0.9).chosen, unproved[1]);
});

Deno.test("a series stops only once a student is clearly below the goal", () => {
  const [whole, noisy, fallen] = [[0, 30], [10, 47], [0, 60]]
    .map((wrong) => contender(1, 500, [wrong]).right);
  assert.deepEqual([[whole], [whole, noisy], [whole, fallen]].map((each) => hasFallen(each)), [
    false,
    false,
    true,
  ]);
  assert.deepEqual([0.9, 0.92].map((goal) => hasFallen([whole, fallen], goal)), [false, true]);
});

Deno.test("the rows that a goal needs follow a power law, and a flat curve gives none", () => {
  const curve = (...errors: number[]) =>
    errors.map((error, at) => (
      { training_rows: 100 * 4 ** at, rows: 500, accuracy: 1 - error, accuracy_interval: [0, 1] }
    ));
  assert.equal(rowsNeeded(curve(0.4, 0.2, 0.1), 0.95), 6400);
  assert.equal(rowsNeeded(curve(0.4, 0.2, 0.1), 1), undefined);
  assert.equal(rowsNeeded(curve(0.1, 0.11, 0.1), 0.95), undefined);
  assert.equal(rowsNeeded(curve(0.1), 0.95), undefined);
});
