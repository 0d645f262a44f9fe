import assert from "node:assert/strict";
import { runLathe, tempHome } from "../base/testing.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { parseOptions } from "./options.ts";
import { openSource } from "./sources.ts";

Deno.test("where Lathe's engine runs, another has candidates only if it is named", async () => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "llama");
  const searched = async (options) => {
    const source = await openSource(model, parseOptions({ calibration_tokens: 256, ...options }));
    const all = [source.anchors[0], ...await source.candidates()];
    return [...new Set(all.map(({ recipe, engine }) => `${recipe.runtime} ${engine}`))];
  };
  assert.deepEqual(await searched({}), ["gguf lathe"]);
  assert.deepEqual(await searched({ engine: "llama.cpp" }), ["gguf llama.cpp"]);
  assert.deepEqual(await searched({ runtime: "onnx" }), ["onnx undefined"]);
});

Deno.test("with no C compiler, optimize chooses among quick variants, and says so", async () => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "llama");
  const flags = [
    "--max-builds=1",
    "--max-tokens=128",
    "--threads=1",
    "--output-tokens=4",
    "--json",
  ];
  const { code, stdout, stderr } = await runLathe(["optimize", model, ...flags], {
    env: { CC: "no-such-compiler" },
  });
  assert.equal(code, 0, stderr);
  const { variants, stock, warnings } = JSON.parse(stdout);
  assert.deepEqual(
    new Set(variants.map(({ method }) => method)),
    new Set(["exact", "stock", "quick"]),
  );
  assert.equal(stock.engine, "llama.cpp");
  assert.match(warnings.join(), /Calibration needs a C compiler.*no-such-compiler/);
});
