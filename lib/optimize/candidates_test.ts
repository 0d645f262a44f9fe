import assert from "node:assert/strict";
import { tempHome } from "../base/testing.ts";
import { Evaluator } from "../measure/quality.ts";
import { productsMs, typeTimes } from "../measure/type_times.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { gridTypes } from "../runtimes/gguf/format.ts";
import { Compiler } from "../variant/compile.ts";
import { calibratedCandidates } from "./candidates.ts";

Deno.test("one calibration serves the search", async (t) => {
  await using home = await tempHome();
  const compiler = await Compiler.open(await tinyCheckpoint(home.path, "llama"), {
    calibrationTokens: 512,
  });
  const { source } = compiler;

  await t.step("the solver shuns a type that is slow on this host", async () => {
    const even = Object.fromEntries(gridTypes(256).map((type) => [type.name, type.bitsPerWeight]));
    const solved = async (times) =>
      (await calibratedCandidates(source, "gguf", times)).filter(({ recipe }) => recipe.types);
    const uses = (all) => all.some(({ recipe }) => Object.values(recipe.types).includes("Q4_0"));
    const all = await solved(even);
    assert.deepEqual([uses(all), uses(await solved({ ...even, Q4_0: 9 }))], [true, false]);
    all.slice(1).forEach(({ layout, predictedKl }, at) => {
      assert.ok(productsMs(even, layout) < productsMs(even, all[at].layout));
      assert.ok(predictedKl > all[at].predictedKl);
    });
  });

  await t.step("every type gets a time", async () => {
    const times = await typeTimes(1, [1]);
    assert.ok(gridTypes(256).every(({ name }) => times[name] > 0));
  });

  await t.step("its logits are the engine's", async () => {
    const baseline = await compiler.compile({ runtime: "gguf", precision: "f32", prune: 0 });
    const options = {
      baseline,
      maxTokens: 200,
      window: 64,
      threads: 1,
      baselineEngine: "llama.cpp",
    };
    const baselineLogits = (windows) => source.logits(windows);
    const { kl, quality_loss } = await (await Evaluator.open({ ...options, baselineLogits }))
      .evaluate(baseline, { engine: "lathe" });
    assert.ok(kl < 1e-5 && Math.abs(quality_loss) < 1e-4, `${kl} ${quality_loss}`);
  });
});
