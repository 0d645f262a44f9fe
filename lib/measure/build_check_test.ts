import assert from "node:assert/strict";
import { tempHome } from "../base/testing.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { compile, Compiler } from "../variant/compile.ts";
import { buildWarnings } from "./build_check.ts";

Deno.test("a variant that predicts far worse than its checkpoint gets a warning with the figure", async () => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "llama");
  const options = { runtime: "gguf", precision: "q8", method: "nearest" };
  const sound = await compile(model, options);
  assert.deepEqual(await buildWarnings(model, sound), []);

  // A random model has no skill to lose, so this one is made confidently wrong instead.
  const compiler = await Compiler.open(model, { method: "quick" });
  const { read } = compiler.checkpoint;
  compiler.checkpoint.read = (name) =>
    read(name).map((value) => name === "output_norm.weight" ? 8 * value : value);
  const ruined = await compiler.compile({ runtime: "gguf", precision: "q8", prune: 0 });
  const warning = /perplexity is [\d.,]+% higher.*--method calibrated/;
  assert.match((await buildWarnings(model, ruined))[0], warning);

  const rounded = ({ path }) => compile(path, { precision: "q5", method: "quick" });
  assert.deepEqual(await buildWarnings(sound.path, await rounded(sound)), []);
  assert.match((await buildWarnings(sound.path, await rounded(ruined)))[0], warning);
});
