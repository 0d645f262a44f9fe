import assert from "node:assert/strict";
import { TESTS } from "./contenders.ts";
import { LATHE, rowsOf } from "./scores.ts";

Deno.test("a peer is scored at its best setting, by the ratios within each round", () => {
  const reads = { weightBytes: 93.6e6, tokenBytes: 1e5 };
  const turns = (name, setting, speeds) => ({
    name: "one",
    test: TESTS["1 client, context 32"],
    contender: { name, setting, reads },
    speeds,
  });
  const [own, peer] = rowsOf([
    turns(LATHE, undefined, [100, 200, 300]),
    turns("peer", "slow", [10, 20, 900]),
    turns("peer", "fast", [50, 200, 100]),
  ], 40);
  // 200 tokens a second, of 100 MB each, are half of 40 GB/s.
  assert.deepEqual([own.ratio, own.bandwidth_share], [1, 0.5]);
  assert.deepEqual([peer.setting, peer.ratio, peer.ratio_range], ["fast", 2, [1, 3]]);
});
