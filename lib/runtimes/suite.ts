import assert from "node:assert/strict";
import { seededRandom } from "../base/random.ts";
import { tempFolder } from "../base/testing.ts";
import { type Checkpoint, openCheckpoint } from "../model/checkpoint.ts";
import { TINY_NAMES, tinyCheckpoint, type TinyName, tinyReference } from "../model/testing.ts";
import { type Engine, type EngineSettings, type Feed, keepable, prefill } from "./engine.ts";

/** Writes the checkpoint in f32 somewhere under `folder`, and loads it. */
type Open = (checkpoint: Checkpoint, folder: string, settings: EngineSettings) => Promise<Engine>;

export function assertClose(
  actual: ArrayLike<number>,
  expected: ArrayLike<number>,
  tolerance: number,
): void {
  assert.equal(actual.length, expected.length);
  for (let i = 0; i < actual.length; i++) {
    if (!(Math.abs(actual[i] - expected[i]) <= tolerance)) {
      assert.fail(`value ${i} is ${actual[i]}, not within ${tolerance} of ${expected[i]}`);
    }
  }
}

/** Registers the tests that every engine must pass. `tolerance` is on logits of about unit size. */
export function engineSuite(
  label: string,
  open: Open,
  tolerance: number,
  names = TINY_NAMES,
  otherTolerances: Partial<Record<TinyName, number>> = {},
): void {
  type Body = (engine: Engine, tolerance: number) => Promise<void>;
  const test = (claim: string, name: TinyName, body: Body) =>
    Deno.test(`${label}: ${claim}`, async () => {
      await using folder = await tempFolder();
      const checkpoint = await openCheckpoint(await tinyCheckpoint(folder.path, name));
      await using engine = await open(checkpoint, folder.path, { threads: 1, sequences: 4 });
      await body(engine, otherTolerances[name] ?? tolerance);
    });

  for (const name of names) {
    test(
      `${name} gives the logits of Transformers, at once and by the token`,
      name,
      async (engine, tolerance) => {
        const reference = await tinyReference(name);
        // An engine without a sliding window caps its context at the window.
        const tokens = reference.tokens.slice(0, engine.contextTokens);
        const [all] = await engine.step([{ sequence: 0, tokens, logits: "all" }]);
        const atOnce = all.slice();
        for (const [position, token] of tokens.entries()) {
          const [row] = await engine.step([{ sequence: 1, tokens: [token], logits: "last" }]);
          const expected = reference.logits[position];
          if (!expected) continue;
          assertClose(row, expected, tolerance);
          assertClose(
            atOnce.subarray(position * row.length).subarray(0, row.length),
            expected,
            tolerance,
          );
        }
      },
    );
  }

  const recurrent = (["qwen3_5", "lfm2"] as const).filter((name) => names.includes(name));
  for (const name of recurrent) {
    const claim = `${name} takes back a rejected draft, and shares a marked prefix`;
    test(claim, name, assertGoesBack);
  }

  const disturbed = ["gpt2", "qwen3", "gemma4", ...recurrent] as const;
  for (const name of disturbed.filter((name) => names.includes(name))) {
    const claim = `${name} sequences never disturb each other through cuts and forks`;
    test(claim, name, assertSurvivesCutsAndForks);
  }

  test("every sequence can fill its context at once", "llama", async (engine) => {
    const tokens = Array.from({ length: engine.contextTokens }, (_, index) => index % 300);
    const first = (await prefill(engine, 0, tokens)).slice();
    for (const sequence of [1, 2, 3]) {
      assertClose(await prefill(engine, sequence, tokens), first, tolerance);
    }
    await assert.rejects(prefill(engine, 2, [1]), /Cannot fit 257 tokens in a context of 256/);
  });

  test("a refused step changes nothing", "gpt2", async (engine) => {
    const good: Feed = { sequence: 0, tokens: [1, 2], logits: "last" };
    for (const bad of [{ tokens: [320] }, { tokens: [] }, { sequence: 4 }, { sequence: 0 }]) {
      await assert.rejects(engine.step([good, { ...good, sequence: 1, ...bad }]), RangeError);
    }
    assert.equal(engine.length(0), 0);
  });
}

/** The cuts that serving makes all the time must lose nothing, even where layers are recurrent. */
async function assertGoesBack(engine: Engine, tolerance: number): Promise<void> {
  const random = seededRandom(3);
  const text = (length: number) => Array.from({ length }, () => Math.floor(320 * random()));
  async function check(sequence: number, held: number[]): Promise<void> {
    const row = (await prefill(engine, sequence, [7])).slice();
    held.push(7);
    engine.truncate(3, 0);
    assertClose(row, await prefill(engine, 3, held), tolerance);
  }
  const held = text(100);
  engine.mark?.(0, [21]);
  await prefill(engine, 0, held);
  for (const accepted of [[1], [5, 2], [3, 4, 1], [5, 5, 5, 5, 5, 5, 5, 5, 1]]) {
    for (const count of accepted) {
      const tokens = text(5);
      await engine.step([{ sequence: 0, tokens, logits: "all" }]);
      engine.truncate(0, held.push(...tokens.slice(0, count)));
    }
    engine.fork(0, 1, held.length);
    await check(1, [...held]);
  }
  // As a draft model is stepped.
  for (const token of text(8)) await prefill(engine, 0, [token]);
  engine.truncate(0, held.length);
  await check(0, held);
  engine.fork(0, 2, 21);
  await check(2, held.slice(0, 21));
}

/** Random steps on an empty engine of four sequences, each checked against the same tokens afresh. */
export async function assertSurvivesCutsAndForks(engine: Engine, tolerance: number): Promise<void> {
  const random = seededRandom(7);
  const below = (limit: number) => Math.floor(random() * limit);
  const held: number[][] = [[], [], []];
  const results: [number[], Float32Array][] = [];
  for (let round = 0; round < 80; round++) {
    const [a, b] = [below(3), below(3)];
    // An engine that forgets can most often go back a little way.
    const back = below(1 + (round % 2 ? held[a].length : Math.min(12, held[a].length)));
    const kept = keepable(engine, a, held[a].length - back);
    if (round % 7 === 0) engine.mark?.(a, [held[a].length + below(30)]);
    const dice = random();
    if (dice < 0.2 || held[a].length > 150) {
      engine.truncate(a, kept);
      held[a].length = kept;
    } else if (a !== b && dice < 0.4) {
      engine.fork(a, b, kept);
      held[b] = held[a].slice(0, kept);
    }
    const feeds = [2, 0, 1].filter((s) => s === a || random() < 0.6).map((
      sequence,
    ): Feed => ({
      sequence,
      tokens: Array.from({ length: random() < 0.5 ? 1 : 1 + below(20) }, () => below(320)),
      logits: (["none", "all", "last", "last", "last"] as const)[below(5)],
    })).filter(({ sequence }) => held[sequence].length < engine.contextTokens - 20);
    if (!feeds.length) continue;
    const rows = await engine.step(feeds);
    feeds.forEach(({ sequence, tokens, logits }, index) => {
      held[sequence].push(...tokens);
      assert.equal(engine.length(sequence), held[sequence].length);
      if (logits === "none") assert.equal(rows[index].length, 0);
      else results.push([[...held[sequence]], rows[index].slice(-engine.vocabSize)]);
    });
  }
  for (const sequence of [0, 1, 2]) engine.truncate(sequence, 0);
  assert.ok(results.length > 80);
  for (const [tokens, row] of results) {
    engine.truncate(3, 0);
    assertClose(row, await prefill(engine, 3, tokens), tolerance);
  }
}
