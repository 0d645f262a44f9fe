import { seededRandom } from "../base/random.ts";
import { argmax, type Engine, type Feed, prefill } from "../runtimes/engine.ts";
import { mean, median } from "../math/stats.ts";
import type { Workload } from "./workload.ts";

/** One request, from its prompt to its last token. */
export interface Round {
  firstTokenMs: number;
  /** The median step, so that one interruption does not count. */
  decodeMs: number;
  /** The mean step, which is what other tools report. */
  meanDecodeMs: number;
}

const WARM_UP_TOKENS = 8;
const WARM_UP_STEPS = 4;
/** By then the median is known, and the few steps that are left meet much the same context. */
const ENOUGH = { steps: 16, ms: 1000, skippedSteps: 48 };

/**
 * Warms the engine, and returns a function that times one round. In a round one request arrives
 * while the others are generating, and then all of them generate together.
 */
export async function prepareRounds(
  engine: Engine,
  workload: Workload,
  nowMs = () => performance.now(),
): Promise<() => Promise<Round>> {
  const { prompt_tokens: promptTokens, output_tokens: outputTokens, concurrency } = workload;
  const random = seededRandom(1);
  const draw = (length: number) =>
    Array.from({ length }, () => Math.floor(random() * engine.vocabSize));
  const oneEach = (tokens: number[]): Feed[] =>
    tokens.map((token, sequence) => ({ sequence, tokens: [token], logits: "last" }));
  const newcomer = concurrency - 1;
  const rewindOthers = () => {
    for (let other = 0; other < newcomer; other++) engine.truncate(other, promptTokens);
  };

  for (let sequence = 0; sequence < engine.sequences; sequence++) engine.truncate(sequence, 0);
  await prefill(engine, 0, draw(Math.min(promptTokens, WARM_UP_TOKENS)));
  for (let step = 0; step < Math.min(outputTokens, WARM_UP_STEPS); step++) {
    await engine.step(oneEach(draw(1)));
  }
  engine.truncate(0, 0);
  // Not forked: sequences that share a prompt share its cache, which would flatter the result.
  for (let other = 0; other < newcomer; other++) {
    engine.mark?.(other, [promptTokens]);
    await prefill(engine, other, draw(promptTokens));
  }

  return async () => {
    engine.truncate(newcomer, 0);
    rewindOthers();
    const prompt = draw(promptTokens);
    let next = draw(concurrency);
    const arrivalMs = nowMs();
    while (prompt.length) {
      const tokens = prompt.splice(0, Math.max(1, engine.stepTokens - newcomer));
      const own: Feed = { sequence: newcomer, tokens, logits: prompt.length ? "none" : "last" };
      next = (await engine.step([...oneEach(next.slice(0, newcomer)), own])).map(argmax);
      rewindOthers();
    }
    const firstTokenMs = nowMs() - arrivalMs;
    const stepsMs: number[] = [];
    const firstStepMs = nowMs();
    while (stepsMs.length < outputTokens) {
      const startMs = nowMs();
      const isEnough = stepsMs.length >= ENOUGH.steps && startMs - firstStepMs >= ENOUGH.ms;
      if (isEnough && outputTokens - stepsMs.length <= ENOUGH.skippedSteps) break;
      next = (await engine.step(oneEach(next))).map(argmax);
      stepsMs.push(nowMs() - startMs);
    }
    return { firstTokenMs, decodeMs: median(stepsMs), meanDecodeMs: mean(stepsMs) };
  };
}
