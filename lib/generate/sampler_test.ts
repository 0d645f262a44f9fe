import assert from "node:assert/strict";
import * as fc from "fast-check";
import type { Sampling } from "./protocol.ts";
import { Sampler } from "./sampler.ts";
import { logPartition, topTokens } from "./selection.ts";
import { TextStream } from "./text.ts";

/** The distribution as a textbook computes it, with a full sort. */
function exactShares(logits: Float32Array, controls: Sampling): number[] {
  const { temperature = 1, topK = 0, topP = 1, minP = 0 } = controls;
  const order = [...logits.keys()].sort((a, b) => logits[b] - logits[a]).slice(0, topK || Infinity);
  const weight = (id: number) => Math.exp((logits[id] - logits[order[0]]) / temperature);
  const mass = (ids: number[]) => ids.reduce((sum, id) => sum + weight(id), 0);
  const whole = mass(order);
  const kept = order.filter((id, rank) =>
    !rank || (mass(order.slice(0, rank)) < topP * whole && weight(id) >= minP)
  );
  const total = mass(kept);
  return [...logits.keys()].map((id) => kept.includes(id) ? weight(id) / total : 0);
}

const rows = fc.uniqueArray(fc.integer({ min: -300, max: 300 }), { minLength: 1, maxLength: 30 })
  .map((values) => Float32Array.from(values, (value) => value / 100));
const controls = fc.record({
  temperature: fc.constantFrom(0.3, 1, 2),
  topK: fc.nat(12),
  topP: fc.constantFrom(0, 0.3, 0.7, 0.95, 1),
  minP: fc.constantFrom(0, 0, 0.2, 1),
  seed: fc.nat(),
});

Deno.test("a draw does not depend on the logits below those that are said to decide it", () => {
  const more = fc.subarray<Sampling>([
    { temperature: 0 },
    { ignoreEos: true },
    { minTokens: 2 },
    { repetitionPenalty: 3 },
    { logitBias: { 2: 5 } },
    { suppressTokens: [1, 2] },
    { noRepeatNgramSize: 1 },
  ], { maxLength: 2 });
  let claims = 0;
  fc.assert(
    fc.property(rows, controls, more, (logits, some, others) => {
      const sampler = new Sampler(Object.assign({}, some, ...others), [1, 2], [0, 3]);
      const top = topTokens(logits, sampler.decidingLogits ?? logits.length);
      claims += Number(top.length < logits.length);
      const estimates = logits.map((logit, id) => top.includes(id) ? logit : -4 - id);
      const [exact, rough] = [logits.slice(), estimates].map((row) => {
        sampler.adjust(row, [1, 2]);
        return sampler.draw(row, 0);
      });
      assert.equal(rough, exact);
    }),
    { seed: 1, numRuns: 500 },
  );
  assert.ok(claims > 20, `${claims}`);
});

Deno.test("draws follow the distribution that a full sort gives", async () => {
  await fc.assert(
    fc.property(rows, controls, (logits, sampling) => {
      const [sampler, draws] = [new Sampler(sampling, [], []), 2000];
      const counts = Array(logits.length).fill(0);
      for (let i = 0; i < draws; i++) counts[sampler.draw(logits, i)!]++;
      exactShares(logits, sampling).forEach((share, id) => {
        const allowed = share && 2 + 5 * Math.sqrt(draws * share * (1 - share));
        assert.ok(Math.abs(counts[id] - draws * share) <= allowed, `token ${id}`);
      });
    }),
    { seed: 1 },
  );
});

Deno.test("under a grammar, a draw is that from a row in which all other tokens were masked first", async () => {
  const masks = fc.array(fc.boolean(), { minLength: 30, maxLength: 30 });
  await fc.assert(
    fc.property(rows, masks, controls, (row, allowed, sampling) => {
      fc.pre(sampling.topK > 0 || sampling.topP < 1 || sampling.minP > 0);
      const masked = row.map((logit, id) => allowed[id] ? logit : -Infinity);
      const shares = exactShares(masked, sampling);
      const kept = masked.map((logit, id) => shares[id] ? logit : -Infinity);
      const uncut = new Sampler({ temperature: sampling.temperature, seed: sampling.seed }, [], []);
      for (let position = 0; position < 30; position++) {
        const logits = row.slice();
        const fits = (id: number) => allowed[id] || (logits[id] = -Infinity, false);
        const token = new Sampler(sampling, [], []).draw(logits, position, fits);
        assert.equal(token, uncut.draw(kept, position));
      }
    }),
    { seed: 1, numRuns: 500 },
  );
});

