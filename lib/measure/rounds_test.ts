import assert from "node:assert/strict";
import { checkFeeds, logitRows } from "../runtimes/engine.ts";
import type { Engine } from "../runtimes/engine.ts";
import { prepareRounds } from "./rounds.ts";

/** A step takes 10 ms, and 1 ms more for each token, on a clock of its own. */
function clockedEngine(sequences: number, contextTokens: number) {
  const lengths = new Array(sequences).fill(0);
  const clock = { ms: 0 };
  const engine = {
    vocabSize: 8,
    stepTokens: 16,
    sequences,
    contextTokens,
    length: (sequence) => lengths[sequence],
    truncate: (sequence, tokens) => void (lengths[sequence] = Math.min(lengths[sequence], tokens)),
    step(feeds) {
      checkFeeds(engine, feeds);
      clock.ms += 10;
      for (const { sequence, tokens } of feeds) {
        lengths[sequence] += tokens.length;
        clock.ms += tokens.length;
      }
      return Promise.resolve(feeds.map((feed) => new Float32Array(8 * logitRows(feed))));
    },
  } as Engine;
  return { engine, lengths, now: () => clock.ms };
}

Deno.test("a round times the prompt in its steps, and then each token", async () => {
  const { engine, now } = clockedEngine(1, 45);
  const workload = { prompt_tokens: 40, output_tokens: 5, concurrency: 1 };
  const round = await prepareRounds(engine, workload, now);
  assert.deepEqual(await round(), { firstTokenMs: 3 * 10 + 40, decodeMs: 11, meanDecodeMs: 11 });
  assert.deepEqual(await round(), { firstTokenMs: 3 * 10 + 40, decodeMs: 11, meanDecodeMs: 11 });
});

Deno.test("a prompt shares its steps with the sequences that are generating", async () => {
  const { engine, lengths, now } = clockedEngine(4, 41);
  const workload = { prompt_tokens: 40, output_tokens: 1, concurrency: 4 };
  const round = await prepareRounds(engine, workload, now);
  await round();
  // Three others leave 13 tokens a step, so the prompt takes four steps.
  assert.deepEqual(await round(), {
    firstTokenMs: 4 * (10 + 3) + 40,
    decodeMs: 14,
    meanDecodeMs: 14,
  });
  assert.deepEqual(lengths, [41, 41, 41, 41]);
});
