import assert from "node:assert/strict";
import { join } from "node:path";
import { tempHome } from "../base/testing.ts";
import { compile } from "../variant/compile.ts";
import type { Variant } from "../variant/variant.ts";
import { measure } from "../measure/timing.ts";
import { syntheticVariant, writeSyntheticVariant } from "./synthetic_variant.ts";

Deno.test("a synthetic DistilGPT-2 takes the memory of the real one", async () => {
  await using home = await tempHome();
  const real = await compile("distilbert/distilgpt2", { runtime: "onnx" });
  const recipe = { runtime: "onnx", precision: "f32", prune: 0 } as const;
  const args = [join(home.path, "twin"), "twin", real.layout!.shape, recipe] as const;
  await writeSyntheticVariant(...args);
  const workload = { prompt_tokens: 8, output_tokens: 4, concurrency: 1 };
  const peak = async (variant: Variant) =>
    (await measure(variant, { threads: 1 }, workload, { rounds: 1, seconds: 0 })).peak_memory_bytes;
  const ratio = await peak(syntheticVariant(...args)) / await peak(real);
  assert.ok(Math.abs(ratio - 1) < 0.1, `ratio ${ratio}`);
});
