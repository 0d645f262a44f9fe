import assert from "node:assert/strict";
import { tempHome } from "../base/testing.ts";
import { loadVariant, resolveTarget } from "../variant/target.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { faultOf, generateSamples } from "./generation.ts";

Deno.test("the generation check catches NaN and a collapse that the baseline lacks", async () => {
  await using home = await tempHome();
  await using model = await loadVariant(await resolveTarget(await tinyCheckpoint(home.path)), {
    threads: 1,
  });
  const sound = await generateSamples(model);
  assert.deepEqual(await generateSamples(model), sound);
  const step = model.engine.step.bind(model.engine);
  const writeWithLogit = (value) => {
    model.engine.step = async (feeds) => (await step(feeds)).map((row) => row.fill(value, 97, 98));
    return generateSamples(model);
  };
  const stuck = await writeWithLogit(100);
  assert.equal(faultOf(sound, sound), null);
  assert.match(faultOf(stuck, sound), /repetition/);
  assert.equal(faultOf(stuck, stuck), null);
  assert.match(faultOf(await writeWithLogit(NaN), sound), /NaN/);
});
