import assert from "node:assert/strict";
import { seededRandom } from "../../base/random.ts";
import { ggmlType } from "../gguf/types.ts";
import { WEIGHT_TYPES } from "./abi.ts";
import { loadLibrary, runnablePaths } from "./library.ts";
import { product } from "./operations.ts";
import { buildKernels, kernelsPath, openLibrary } from "./paths.ts";
import { filledMatrix, randomFloats, randomWeights, TightWorkspace } from "./testing.ts";

Deno.test("emulated AMX gives the bits of AVX-512, for any count of tokens", {
  ignore: Deno.build.os !== "linux" || !(await runnablePaths()).includes("avx512"),
}, async () => {
  const file = await buildKernels(
    "avx512",
    "-DSMALL_BUILD",
    "-include",
    kernelsPath("testing_amx.h"),
  );
  const libraries = [openLibrary(file), await loadLibrary("avx512")];
  const counter = Deno.dlopen(file, { emulated_products: { type: "pointer" } });
  const emulated = () =>
    new Deno.UnsafePointerView(counter.symbols.emulated_products).getBigInt64();
  const random = seededRandom(1);
  for (const type of WEIGHT_TYPES.map(ggmlType).filter(({ blockSize }) => blockSize === 256)) {
    const stored = randomWeights(type, 130 * 512, random);
    for (const tokens of [15, 16, 19, 32, 61]) {
      const [input, before] = [randomFloats(tokens * 512, random), emulated()];
      const [actual, expected] = libraries.map((library) => {
        using workspace = new TightWorkspace(library, 1);
        const output = new Float32Array(tokens * 130);
        product(workspace, [filledMatrix(workspace, type, stored, 512)])(input, output, tokens);
        return output;
      });
      assert.deepEqual(actual, expected, `${type.name}, ${tokens} tokens`);
      assert.equal(emulated() > before, tokens >= 16);
    }
  }
  counter.close();
});
