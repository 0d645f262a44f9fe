import assert from "node:assert/strict";
import * as fc from "fast-check";
import { multiply } from "../../math/gemm.ts";
import { select } from "../../math/matrix.ts";
import { asGram } from "../../math/testing.ts";
import { weightType } from "../../runtimes/gguf/format.ts";
import { pack } from "../../runtimes/gguf/pack.ts";
import { ggmlType } from "../../runtimes/gguf/types.ts";
import { libraryFile, mainBuildFolder } from "../../runtimes/llama_cpp/binaries.ts";
import { quantize } from "../../runtimes/llama_cpp/quantize.ts";
import { randomMatrix } from "../../runtimes/onnx/testing.ts";
import { diagonalFactor, gptqFactor, outputFactor, roundWithGptq } from "./gptq.ts";
import { roundToGrid, searchScales } from "./grid.ts";

const TYPES = "Q2_K Q3_K IQ4_XS IQ4_NL Q4_0 Q4_K Q4_1 Q5_0 Q5_K Q5_1 Q6_K Q8_0".split(" ");

/** What ggml itself reads from the bytes, less the weights. */
function errorByGgml(weight, bytes, type) {
  const name = `dequantize_row_${type.toLowerCase().replace("_k", "_K")}`;
  const library = Deno.dlopen(libraryFile(mainBuildFolder(), "ggml-base"), {
    [name]: { parameters: ["buffer", "buffer", "i64"], result: "void" },
  });
  const values = new Float32Array(weight.values.length);
  library.symbols[name](bytes, values, BigInt(values.length));
  library.close();
  return { ...weight, values: values.map((value, i) => value - weight.values[i]) };
}

const errorOf = (weight, blocks, type) => errorByGgml(weight, pack(blocks, ggmlType(type)), type);
const squares = ({ values }) => values.reduce((sum, value) => sum + value * value, 0);
const gramOf = async (x) => asGram(await multiply(x, x, { transposeA: true }));
/** Rows of a rank of 24, so that the columns have much in common. */
const correlated = (columns, seed, part) =>
  multiply(randomMatrix(400, 24, seed + part), randomMatrix(24, columns, seed));

for (const type of TYPES) {
  Deno.test(`ggml reads ${type} as it was rounded, and it is as close as its own rounding`, async () => {
    const sizes = fc.constantFrom(1e-2, 1, 1e3);
    await fc.assert(
      fc.asyncProperty(
        fc.integer({ min: 8, max: 70 }),
        sizes,
        fc.nat(),
        async (rows, size, seed) => {
          const weight = randomMatrix(rows, 512, seed);
          // A superblock and a block of zeros, and tails that are heavier than a uniform's.
          weight.values = weight.values.map((value, i) =>
            i < 288 ? 0 : size * Math.atanh(0.99 * value)
          );
          const ones = new Float32Array(512).fill(1);
          const { blocks, rowLosses } = await roundWithGptq(
            weight,
            weightType(type).grid,
            diagonalFactor(ones),
          );
          const ours = squares(errorOf(weight, blocks, type));
          assert.ok(Math.abs(ours / rowLosses.reduce((a, b) => a + b) - 1) < 1e-3);
          const bytes = await quantize(weight.values, 512, ggmlType(type), ones);
          const theirs = squares(errorByGgml(weight, bytes, type));
          assert.ok(ours <= 1.02 * theirs, `${ours / theirs}`);
        },
      ),
      { seed: 1, numRuns: 4 },
    );
  });
}

Deno.test("compensation cuts the output error on correlated inputs that it has not seen", async () => {
  const weight = randomMatrix(40, 256, 1);
  const [seen, unseen] = [await correlated(256, 2, 1), await correlated(256, 2, 2)];
  const factor = await gptqFactor(await gramOf(seen), 32, 0);
  for (const type of TYPES) {
    const loss = async (factor) => {
      const { blocks } = await roundWithGptq(weight, weightType(type).grid, factor);
      return squares(await multiply(unseen, errorOf(weight, blocks, type), { transposeB: true }));
    };
    const ratio = await loss(factor) / await loss({ ...factor, coupling: undefined });
    assert.ok(ratio < 0.4, `${type}: ${ratio}`);
  }
});

