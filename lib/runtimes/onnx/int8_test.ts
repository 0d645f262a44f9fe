import assert from "node:assert/strict";
import { seededRandom } from "../../base/random.ts";
import { tempHome } from "../../base/testing.ts";
import { compile } from "../../variant/compile.ts";
import { loadVariant } from "../../variant/target.ts";
import { tinyCheckpoint } from "../../model/testing.ts";
import { rowQuantizer } from "./int8_rows.ts";

Deno.test("rounding by rows moves no weight by more than half of its row's step", () => {
  const random = seededRandom(3);
  for (const [bits, greatest] of [[4, 127], [4, 63], [8, 127], [8, 63]]) {
    const byRows = rowQuantizer(greatest);
    for (const [rows, columns, blockSize] of [[12, 96, 32], [4, 16, 16], [20, 256, 128]]) {
      const draw = () => bits === 8 ? 1 + 255 * random() : 256 * random();
      const codes = Uint8Array.from({ length: rows * columns * bits / 8 }, draw);
      const scales = Float16Array.from({ length: rows * columns / blockSize }, () => random() - 0.5)
        .fill(0, 0, columns / blockSize);
      const { values, rowScales } = byRows({ rows, columns, bits, blockSize, codes, scales });
      for (let at = 0; at < rows * columns; at++) {
        const code = bits === 8 ? codes[at] - 128 : (codes[at >> 1] >> 4 * (at % 2) & 15) - 8;
        const [row, weight] = [Math.floor(at / columns), code * scales[Math.floor(at / blockSize)]];
        const value = values[at % columns * rows + row];
        assert.ok(Math.abs(value) <= greatest);
        assert.ok(Math.abs(value * rowScales[row] - weight) <= 0.503 * rowScales[row]);
      }
    }
  }
});

for (const [name, precision] of [["gpt2", "q4"], ["qwen2", "q8"]]) {
  Deno.test(`int8 batches nearly keep ${name}'s logits, and leave short steps alone`, async () => {
    await using home = await tempHome();
    const model = await tinyCheckpoint(home.path, name);
    const variant = await compile(model, { precision, method: "nearest" });
    const logits = async (int8_batches, length) => {
      await using loaded = await loadVariant(variant, { threads: 1, int8_batches });
      const tokens = Array.from({ length }, (_, index) => 7 * index);
      await loaded.engine.step([{ sequence: 0, tokens, logits: "none" }]);
      return (await loaded.engine.step([{ sequence: 0, tokens: [1], logits: "last" }]))[0];
    };
    assert.deepEqual(await logits(true, 16), await logits(false, 16));
    const [own, plain] = [await logits(true, 40), await logits(false, 40)];
    const error = Math.hypot(...own.map((each, i) => each - plain[i])) / Math.hypot(...plain);
    // A CPU without VNNI gets weights of 7 bits, and the bound must hold there too.
    assert.ok(error > 0 && error < 0.08, `${error}`);
  });
}
