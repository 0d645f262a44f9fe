import assert from "node:assert/strict";
import { tempFolder } from "../../base/testing.ts";
import { tinyGguf } from "../gguf/testing.ts";
import { loadNative } from "./load.ts";

Deno.test("a cut head gives the whole one's logits for listed tokens, and for each feed's own", async () => {
  await using folder = await tempFolder();
  const path = await tinyGguf(folder.path, "llama", "f32");
  await using model = await loadNative(path, { threads: 1, sequences: 2 });
  const { engine } = model;
  const feeds = [[200, 3], [250]].map((headTokens, sequence) => (
    { sequence, tokens: [5, 6 + sequence, 7], logits: "all", headTokens }
  ));
  const whole = (await engine.step(feeds)).map((rows) => rows.slice());
  feeds.forEach(({ sequence }) => engine.truncate(sequence, 0));
  engine.cutHead(40, [319, 100]);
  (await engine.step(feeds)).forEach((rows, feed) =>
    rows.forEach((logit, at) => {
      const isKept = at % 320 < 40 || [319, 100, ...feeds[feed].headTokens].includes(at % 320);
      assert.ok(Math.abs(logit - (isKept ? whole[feed][at] : -1e4)) < 1e-4, `${feed} ${at}`);
    })
  );
});