Deno.test("a clear favourite is the only token that is tested against a grammar", () => {
  const logits = Float32Array.from({ length: 5000 }, (_, id) => id === 7 ? 30 : Math.sin(id));
  const tested: number[] = [];
  new Sampler({ topK: 50, topP: 0.9, seed: 1 }, [], []).draw(logits, 0, (id) => !!tested.push(id));
  assert.deepEqual(tested, [7]);
});

Deno.test("draws over many blocks of a vocabulary pass a chi-squared test", () => {
  // A few likely tokens, two of them in one block, and a long tail that holds a third of the mass.
  const logits = Float32Array.from({ length: 700 }, (_, id) => Math.sin(id));
  for (const id of [3, 4, 130, 699]) logits[id] = 6;
  const [sampler, draws] = [new Sampler({ seed: 1 }, [], []), 40_000];
  const counts = Array(logits.length).fill(0);
  for (let i = 0; i < draws; i++) counts[sampler.draw(logits, i)!]++;
  const expected = exactShares(logits, {}).map((share) => share * draws);
  const statistic = expected.reduce((sum, mean, id) => sum + (counts[id] - mean) ** 2 / mean, 0);
  assert.ok(Math.abs(statistic - 699) < 4 * Math.sqrt(2 * 699), `${statistic}`);
});

Deno.test("two like distributions mostly give the same draw", () => {
  const flat = new Float32Array(300);
  const tilted = flat.map((_, id) => id % 2 ? 0.1 : -0.1);
  const sampler = new Sampler({ seed: 1 }, [], []);
  let same = 0;
  for (let i = 0; i < 500; i++) same += Number(sampler.draw(flat, i) === sampler.draw(tilted, i));
  // Draws with noise of their own would agree once in 300, and no coupling beats 95%.
  assert.ok(same > 450 && same < 490, `${same}`);
});

Deno.test("log probabilities sum to one and come best first", async () => {
  await fc.assert(
    fc.property(rows, (logits) => {
      const partition = logPartition(logits);
      assert.ok(Math.abs([...logits].reduce((s, x) => s + Math.exp(x - partition), 0) - 1) < 1e-9);
      const sorted = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
      assert.deepEqual(topTokens(logits, 5), sorted.slice(0, 5));
    }),
    { seed: 1 },
  );
});

Deno.test("the repetition penalty acts once for each distinct token, away from likely", () => {
  for (const [logit, expected] of [[4, 2], [-4, -8]]) {
    const logits = new Float32Array(6).fill(logit);
    new Sampler({ repetitionPenalty: 2 }, [5, 5, 5], []).adjust(logits, [5, 5, 5]);
    assert.deepEqual([logits[4], logits[5]], [logit, expected]);
  }
});

Deno.test("logits that are all NaN or minus infinity give no token", () => {
  for (const controls of [{}, { topK: 2 }, { temperature: 0 }]) {
    const sampler = new Sampler(controls, [], []);
    assert.equal(sampler.draw(Float32Array.of(NaN, -Infinity, NaN), 0), undefined);
    assert.equal(sampler.draw(Float32Array.of(NaN, 1, -Infinity), 0), 1);
  }
});

Deno.test("text ends before its stop string, however its bytes are cut", async () => {
  const text = (minLength: number, maxLength: number) =>
    fc.string({ unit: fc.constantFrom(..."abé𓀀\uFEFF"), minLength, maxLength });
  const sizes = fc.array(fc.integer({ min: 1, max: 5 }), { minLength: 1 });
  await fc.assert(
    fc.property(text(0, 30), text(1, 3), sizes, (whole, stop, sizes) => {
      const [bytes, stream] = [new TextEncoder().encode(whole), new TextStream([stop])];
      const sent = [];
      for (let at = 0, turn = 0; at < bytes.length && !stream.stopped; turn++) {
        sent.push(stream.push(bytes.subarray(at, at += sizes[turn % sizes.length])));
      }
      assert.ok(sent.every((piece) => piece.isWellFormed()));
      assert.equal(sent.join("") + stream.flush(), whole.split(stop)[0]);
    }),
    { seed: 1, numRuns: 500 },
  );
});
