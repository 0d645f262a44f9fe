import assert from "node:assert/strict";
import { hostname } from "node:os";
import { runLathe, tempHome } from "../base/testing.ts";
import { vectorFeatures } from "./identity.ts";
import { usableThreads } from "./limits.ts";
import { knownHost, speedsWith } from "./profile.ts";

Deno.test("`profile --json` measures the host, names no machine, and is remembered", async () => {
  await using _home = await tempHome();
  const { code, stdout } = await runLathe(["profile", "--json"]);
  assert.equal(code, 0);
  const { usable_gpus, kernels, ...profile } = JSON.parse(stdout);
  assert.ok(kernels.trials.find(({ path }) => path === kernels.path).gops > 0);
  assert.equal(profile.threads, usableThreads());
  for (const key of ["memory_bytes", "bandwidth_gb_per_s", "gflops", "int8_gops"]) {
    assert.ok(profile[key] > 0, key);
  }
  assert.ok(Array.isArray(profile.gpus) && Array.isArray(usable_gpus));
  assert.ok(!stdout.includes(JSON.stringify(hostname())));
  assert.deepEqual(await knownHost(), profile);
});

Deno.test("with more threads, bandwidth saturates while compute keeps growing", () => {
  const one_thread = { bandwidth_gb_per_s: 10, gflops: 50, int8_gops: 100 };
  const host = { threads: 16, bandwidth_gb_per_s: 60, gflops: 800, int8_gops: 1600, one_thread };
  assert.deepEqual(speedsWith(host, 1), one_thread);
  assert.deepEqual(speedsWith(host, 4), { bandwidth_gb_per_s: 40, gflops: 200, int8_gops: 400 });
  assert.equal(speedsWith(host, 8).bandwidth_gb_per_s, 60);
  assert.deepEqual(speedsWith(host, 64), speedsWith(host, 16));
});

Deno.test("only vector extensions count as features, on x86 and on Arm", () => {
  assert.deepEqual(vectorFeatures("fpu smep fma AVX2 amx_int8"), ["amx_int8", "avx2", "fma"]);
  assert.deepEqual(vectorFeatures("fp asimddp aes sve2 i8mm"), ["asimddp", "i8mm", "sve2"]);
});
