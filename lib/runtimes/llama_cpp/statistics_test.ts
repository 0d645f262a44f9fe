import assert from "node:assert/strict";
import { tempHome } from "../../base/testing.ts";
import { embed, LoadedSublayer } from "../../compress/calibrate/forward.ts";
import { wholeGram } from "../../math/gram.ts";
import { loadGram } from "../../compress/calibrate/moments.ts";
import { cachedStore } from "../../compress/calibrate/store.ts";
import { openCheckpoint } from "../../model/checkpoint.ts";
import { tinyCheckpoint } from "../../model/testing.ts";
import { modelSpec } from "../../model/transformer.ts";
import { openGguf } from "../gguf/file.ts";
import { plainGguf } from "../gguf/testing.ts";
import { assertClose } from "../suite.ts";
import { openGraph } from "./graph.ts";
import { findMatrices, saveSiteMoments } from "./statistics.ts";
import { foreignGguf } from "./testing.ts";

const WINDOWS = [1, 2].map((seed) => Array.from({ length: 40 }, (_, at) => (seed + at * at) % 300));

Deno.test("a watcher sees the inputs that Lathe's own forward pass computes, and its errors surface", async () => {
  await using home = await tempHome();
  const model = await openCheckpoint(await tinyCheckpoint(home.path, "qwen3"));
  using graph = await openGraph(openGguf(await plainGguf(model, home.path)));
  const seen = new Map();
  const see = ({ name, input }) => void seen.set(name, input().rows.values);
  await graph.run(WINDOWS[0], { wants: ({ kind }) => kind === "product", see });
  const [residual] = embed(model, [WINDOWS[0]]);
  for (const sublayer of modelSpec(model.shape).sublayers) {
    const { normed, hidden } = await new LoadedSublayer(model, sublayer).advance(residual);
    assertClose(seen.get(sublayer.inputs[0].weight.name), normed.values, 0.02);
    assertClose(seen.get(sublayer.output.weight.name), hidden.values, 0.02);
  }
  await assert.rejects(
    graph.run([1], { wants: () => true, see: () => assert.fail("Mine") }),
    /Mine/,
  );
});

Deno.test("matrices are found by their use, and little memory gives the same statistics", async () => {
  await using home = await tempHome();
  const file = openGguf(await foreignGguf(home.path, "granitehybrid"));
  using graph = await openGraph(file);
  const found = new Map((await findMatrices(graph)).map((each) => [each.name, each]));
  const siteOf = (role) => found.get(`blk.1.${role}.weight`).site;
  assert.equal(new Set(["attn_q", "attn_k", "attn_v"].map(siteOf)).size, 1);
  assert.equal(new Set(["ffn_up_exps", "ffn_gate_exps", "ffn_down_exps"].map(siteOf)).size, 2);
  assert.ok(found.get("token_embd.weight").isLookedUp && found.get("token_embd.weight").site);
  assert.deepEqual([...found.keys()].filter((name) => /norm|conv|ssm_[ad]/.test(name)), []);

  const sites = [...new Set([...found.values()].map(({ site }) => site))]
    .map((name) => ({ name, width: file.tensors.find((each) => each.name === name).dims.at(-1) }));
  const grams = async (roomBytes) => {
    const fill = (store) => saveSiteMoments(graph, sites, WINDOWS, store, roomBytes);
    const store = await cachedStore(`${roomBytes}`, 0, fill);
    return await Promise.all(sites.map(({ name }) => wholeGram(loadGram(store, name, false))));
  };
  assert.deepEqual(await grams(60_000), await grams(Infinity));
});
