import assert from "node:assert/strict";
import { join } from "node:path";
import { tempHome } from "../../base/testing.ts";
import { wholeGram } from "../../math/gram.ts";
import { modelSpec } from "../../model/transformer.ts";
import { tinyCalibration } from "../testing.ts";
import { Calibration } from "./statistics.ts";
import { cachedStore } from "./store.ts";

Deno.test("a store with an empty, cut, zeroed or missing file is gathered again", async () => {
  await using _home = await tempHome();
  let fills = 0;
  const open = () =>
    cachedStore("key", 0, async (store) => await store.save("x", Float32Array.of(++fills, 2)));
  const path = join((await open()).folder, "x");
  assert.equal((await open()).load("x")[0], 1);
  for (const bytes of [0, 4, 8, undefined]) {
    const { mtime } = await Deno.stat(path);
    await Deno.writeFile(path, new Uint8Array(bytes ?? 0));
    // As if within one tick of the file system's clock.
    await Deno.utime(path, mtime, mtime);
    if (bytes === undefined) await Deno.remove(path);
    const before = fills;
    assert.deepEqual([...(await open()).load("x")], [before + 1, 2]);
  }
});

Deno.test("calibration that is interrupted again and again resumes, and ends with the same statistics", async () => {
  async function statistics(readsPerRun) {
    await using tiny = await tinyCalibration("llama");
    const { sublayers: [first], outputNorm } = modelSpec(tiny.model.shape);
    for (let run = 1; run < 30; run++) {
      let reads = 0;
      const read = (name) => {
        if (++reads > readsPerRun) throw new Deno.errors.Interrupted();
        return tiny.model.read(name);
      };
      const calibration = new Calibration(
        { ...tiny.model, read },
        tiny.calibration.windows.slice(0, 2),
        true,
      );
      try {
        const [store, gradients] = [await calibration.activations(), await calibration.gradients()];
        return {
          run,
          kept: [
            store.bytes(`${outputNorm.site}.gram`),
            await wholeGram(gradients.gram(first.output.weight)),
          ],
        };
      } catch (error) {
        if (!(error instanceof Deno.errors.Interrupted)) throw error;
      }
    }
  }
  const [whole, resumed] = [await statistics(Infinity), await statistics(12)];
  assert.ok(resumed.run > 3);
  assert.deepEqual(resumed.kept, whole.kept);
});
