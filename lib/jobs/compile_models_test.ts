import assert from "node:assert/strict";
import { tempHome } from "../base/testing.ts";
import { compile } from "./compile.ts";

Deno.test("DistilGPT-2 is refused as ruined at 4 bits without calibration", async () => {
  await using _ = await tempHome();
  await assert.rejects(
    compile("distilbert/distilgpt2", { runtime: "onnx", precision: "q4", method: "quick" }),
    { name: "LimitError", message: /raises perplexity by [\d.,]+%.*--method calibrated/ },
  );
});
