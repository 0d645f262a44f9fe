import assert from "node:assert/strict";
import { seededRandom } from "../../base/random.ts";
import { ggmlType } from "../gguf/types.ts";
import { libraryFile, mainBuildFolder } from "../llama_cpp/binaries.ts";
import { assertClose } from "../suite.ts";
import { WEIGHT_TYPES } from "./abi.ts";
import { loadLibrary } from "./library.ts";
import { Matrix } from "./matrix.ts";
import { filledMatrix, randomWeights, rowsOf } from "./testing.ts";
import { Workspace } from "./workspace.ts";

function ggmlValues(type, stored, count) {
  const name = { F16: "ggml_fp16_to_fp32_row", BF16: "ggml_bf16_to_fp32_row" }[type.name] ??
    `dequantize_row_${type.name.toLowerCase().replace(/_k$/, "_K")}`;
  const { symbols } = Deno.dlopen(libraryFile(mainBuildFolder(), "ggml-base"), {
    toFloats: { name, parameters: ["buffer", "buffer", "i64"], result: "void" },
  });
  const values = new Float32Array(count);
  symbols.toFloats(stored, values, BigInt(count));
  return values;
}

Deno.test("a repacked matrix of any type holds the weights that ggml reads", async () => {
  using workspace = new Workspace(await loadLibrary(), 2);
  const random = seededRandom(5);
  for (const type of WEIGHT_TYPES.filter((name) => name !== "F32").map(ggmlType)) {
    const stored = randomWeights(type, 37 * 512, random);
    const values = rowsOf(filledMatrix(workspace, type, stored, 512)).flatMap((row) => [...row]);
    assertClose(values, ggmlValues(type, stored, values.length), 1e-5);
  }
});

Deno.test("repacking notices a weight or a scale that is not finite", async () => {
  using workspace = new Workspace(await loadLibrary(), 1);
  for (const type of WEIGHT_TYPES.map(ggmlType)) {
    const stored = randomWeights(type, 512, seededRandom(6)).fill(0xff, -type.blockBytes);
    const matrix = new Matrix(workspace, type, 1, 512);
    assert.equal(matrix.fill(0, stored, Int32Array.of(0)), false, type.name);
  }
});
