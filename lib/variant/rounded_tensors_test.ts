import assert from "node:assert/strict";
import { tempHome } from "../base/testing.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { Compiler } from "./compile.ts";
import { removeVariants } from "./library.ts";
import { roundedTensors } from "./rounded_tensors.ts";

Deno.test("a variant that takes tensors from an earlier one is the same as one made afresh", async () => {
  await using home = await tempHome();
  const compiler = await Compiler.open(await tinyCheckpoint(home.path, "llama"), {
    calibrationTokens: 512,
  });
  const recipe = { runtime: "gguf", precision: "q4", prune: 0 };
  const first = await compiler.compile(recipe);
  const types = Object.fromEntries(
    Object.entries(first.layout.types).map(([tensor, { name }]) => [tensor, name]),
  );
  const [kept, changed] = ["blk.0.attn_q.weight", "blk.1.ffn_up.weight"];
  const mix = { ...recipe, types: { ...types, [changed]: "Q5_1" } };
  const { layout } = await compiler.source.predict(mix);
  const found = await roundedTensors(first.rounding_key, layout.types);
  assert.ok(await found({ name: kept }) && !await found({ name: changed }));

  const second = await compiler.compile(mix);
  assert.equal(second.layout.types[changed].name, "Q5_1");
  await removeVariants("all");
  assert.equal((await compiler.compile(mix)).id, second.id);
});
