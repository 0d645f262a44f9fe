import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { tempHome } from "../base/testing.ts";
import { usableThreads } from "../host/limits.ts";
import { hostRows } from "../measure/store.ts";
import { probeHost, probeRuntime } from "./cold_start.ts";

Deno.test("a host is probed once, on the real kernels, and no weights are left", async () => {
  await using home = await tempHome();
  await probeHost([{ runtime: "onnx" }], 600_000);
  const rows = await hostRows();
  assert.deepEqual(
    [...new Set(rows.map(({ variant }) => `${variant.runtime} ${variant.precision}`))],
    ["onnx q4", "onnx q8", "onnx f32"],
  );
  assert.deepEqual(
    new Set(rows.map(({ settings }) => settings.threads)),
    new Set([1, usableThreads()]),
  );
  assert.deepEqual(readdirSync(join(home.path, "synthetic")), []);
  await probeHost([{ runtime: "onnx" }]);
  assert.equal((await hostRows()).length, rows.length);
});

Deno.test("a probe that passes its limit is stopped, and leaves nothing", async () => {
  await using home = await tempHome();
  assert.deepEqual(await probeRuntime({ runtime: "onnx" }, 1), []);
  assert.deepEqual(readdirSync(join(home.path, "synthetic")), []);
});
