import assert from "node:assert/strict";
import { tempHome } from "./base/testing.ts";
import { compile, evaluate } from "./mod.ts";

const MODEL = "distilbert/distilgpt2";

Deno.test("on real weights, calibration and repair lose far less than plain rounding and cutting", async () => {
  await using _home = await tempHome();
  const klOf = async (options) => {
    const { path } = await compile(MODEL, {
      runtime: "onnx",
      max_quality_loss: "1000000%",
      calibration_tokens: options.method ? undefined : 1024,
      ...options,
    });
    return (await evaluate(path, { baseline: MODEL, max_tokens: 256 })).kl;
  };
  assert.ok(await klOf({ precision: "q8" }) < 0.01);
  assert.ok(
    await klOf({ precision: "q4" }) < 0.2 * await klOf({ precision: "q4", method: "nearest" }),
  );
  assert.ok(await klOf({ prune: 0.2 }) < 0.5 * await klOf({ prune: 0.2, method: "quick" }));
});
