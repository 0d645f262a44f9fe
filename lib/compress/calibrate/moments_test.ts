import assert from "node:assert/strict";
import { seededRandom } from "../../base/random.ts";
import { tempHome } from "../../base/testing.ts";
import { cholesky, damp } from "../../math/cholesky.ts";
import { subGram, wholeGram } from "../../math/gram.ts";
import { indices, matrix, select } from "../../math/matrix.ts";
import { loadGram, Moments } from "./moments.ts";
import { cachedStore } from "./store.ts";

Deno.test("channels that hardly vary around a large mean keep their covariance", async () => {
  await using _home = await tempHome();
  const [tokens, width, random] = [128, 512, seededRandom(1)];
  const batches = [0, 1].map(() =>
    matrix(tokens, width, Float32Array.from({ length: tokens * width }, () => 1 + random() / 200))
  );
  const moments = new Moments(width, true);
  for (const batch of batches) await moments.add(batch);
  const store = await cachedStore(
    "steady",
    0,
    (store) => moments.save(store, "x"),
  );
  const covariance = await wholeGram(loadGram(store, "x", true));

  const column = (i) =>
    batches.flatMap(({ values }) => [...values.filter((_, at) => at % width === i)]);
  const mean = (list) => list.reduce((sum, value) => sum + value) / list.length;
  const [a, b] = [column(0), column(1)];
  const product = mean(a.map((value, at) => value * b[at]));
  assert.ok(Math.abs(moments.gram().values[1] - product) < 1e-6);
  assert.ok(Math.abs(covariance.values[1] - (product - mean(a) * mean(b))) < 2e-8);
  const order = indices(0, width).sort(() => random() - 0.5).slice(100);
  assert.deepEqual(
    await wholeGram(subGram(loadGram(store, "x", true), order)),
    select(covariance, order, order),
  );
  await cholesky(damp(covariance, 0.01));
});
