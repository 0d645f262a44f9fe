import assert from "node:assert/strict";
import { runLathe, tempHome, withEnv } from "../base/testing.ts";
import { findTiming, hostRows, storePath } from "../measure/store.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { compile } from "../variant/compile.ts";
import { withEngine } from "../variant/target.ts";

Deno.test("--engine", async (t) => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "llama");
  const variant = await compile(model, { runtime: "gguf", precision: "q8", method: "nearest" });
  const engineFor = async (settings, of = variant) =>
    (await withEngine(of, { threads: 1, ...settings })).engine;

  await t.step("is Lathe's own, unless a setting needs llama.cpp", async () => {
    assert.equal(await engineFor({}), "lathe");
    for (const setting of [{ gpu_layers: "all" }, { flash_attention: false }]) {
      assert.equal(await engineFor(setting), "llama.cpp");
      await assert.rejects(engineFor({ ...setting, engine: "lathe" }), { name: "InputError" });
    }
    await assert.rejects(
      engineFor({ engine: "lathe" }, await compile(model, { runtime: "onnx" })),
      /GGUF variants only/,
    );
  });

  await t.step("is llama.cpp with no compiler, and one line says why", async () => {
    using _ = withEnv({ CC: "no-such-compiler" });
    const { stdout, stderr } = await runLathe([
      "evaluate",
      variant.path,
      "--baseline",
      variant.path,
      "--max-tokens=64",
      "--json",
    ]);
    assert.equal(JSON.parse(stdout).engine, "llama.cpp");
    assert.equal(stderr.match(/no-such-compiler, which is not installed/g).length, 1);
  });

  await t.step("is stored with a timing, and a row that names none is llama.cpp's", async () => {
    const quick = ["--threads=1", "--rounds=1", "--seconds=0.01", "--json"];
    assert.equal(
      JSON.parse((await runLathe(["measure", variant.path, ...quick])).stdout).engine,
      "lathe",
    );
    const [row] = await hostRows();
    const found = () =>
      Promise.all(
        ["lathe", "llama.cpp"].map(async (engine) =>
          !!await findTiming(variant, { threads: 1, engine }, row.workload)
        ),
      );
    assert.deepEqual(await found(), [true, false]);
    await Deno.writeTextFile(
      storePath(),
      JSON.stringify({ ...row, settings: { ...row.settings, engine: undefined } }),
    );
    assert.deepEqual(await found(), [false, true]);
  });
});
