import assert from "node:assert/strict";
import * as fc from "fast-check";
import { shapeFromConfig } from "../model/config.ts";
import { infeasibilityOf, misses, predictedFigures, ranked } from "./budget.ts";
import { typicalCandidates } from "./candidates.ts";
import { parseOptions } from "./options.ts";
import { forecast, isWorthBuilding, keptOutByNoise, nextToBuild } from "./search.ts";

const all = typicalCandidates("m", shapeFromConfig({ model_type: "gpt2" }, "m"), "onnx");
/** A made-up host on which time is not in step with size. */
const speedsOf = ({ bytes, recipe }) => ({
  decode_ms_per_token: bytes / 3e7 + (recipe.precision === "q4" ? 1.5 : 0.5),
  first_token_ms: 1,
  peak_memory_bytes: bytes,
});
const chain = forecast(all, [], speedsOf).map(({ candidate }) => candidate);
const figures = (candidate, factor = 1) =>
  predictedFigures(speedsOf(candidate), Math.expm1(factor * candidate.predictedKl));
const tryOut = (candidate, factor = 1) => ({
  candidate,
  figures: figures(candidate, factor),
  faulty: false,
});
const next = (tried, budget) => nextToBuild(forecast(all, tried, speedsOf), tried, budget);
const between = (min, max) => fc.double({ min, max, noNaN: true });

Deno.test("a tighter budget never yields a slower or larger model", async () => {
  assert.ok(chain.length > 8 && chain.length < all.length);
  await fc.assert(
    fc.property(
      fc.constantFrom(["max_latency_ms", 20], ["max_memory_bytes", 6e8]),
      fc.integer({ min: 1, max: 100 }),
      between(0.3, 1),
      ([limit, most], percent, ratio) => {
        const [loose, tight] = [1, ratio].map((share) =>
          figures(
            ranked(chain, figures, {
              objective: "quality",
              limits: { [limit]: most * share * percent / 100 },
            })[0],
          )
        );
        assert.ok(tight.latencyMs <= loose.latencyMs && tight.memoryBytes <= loose.memoryBytes);
      },
    ),
    { seed: 1 },
  );
});

Deno.test("with predicted losses that are off by up to 3 times, four builds come near the exhaustive best", () => {
  const objectives = {
    speed: ({ ms }) => ms,
    memory: ({ bytes }) => bytes,
    oes: ({ ms, loss }) => ms * (1 + loss),
  };
  fc.assert(
    fc.property(
      fc.constantFrom(...Object.keys(objectives)),
      fc.integer({ min: 33, max: 300 }),
      fc.integer({ min: 2, max: 60 }),
      (objective, percent, lossPercent) => {
        const budget = { objective, limits: { max_quality_loss: lossPercent / 100 } };
        const tried = [tryOut(chain[0], percent / 100)];
        for (let pick; tried.length <= 4 && (pick = next(tried, budget));) {
          tried.push(tryOut(pick.candidate, percent / 100));
        }
        const leastCost = (candidates) =>
          Math.min(
            ...candidates.map((candidate) => ({
              ms: speedsOf(candidate).decode_ms_per_token,
              bytes: candidate.bytes,
              loss: Math.exp(candidate.predictedKl * percent / 100) - 1,
            })).filter(({ loss }) => loss <= lossPercent / 100).map(objectives[objective]),
          );
        const [found, best] = [tried.map(({ candidate }) => candidate), all].map(leastCost);
        assert.ok(found <= 1.1 * best, `${found} against ${best}`);
      },
    ),
    { seed: 1 },
  );
});

Deno.test("when only a damaged variant meets a limit, both ways on are named", () => {
  const variant = (ms, loss) =>
    predictedFigures({ decode_ms_per_token: ms, first_token_ms: 1, peak_memory_bytes: 1 }, loss);
  const budget = parseOptions({ max_latency_ms: 5 }).budget;
  const order = ranked([variant(3, 2), variant(4, 0.5), variant(10, 0.01)], (each) => each, budget);
  assert.deepEqual(infeasibilityOf(order[0], budget.limits, order), {
    message: "No variant meets --max-latency-ms 5; the nearest that can be met is " +
      "--max-latency-ms 10.2. A variant that loses more does meet it, if you allow " +
      "--max-quality-loss 51.00%",
    limit: "max_latency_ms",
    requested: 5,
    nearest: 10.2,
  });
});

