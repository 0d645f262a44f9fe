import assert from "node:assert/strict";
import { runLathe, tempHome } from "../base/testing.ts";

Deno.test("compile warns that DistilGPT-2 is ruined at 4 bits without calibration", async () => {
  await using _ = await tempHome();
  const flags = ["--precision", "q4", "--method", "quick", "--json"];
  const { code, stdout, stderr } = await runLathe(["compile", "distilbert/distilgpt2", ...flags]);
  assert.equal(code, 0, stderr);
  const [warning] = JSON.parse(stdout).warnings;
  assert.match(warning, /perplexity is [\d.,]+% higher.*--method calibrated/);
  assert.ok(stderr.includes(warning));
});