Deno.test("a row's loss is what the factor makes of its errors, however wide it is", async () => {
  for (const [rows, columns] of [[70, 800], [5, 544], [17, 96]]) {
    const weight = randomMatrix(rows, columns, 1);
    const factor = await gptqFactor(await gramOf(await correlated(columns, 2, 1)), 32, 0);
    const { blocks, rowLosses } = await roundWithGptq(weight, weightType("Q4_0").grid, factor);
    const errors = select(errorOf(weight, blocks, "Q4_0"), undefined, factor.order);
    const { values } = await multiply(errors, factor.coupling, { transposeB: true });
    rowLosses.forEach((loss, row) => {
      const due = factor.costs.reduce(
        (sum, cost, i) => sum + cost * values[row * columns + i] ** 2,
        0,
      );
      assert.ok(Math.abs(loss / due - 1) < 1e-3, `${loss} against ${due}`);
    });
  }
});

Deno.test(
  "rows make up for each other where their gradients are correlated",
  async () => {
    const weight = randomMatrix(200, 256, 1);
    const inputs = await correlated(256, 2, 1);
    const [seen, unseen] = [await correlated(200, 5, 1), await correlated(200, 5, 2)];
    const factor = await gptqFactor(await gramOf(inputs), 32, 0);
    const loss = async (outputs?) => {
      const { blocks } = await roundWithGptq(weight, weightType("Q4_K").grid, factor, outputs);
      const moved = await multiply(unseen, errorOf(weight, blocks, "Q4_K"));
      return squares(await multiply(moved, inputs, { transposeB: true }));
    };
    const ratio = await loss(await outputFactor(await gramOf(seen), Infinity)) / await loss();
    assert.ok(ratio < 0.6, `${ratio}`);
  },
);

Deno.test("on plain grids of any block size, compensation beats a search of scales", async () => {
  const grids = fc.record({
    bits: fc.constantFrom(4, 5, 8),
    blockSize: fc.constantFrom(16, 32, 64, 128),
  });
  await fc.assert(
    fc.asyncProperty(grids, fc.nat(), async (grid, seed) => {
      const weight = randomMatrix(40, 256, seed);
      const [seen, unseen] = [await correlated(256, seed, 1), await correlated(256, seed, 2)];
      const loss = async ({ codes, scales }) => {
        const values = weight.values.map((value, i) =>
          value - codes[i] * scales[Math.floor(i / grid.blockSize)]
        );
        return squares(await multiply(unseen, { ...weight, values }, { transposeB: true }));
      };
      const factor = await gptqFactor(await gramOf(seen), grid.blockSize, 0);
      const plain = await loss(roundToGrid(weight, grid, searchScales(weight, grid)));
      const { blocks } = await roundWithGptq(weight, grid, factor);
      assert.ok(blocks.scales.every((scale) => Math.f16round(scale) === scale));
      assert.ok(await loss(blocks) < 0.5 * plain);
    }),
    { seed: 1, numRuns: 6 },
  );
});

Deno.test("with few tokens for its width, damping by that ratio loses less on other text", async () => {
  const weight = randomMatrix(40, 256, 1);
  const [seen, unseen] = [randomMatrix(256, 256, 2), randomMatrix(2000, 256, 3)];
  const loss = async (inputsPerToken) => {
    const factor = await gptqFactor(await gramOf(seen), 32, inputsPerToken);
    const { blocks } = await roundWithGptq(weight, weightType("Q4_K").grid, factor);
    return squares(await multiply(unseen, errorOf(weight, blocks, "Q4_K"), { transposeB: true }));
  };
  const ratio = await loss(1) / await loss(0);
  assert.ok(ratio < 0.85, `${ratio}`);
});
