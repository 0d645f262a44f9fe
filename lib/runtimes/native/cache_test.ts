import assert from "node:assert/strict";
import { PagedCache } from "./cache.ts";
import { loadLibrary } from "./library.ts";
import { Workspace } from "./workspace.ts";

Deno.test("the cache takes a page when it is needed, shares prefixes and reuses what is freed", async () => {
  using workspace = new Workspace(await loadLibrary(), 1);
  const settings = { sequences: 8, context_tokens: 4096, cache_type: "f16" };
  const cache = new PagedCache(workspace, [{ kvHeads: 2, headWidth: 64 }], settings);
  const grow = (sequence, tokens) => Array.from(Array(tokens), () => cache.append(sequence, 0));
  grow(0, 70);
  assert.equal(cache.touchedPages, 3);
  for (let sequence = 1; sequence < 8; sequence++) cache.fork(0, sequence, 70);
  assert.equal(cache.touchedPages, 3);
  grow(1, 1);
  assert.equal(cache.touchedPages, 4);
  for (let sequence = 0; sequence < 8; sequence++) cache.truncate(sequence, 0);
  grow(5, 128);
  assert.equal(cache.touchedPages, 4);
});
