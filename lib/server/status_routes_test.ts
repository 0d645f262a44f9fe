import assert from "node:assert/strict";
import { seededRandom } from "../base/random.ts";
import { babbles } from "../runtimes/scripted.ts";
import { DispatchStats } from "./dispatch.ts";
import { heldSteps, scriptedServer } from "./testing.ts";

Deno.test("health and metrics answer in the middle of a step, and change nothing", async () => {
  const engine = heldSteps();
  await using server = await scriptedServer({ script: babbles, ...engine });
  engine.limit = 0;
  const answer = server.post("/v1/completions", { prompt: "?", stream: true })
    .then((response) => response.text());
  await engine.runTo(3);
  const metrics = async () => (await server.app.request("/metrics")).text();
  const before = await metrics();
  assert.match(before, /lathe_generated_tokens_total\{.*\} 3\n/);
  assert.equal((await server.get("/health")).status, "ok");
  assert.equal((await server.get("/metrics/dispatch")).overall.count, 3);
  assert.equal(await metrics(), before);
  engine.limit = Infinity;
  await answer;
});

Deno.test("dispatch figures match exact ones from microseconds to seconds", () => {
  const [random, stats] = [seededRandom(1), new DispatchStats()];
  const times = Array.from({ length: 5000 }, () => 10 ** (7 * random() - 3)).sort((a, b) => a - b);
  for (const ms of times) stats.add(ms, 0);
  for (const [ms, share] of [[0.002, 1], [0.004, 0.5]]) stats.add(ms, share);
  const { cpu, gpu, overall } = stats.summary();
  const near = (actual: number | null, exact: number, share = 1e-9) =>
    assert.ok(Math.abs(actual! / exact - 1) <= share, `${actual} for ${exact}`);
  for (const p of [50, 95, 99] as const) near(cpu[`p${p}_ms`], times[p * 50 - 1], 0.01);
  const mean = times.reduce((a, b) => a + b) / times.length;
  near(cpu.variance_ms2, times.reduce((sum, ms) => sum + (ms - mean) ** 2, 0) / times.length);
  for (const { above_ms, up_to_ms, count } of cpu.histogram) {
    assert.equal(count, times.filter((ms) => ms > above_ms && ms <= (up_to_ms ?? Infinity)).length);
  }
  near(gpu.p50_ms, 0.002, 0.01);
  near(gpu.coefficient_of_variation, 1 / 3);
  near(overall.gpu_speedup, mean / 0.003);
  assert.deepEqual([overall.gpu_share, overall.partly_offloaded_count], [2 / 5002, 1]);
});

Deno.test("steps count for their device, and a reset leaves nulls", async () => {
  await using server = await scriptedServer({ script: babbles, gpuShare: 0.5 });
  await server.complete({ prompt: "x", max_tokens: 3 });
  const { cpu, gpu, overall } = await server.get("/metrics/dispatch");
  assert.deepEqual([cpu.mean_ms, gpu.count, overall.gpu_share, overall.gpu_speedup], [
    null,
    3,
    1,
    null,
  ]);
  await server.post("/metrics/dispatch/reset", {});
  const after = await server.get("/metrics/dispatch");
  assert.deepEqual([after.gpu.count, after.gpu.p99_ms, after.overall.gpu_share], [0, null, null]);
  assert.equal(await server.metric("first_token_seconds_count"), 1);
  assert.equal(await server.metric("inter_token_seconds_count"), 2);
  assert.equal(await server.metric("request_seconds_count"), 1);
});
