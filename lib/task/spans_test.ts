import assert from "node:assert/strict";
import { seededRandom } from "../base/random.ts";
import { indices, matrix } from "../math/matrix.ts";
import { sum } from "../math/stats.ts";
import { textReader } from "./reading.ts";
import { SPAN_COLUMNS, SpanLattice } from "./spans.ts";
import { SPACE_TOKENIZER } from "./testing.ts";

const COPYING = { fields: [{ kind: "span" }] };

function* lists(from, length, frames) {
  yield [];
  for (const first of indices(from, length)) {
    for (const last of indices(first, length)) {
      for (const frame of indices(0, frames)) {
        for (const rest of lists(last + 1, length, frames)) yield [{ first, last, frame }, ...rest];
      }
    }
  }
}

Deno.test("sums, expectations and maxima over spans are those of trying every one", async () => {
  const { pieces, tokens } = await (await textReader(COPYING, SPACE_TOKENIZER, 99))("a 5kg b, c");
  for (const seed of indices(0, 12)) {
    const [random, isList] = [seededRandom(seed), seed % 3 > 0];
    const frames = seed % 3 || 1;
    const scores = matrix(tokens, 1 + frames * SPAN_COLUMNS);
    scores.values.set(scores.values.map(() => 4 * random() - 2.3));
    const lattice = new SpanLattice(pieces, scores, 1, frames);
    const all = [...lists(0, pieces.length, frames)].filter(({ length }) => isList || length === 1);
    const weights = all.map((list) => Math.exp(sum(list.map((span) => lattice.score(span)))));
    const logTotal = lattice.logTotal(isList);
    assert.ok(Math.abs(logTotal - Math.log(sum(weights))) < 1e-9);

    const difference = new Float32Array(scores.values.length);
    lattice.addAll(difference, isList, logTotal, 1);
    all.forEach((list, at) => {
      for (const span of list) lattice.addSpan(difference, span, -weights[at] / Math.exp(logTotal));
    });
    assert.ok(difference.every((value) => Math.abs(value) < 1e-4));

    const [single] = lattice.candidates().sort((a, b) => lattice.score(b) - lattice.score(a));
    const best = all[weights.indexOf(Math.max(...weights))];
    assert.deepEqual(isList ? lattice.bestList() : [single], best);
  }
});

Deno.test("a long message is read whole in even windows, and a far longer one is refused", async () => {
  const read = await textReader(COPYING, SPACE_TOKENIZER, 6);
  const words = indices(1, 10).map((length) => "x".repeat(length));
  const { windows, pieces, tokens } = await read(words.join(" "));
  assert.deepEqual(windows, [[0, 2, 3, 4, 1], [0, 5, 6, 7, 1], [0, 8, 9, 10, 1]]);
  assert.equal(tokens, 15);
  assert.deepEqual(
    pieces.map(({ token }) => windows.flat()[token] - 1),
    pieces.map(({ start, end }) => end - start),
  );
  assert.deepEqual((await read("")).windows, [[0, 1]]);
  assert.equal(await read("x ".repeat(8191)), undefined);
});

Deno.test("a span's five columns mean what stored variants and exports take them to", async () => {
  const { pieces } = await (await textReader(COPYING, SPACE_TOKENIZER, 99))("5kg");
  const scores = matrix(3, SPAN_COLUMNS);
  scores.values.set([1, 10, 100, 1000, 10000], SPAN_COLUMNS);
  const lattice = new SpanLattice(pieces, scores, 0, 1);
  assert.deepEqual(
    [[0, 1], [0, 0], [1, 1]].map(([first, last]) => lattice.score({ first, last, frame: 0 })),
    [211, 10101, 1110],
  );
});
