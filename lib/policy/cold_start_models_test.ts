import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { tempHome } from "../base/testing.ts";
import { hostRows } from "../measure/store.ts";
import { probeHost } from "./cold_start.ts";

Deno.test("a host is probed once, on the real kernels, and no weights are left", async () => {
  await using home = await tempHome();
  await probeHost(["onnx"]);
  const rows = await hostRows();
  assert.deepEqual([rows[0].variant.runtime, rows[0].variant.precision], ["onnx", "q4"]);
  assert.deepEqual(readdirSync(join(home.path, "synthetic")), []);
  await probeHost(["onnx"]);
  assert.equal((await hostRows()).length, rows.length);
});
