import assert from "node:assert/strict";
import { REWIND_TOKENS } from "../engine.ts";
import { PASS_TOKENS } from "./abi.ts";
import { attention } from "./attention.ts";
import { PagedCache } from "./cache.ts";
import { cacheSize } from "./cache_size.ts";
import { dice } from "./formulas_testing.ts";
import { loadLibrary } from "./library.ts";
import { Workspace } from "./workspace.ts";

const library = await loadLibrary();
const HEAD = { kvHeads: 1, headWidth: 2 };

function grow(cache, sequence, tokens) {
  for (let index = 0; index < tokens; index++) cache.append(sequence, index % PASS_TOKENS);
}

Deno.test("the cache takes a page when it is needed, shares prefixes and gives back what is freed", () => {
  using workspace = new Workspace(library, 1);
  const settings = { sequences: 8, context_tokens: 4096, cache_type: "f16" };
  const cache = new PagedCache(workspace, [HEAD], settings);
  grow(cache, 0, 70);
  assert.equal(cache.residentPages, 3);
  for (let sequence = 1; sequence < 8; sequence++) cache.fork(0, sequence, 70);
  assert.equal(cache.residentPages, 3);
  grow(cache, 1, 1);
  assert.equal(cache.residentPages, 4);
  for (let sequence = 0; sequence < 8; sequence++) cache.truncate(sequence, 0);
  grow(cache, 5, 128);
  assert.equal(cache.residentPages, 4);
  cache.truncate(5, 64);
  cache.rest();
  assert.equal(cache.residentPages, 2);
});

Deno.test("a sliding layer keeps its window, the last tokens' and those of the marks", () => {
  using workspace = new Workspace(library, 1);
  const settings = { sequences: 1, context_tokens: 20_000, cache_type: "f16" };
  const cache = new PagedCache(workspace, [{ ...HEAD, windowTokens: 100 }], settings);
  cache.mark(0, [1000, 5000]);
  grow(cache, 0, 20_000);
  assert.ok(cache.residentPages < 20 + PASS_TOKENS / 32, `${cache.residentPages} pages`);
  for (const length of [0, 1000, 5000, 20_000 - REWIND_TOKENS, 20_000]) {
    assert.equal(cache.keepable(0, length), length);
  }
  assert.deepEqual([900, 3000, 10_000].map((length) => cache.keepable(0, length)), [0, 1024, 5024]);
});

Deno.test("whatever is cut, forked, slid past or put to rest, a token sees its own sequence", () => {
  const { random, upTo, pick } = dice(8);
  using workspace = new Workspace(library, 1);
  const shapes = [HEAD, { ...HEAD, windowTokens: 40 }, { ...HEAD, windowTokens: 3 }];
  const settings = { sequences: 3, context_tokens: 900, cache_tokens: 1500, cache_type: "f32" };
  const cache = new PagedCache(workspace, shapes, settings);
  const options = { heads: 1, scale: 1, headNorms: [] };
  const layers = cache.layers.map((layer) => attention(workspace, layer, options));
  const held = [[], [], []];
  let forgotten = 0;
  for (let round = 0; round < 1500; round++) {
    const [a, b] = [upTo(3) - 1, upTo(3) - 1];
    const wanted = Math.floor(held[a].length * random() ** 0.2);
    const kept = cache.keepable(a, wanted);
    forgotten += +(kept < wanted);
    if (random() < 0.1) cache.truncate(a, held[a].length = kept);
    else if (random() < 0.12 && a !== b) cache.fork(a, b, kept), held[b] = held[a].slice(0, kept);
    if (random() < 0.1) cache.mark(a, [upTo(900), upTo(900)]);
    if (random() < 0.02) cache.rest();
    const room = Math.min(900 - held[a].length, 1500 - held.flat().length);
    const values = Array.from({ length: Math.min(room, pick([1, 7, 64])) }, random);
    if (!values.length) continue;
    grow(cache, a, values.length);
    held[a].push(...values);
    // With queries of zero, attention gives the mean of the values in its window.
    const input = Float32Array.from(values.flatMap((value) => [0, 0, 0, 0, value, 0]));
    layers.forEach((attend, layer) => {
      const output = new Float32Array(2 * values.length);
      attend(input, output, values.length);
      const seen = held[a].slice(0, held[a].length - values.length + 1)
        .slice(-(shapes[layer].windowTokens ?? Infinity));
      const mean = seen.reduce((sum, value) => sum + value) / seen.length;
      assert.ok(Math.abs(output[0] - mean) < 1e-5, `round ${round}, layer ${layer}`);
    });
  }
  assert.ok(forgotten > 100);
});

Deno.test("the context is the model's own, and the pool as large as memory allows", () => {
  const model = { path: "m", contextTokens: 32_768, weightBytes: 1e5 };
  const sized = (asked, memoryBytes) =>
    Object.values(cacheSize(
      { sequences: 4, ...asked },
      { ...model, cacheBytes: (size) => size.cache_tokens },
      memoryBytes,
    ));
  assert.deepEqual(sized({}, 1e6), [32_768, 4 * 32_768]);
  assert.deepEqual(sized({}, 2e5), [32_768, 49_664]);
  assert.deepEqual(sized({}, 1.2e5), [9728, 9728]);
  assert.deepEqual(sized({}, 1.05e5), [4096, 4096]);
  assert.deepEqual(sized({ context_tokens: 1000 }, 1e6), [1000, 4000]);
  assert.deepEqual(sized({ context_tokens: 16_000 }, 1.2e5), [16_000, 17_920]);
  assert.deepEqual(sized({ cache_tokens: 5000 }, 1e6), [5000, 5000]);
  assert.throws(() => sized({ context_tokens: 30_000 }, 1.2e5), /with a cache of 30000 tokens/);
  assert.throws(() => sized({ context_tokens: 99, cache_tokens: 50 }, 1e6), /--cache-tokens/);
});
