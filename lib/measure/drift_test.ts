import assert from "node:assert/strict";
import { seededRandom } from "../base/random.ts";
import { mean } from "../math/stats.ts";
import { driftOf } from "./drift.ts";
import { shippedRows } from "./store.ts";

const TEMPLATE = (await shippedRows()).find(({ kind }) => kind === "timing");

function row(id, ms, busy = false) {
  const measured = {
    decode_ms_per_token: ms,
    first_token_ms: 50,
    host_load: { other_cpus: 0, busy, throttled: false },
  };
  return { ...TEMPLATE, variant: { ...TEMPLATE.variant, id: `${id}` }, measured };
}

Deno.test("a later timing seldom passes the drift that earlier ones showed", () => {
  const random = seededRandom(1);
  const timing = () => 10 * Math.exp(0.2 * (random() + random() + random() - 1.5));
  const passed = Array.from({ length: 40 }).flatMap(() => {
    const { decode } = driftOf(Array.from({ length: 60 }, (_, at) => row(at % 30, timing())));
    return Array.from({ length: 100 }, () => Number(timing() > (1 + decode) * timing()));
  });
  assert.ok(mean(passed) > 0.01 && mean(passed) < 0.05, `${mean(passed)}`);
});

Deno.test("a steady host earns a small allowance, and only repeats on a quiet host count", () => {
  const unknown = driftOf([]);
  assert.ok(unknown.decode > 0.15);
  assert.deepEqual(driftOf([row(1, 10), row(2, 90), row(1, 30, true)]), unknown);
  const steady = Array.from({ length: 41 }, () => row(1, 10));
  assert.ok(driftOf(steady).decode < 0.02);
  assert.deepEqual(driftOf([row(1, 90), ...steady]), driftOf(steady));
});
