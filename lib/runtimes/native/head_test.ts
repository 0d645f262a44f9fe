import assert from "node:assert/strict";
import { seededRandom } from "../../base/random.ts";
import { tempFolder } from "../../base/testing.ts";
import { tinyGguf } from "../gguf/testing.ts";
import { ggmlType } from "../gguf/types.ts";
import { Head } from "./head.ts";
import { loadLibrary } from "./library.ts";
import { loadNative } from "./load.ts";
import { filledMatrix, randomFloats, randomWeights, TightWorkspace } from "./testing.ts";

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

Deno.test("a head in two stages gives the best logits exactly, and estimates below them", async () => {
  using workspace = new TightWorkspace(await loadLibrary(), 2);
  const [random, rows, columns] = [seededRandom(3), 8200, 256];
  for (const name of ["Q6_K", "Q8_0", "F16"]) {
    const type = ggmlType(name);
    const matrix = filledMatrix(
      workspace,
      type,
      randomWeights(type, rows * columns, random),
      columns,
    );
    const head = new Head(workspace, matrix);
    // Each lies along a few rows, as a model's states do, and has one large value.
    const hidden = randomFloats(4 * columns, random).map((value, i) => i % columns ? value : 20);
    const row = new Float32Array(columns);
    [[8199], [5, 4000], [70, 71, 900], [0]].forEach((liked, at) =>
      liked.forEach((token) => {
        matrix.readRow(token, row);
        const length = Math.hypot(...row);
        row.forEach((value, i) => hidden[at * columns + i] += 30 * value / length);
      })
    );
    const scored = (counts) => {
      const logits = new Float32Array(4 * rows);
      head.score(hidden, logits, counts.map((bestLogits) => ({ bestLogits })));
      return counts.map((_, at) => logits.subarray(at * rows, (at + 1) * rows));
    };
    const counts = [1, 1, 3, 2];
    const exact = scored([1, 1, 1, undefined]);
    // The first tokens are what the copy is fitted to.
    for (let step = 0; step < 4; step++) assert.deepEqual(scored(counts), exact);
    const staged = scored(counts);
    const best = (logits, count) =>
      [...logits.entries()].sort((a, b) => b[1] - a[1]).slice(0, count);
    counts.forEach((count, at) =>
      assert.deepEqual(best(staged[at], count), best(exact[at], count))
    );
    const errors = staged[0].map((logit, token) => logit - exact[0][token]);
    assert.ok(errors.filter(Boolean).length > 0.9 * rows, `${name} was scored whole`);
    assert.ok(Math.hypot(...errors) < 0.15 * Math.hypot(...exact[0]), name);

    assert.deepEqual(scored([1, 1, 1, 200]), exact);
    // All logits tie, so no tile can be passed over.
    hidden.fill(0, 3 * columns);
    assert.deepEqual(scored(counts).slice(0, 3), exact.slice(0, 3));
    for (let step = 0; step < 2; step++) scored(counts);
    hidden[3] = NaN;
    assert.ok(scored(counts)[0].every(Number.isNaN));
  }
});