Deno.test("nothing that loses more is built after a variant fails the generation check", () => {
  const tried = [0, 4].map((index) => ({
    candidate: chain[index],
    figures: figures(chain[index]),
    faulty: index > 0,
  }));
  assert.deepEqual(
    forecast(chain, tried, speedsOf).map(({ candidate }) => candidate),
    chain.slice(1, 4),
  );
});

Deno.test("where the unchanged model meets the budget, one nearly lossless variant is still built", () => {
  const budget = { objective: "quality", limits: { max_latency_ms: 1000 } };
  const tried = [tryOut(chain[0])];
  const { candidate } = next(tried, budget);
  assert.deepEqual(candidate.recipe, { runtime: "onnx", precision: "q8", prune: 0 });
  assert.equal(next([...tried, tryOut(candidate)], budget), undefined);
});

Deno.test("the stock file's loss corrects no forecast, and does not hide Lathe's own form of it", () => {
  const stock = tryOut({ ...chain[3], recipe: { ...chain[3].recipe, method: "stock" } }, 5);
  const forecasts = (...more) =>
    forecast(all, [tryOut(chain[0]), ...more], speedsOf).map(({ figures }) => figures.loss);
  assert.deepEqual(forecasts(stock), forecasts());
  assert.notDeepEqual(forecasts(tryOut(chain[3], 5)).at(-1), forecasts().at(-1));
});

Deno.test("more text is scored only for a variant that it could make the winner", () => {
  const budget = { objective: "speed", limits: { max_quality_loss: 0.05 } };
  const variant = (ms, loss, margin) =>
    predictedFigures({ decode_ms_per_token: ms, first_token_ms: 1, peak_memory_bytes: 1 }, loss, {
      margin,
    });
  const pick = (other) => keptOutByNoise([variant(10, 0, 0), other], (each) => each, budget, 4);
  const near = variant(5, 0.04, 0.015);
  assert.equal(pick(near), near);
  for (
    const other of [variant(5, 0.03, 0.015), variant(5, 0.045, 0.015), variant(11, 0.04, 0.015)]
  ) {
    assert.equal(pick(other), undefined);
  }
});

Deno.test("the nearest value of an impossible budget can be met", () => {
  const budget = { objective: "speed", limits: { max_latency_ms: 0.001, max_quality_loss: 0.05 } };
  const { limit, nearest, message } = infeasibilityOf(
    figures(ranked(chain, figures, budget)[0]),
    budget.limits,
  );
  const met = (ms) =>
    chain.some((each) => !misses(figures(each), { ...budget.limits, [limit]: ms }).length);
  assert.ok(limit === "max_latency_ms" && met(nearest) && !met(0.95 * nearest));
  assert.match(message, /meets --max-latency-ms 0.001; the nearest/);
});

Deno.test("a host's drift keeps room under a limit on time, in what is built and in what is offered", () => {
  const drift = { decode: 0.3, first_token: 0 };
  const limits = { max_latency_ms: 1.1 * speedsOf(chain[3]).decode_ms_per_token };
  const pick = (doubts) => {
    const tried = [{
      candidate: chain[0],
      figures: predictedFigures(speedsOf(chain[0]), 0, doubts),
    }];
    return next(tried, { objective: "quality", limits }).figures;
  };
  assert.ok(1.3 * pick({}).latencyMs > limits.max_latency_ms);
  assert.ok(1.3 * pick({ drift }).latencyMs <= limits.max_latency_ms);

  const missed = predictedFigures(speedsOf(chain[3]), 0, { drift });
  assert.deepEqual(misses(missed, limits), ["max_latency_ms"]);
  assert.ok(infeasibilityOf(missed, limits).nearest > 1.1 * missed.bounds.max_latency_ms);
});

Deno.test("a small gain gets only the time that neither the user nor a draft's training needs", () => {
  const worth = (gain, endMinutes, limitMinutes, trainsDraft) =>
    isWorthBuilding({ gain, endS: 60 * endMinutes, limitS: 60 * limitMinutes, trainsDraft });
  assert.deepEqual([9, 11].map((end) => worth(1.05, end, Infinity, true)), [true, false]);
  assert.deepEqual([30, 60].map((limit) => worth(1.05, 20, limit, true)), [false, true]);
  assert.ok(worth(1.05, 20, 30, false));
  assert.ok(worth(1.2, 20, 30, true));
});
