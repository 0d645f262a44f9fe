import assert from "node:assert/strict";
import { seededRandom } from "../base/random.ts";
import { openProbeKernels, PART_ROWS, ROW_VALUES, SIDE } from "./c_probe.ts";
import { thisHost } from "./identity.ts";

const STOPPED = Int32Array.of(1);
const BUILDS = [
  undefined,
  [],
  ...thisHost().features.includes("avx2") ? [["-mavx2", "-mfma"]] : [],
];

Deno.test("the probe's kernels do all the work that they count", async () => {
  const random = seededRandom(1);
  const draw = (length) => Array.from({ length }, () => Math.floor(16 * random()));
  const a = draw(PART_ROWS * SIDE);
  const total = (values) => values.reduce((x, y) => x + y, 0);
  for (const flags of BUILDS) {
    const library = await openProbeKernels(flags);
    const { sum_rows, multiply_floats, multiply_bytes } = library.symbols;
    const [stream, sums] = [Float32Array.from(draw(2 * ROW_VALUES)), new Float32Array(2)];
    assert.equal(await sum_rows(STOPPED, new Int32Array(64).fill(3), stream, 2, sums), 1);
    assert.deepEqual([...sums], [0, total(stream.subarray(ROW_VALUES))]);

    // With one value throughout `b`, the product does not depend on the width of its panels.
    const expected = Array.from(
      { length: PART_ROWS },
      (_, row) => Array(SIDE).fill(3 * total(a.slice(row * SIDE, (row + 1) * SIDE))),
    ).flat();
    for (
      const [kernel, Operand, Sum] of [
        [multiply_floats, Float32Array, Float32Array],
        [multiply_bytes, Int8Array, Int32Array],
      ]
    ) {
      const c = new Sum(PART_ROWS * SIDE);
      assert.equal(await kernel(STOPPED, Operand.from(a), new Operand(SIDE * SIDE).fill(3), c), 1);
      assert.deepEqual([...c], expected, `${flags}`);
    }
    library.close();
  }
});
