// Holds attention, on every path that this CPU runs, against its formula in f64.
import assert from "node:assert/strict";
import { PASS_TOKENS } from "./abi.ts";
import { attention } from "./attention.ts";
import { PagedCache } from "./cache.ts";
import { assertNear, dice, dot, normed, rowAt } from "./formulas_testing.ts";
import { loadLibrary, runnablePaths } from "./library.ts";
import { randomFloats, TightWorkspace } from "./testing.ts";

const TOLERANCES = { f32: 1e-5, f16: 2e-3, q8_0: 3e-2 };

function oneLayer(workspace, shape, cache_type, context_tokens) {
  return new PagedCache(workspace, [shape], { sequences: 1, context_tokens, cache_type });
}

/** The output for the last of some rows, each one head's query, key and value. */
function lastOutput(library, cacheType, rows) {
  using workspace = new TightWorkspace(library, 1);
  const headWidth = rows[0].length / 3;
  const cache = oneLayer(workspace, { kvHeads: 1, headWidth }, cacheType, rows.length);
  const attend = attention(workspace, cache.layers[0], { heads: 1, scale: 1, headNorms: [] });
  const output = new Float32Array(headWidth);
  for (const row of rows) cache.append(0, 0), attend(Float32Array.from(row), output, 1);
  return output;
}

for (const path of await runnablePaths()) {
  const library = await loadLibrary(path);

  Deno.test(`${path}: attention matches the formula, and is the same in any batch`, () => {
    const { random, upTo, pick } = dice(3);
    for (let round = 0; round < 15; round++) {
      const cacheType = Object.keys(TOLERANCES)[round % 3];
      const isLong = round < 3 || round > 11;
      const [kvHeads, group] = round === 3 ? [1, 26] : [upTo(isLong ? 2 : 3), upTo(isLong ? 3 : 4)];
      const headWidth = round === 4 ? 512 : pick(isLong ? [7, 34] : [2, 6, 18, 32, 40, 66]);
      const [heads, length] = [kvHeads * group, isLong ? 530 : upTo(round === 4 ? 20 : 70)];
      const pairs = round % 4 ? upTo(headWidth >> 1) : 0;
      const headNorms = (round % 2 ? [0, 1, 2] : []).map(() => (
        { weight: randomFloats(headWidth, random), epsilon: 1e-6, centers: false }
      ));
      const windowTokens = round > 11 ? undefined : [300, 140, 20, 1, undefined][round % 5];
      const scale = 2 / Math.sqrt(headWidth);
      const [inputWidth, width] = [(heads + 2 * kvHeads) * headWidth, heads * headWidth];
      const qkv = randomFloats(length * inputWidth, random);
      const angles = randomFloats(length * pairs, random).map((value) => 3 * value);

      const run = (threads, nextCount, isRead) => {
        using workspace = new TightWorkspace(library, threads);
        const cache = oneLayer(workspace, { kvHeads, headWidth, windowTokens }, cacheType, length);
        const [cos, sin] = [0, 1].map(() => new Float32Array(PASS_TOKENS * pairs));
        const options = { heads, scale, headNorms, rotation: pairs ? { cos, sin } : undefined };
        const attend = attention(workspace, cache.layers[0], options);
        const read = attention(workspace, cache.layers[0], { ...options, readsOnly: true });
        const output = new Float32Array(length * width);
        const rotate = (tokens) => {
          const own = tokens.flatMap((token) => [...rowAt(angles, pairs, token)]);
          cos.set(own.map(Math.cos));
          sin.set(own.map(Math.sin));
        };
        for (let first = 0, count; first < length; first += count) {
          count = Math.min(nextCount(), length - first);
          const tokens = Array.from(Array(count), (_, at) => (cache.append(0, at), first + at));
          rotate(tokens);
          attend(qkv.subarray(first * inputWidth), output.subarray(first * width), count);
          if (!isRead) continue;
          const some = tokens.filter((token) => token === first || random() < 0.1);
          const queries = some.flatMap((at) => [...rowAt(qkv, inputWidth, at).subarray(0, width)]);
          const again = new Float32Array(queries.length);
          cache.narrow(some.map((token) => token - first));
          rotate(some);
          read(Float32Array.from(queries), again, some.length);
          some.forEach((at, i) =>
            assert.deepEqual(rowAt(again, width, i), rowAt(output, width, at))
          );
        }
        return output;
      };
      // One thread never shares out spans, and several do for a few tokens.
      const output = run(1, () => upTo(PASS_TOKENS), true);
      assert.deepEqual(run(3, () => pick([1, 1, 2, 5, 11, 40])), output);

      const placed = (token, head, norm, rotates) => {
        const given = rowAt(rowAt(qkv, inputWidth, token), headWidth, head);
        const x = norm ? normed(given, norm) : [...given];
        rowAt(angles, rotates ? pairs : 0, token).forEach((angle, i) => {
          const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
          [x[i], x[i + pairs]] = [x[i] * cos - x[i + pairs] * sin, x[i + pairs] * cos + x[i] * sin];
        });
        return x;
      };
      for (const token of [0, upTo(length) - 1, length - 1]) {
        const seen = [...Array(token + 1).keys()].slice(-(windowTokens ?? length));
        const expected = [...Array(heads).keys()].flatMap((head) => {
          const query = placed(token, head, headNorms[0], true);
          const key = heads + Math.floor(head / group);
          const odds = seen.map((t) =>
            Math.exp(scale * dot(query, placed(t, key, headNorms[1], true)))
          );
          const values = seen.map((t) => placed(t, key + kvHeads, headNorms[2], false));
          const total = odds.reduce((sum, each) => sum + each);
          return query.map((_, i) => dot(odds, values.map((value) => value[i])) / total);
        });
        assertNear(rowAt(output, width, token), expected, TOLERANCES[cacheType], `round ${round}`);
      }
    }
  });

  Deno.test(`${path}: attention's integers do not overflow, and a NaN is not lost in them`, () => {
    for (const [cacheType, tolerance] of Object.entries(TOLERANCES)) {
      // The query lies along every key, and all weights and values are the largest.
      for (const value of [1e6, -1e-6, 0]) {
        const rows = Array(130).fill([1, 0, 1, 0, value, value]);
        const [output] = lastOutput(library, cacheType, rows);
        assert.ok(Math.abs(output - value) <= tolerance * Math.abs(value), `${output}`);
      }
      for (const at of [0, 3, 4]) {
        const output = lastOutput(library, cacheType, [Array(6).fill(1).with(at, NaN)]);
        assert.ok(output.some(Number.isNaN), `${cacheType}, ${at}`);
      }
    }
  });
}

Deno.test("attention refuses sizes that do not fit before native code sees them", async () => {
  using workspace = new TightWorkspace(await loadLibrary(), 1);
  const refuses = (shape, options) =>
    assert.throws(() => {
      const [layer] = oneLayer(workspace, { kvHeads: 2, headWidth: 8, ...shape }, "f16", 1).layers;
      attention(workspace, layer, { heads: 4, scale: 1, headNorms: [], ...options });
    }, RangeError);
  const table = new Float32Array(5 * PASS_TOKENS);
  refuses({ headWidth: 514 });
  refuses({ windowTokens: 0 });
  refuses({}, { heads: 3 });
  refuses({}, { rotation: { cos: table, sin: table } });
});
