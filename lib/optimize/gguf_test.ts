import assert from "node:assert/strict";
import { tempHome } from "../base/testing.ts";
import { foreignGguf } from "../runtimes/llama_cpp/testing.ts";
import { optimize } from "./optimize.ts";

Deno.test("a hybrid model's GGUF is calibrated, searched, and compared with its stock file", async () => {
  await using home = await tempHome();
  const file = await foreignGguf(home.path, "qwen35");
  const { baseline, stock, variants } = await optimize({
    models: [file],
    objective: "memory",
    max_kl: 0.05,
    max_builds: 1,
    calibration_tokens: 512,
    max_tokens: 256,
    output_tokens: 8,
    threads: 1,
  });
  assert.deepEqual([baseline.path, stock.method], [file, "stock"]);
  assert.ok(
    variants.some(({ method, precision }) => method === "calibrated" && /^bpw/.test(precision)),
  );
});
