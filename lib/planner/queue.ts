// Simulates one server under requests that arrive at random, as Lathe's scheduler runs them.
import { seededRandom } from "../base/random.ts";
import { CHUNK_TOKENS } from "../generate/scheduler.ts";
import { quantile, sum } from "../math/stats.ts";

const REQUESTS = 4000;

/** A server, and the one kind of request that it gets. */
export interface Service {
  promptTokens: number;
  outputTokens: number;
  /** To read one prompt, with nothing else running. */
  promptMs: number;
  /** A step in which 1, 2, … sequences each write a token. There is one for each slot. */
  stepMs: readonly number[];
}

/** What one request met, counted from its arrival. */
export interface Waits {
  firstTokenMs: number;
  /** The mean time between its tokens, which other requests' prompts lengthen. */
  tokenMs: number;
  answerMs: number;
}

/** Requests a second that it finishes with every slot busy. Any more queue without end. */
export function saturationRate({ promptMs, outputTokens, stepMs }: Service): number {
  return 1000 / (promptMs + (outputTokens - 1) * stepMs.at(-1)! / stepMs.length);
}

let unitGaps: number[] | undefined;

/** A Poisson process. Every rate has the same draw, so that waits change smoothly with it. */
export function arrivalsMs(requestsPerS: number): number[] {
  const random = seededRandom(1);
  unitGaps ??= Array.from({ length: REQUESTS }, () => -Math.log(1 - random()));
  const scaleMs = 1000 / requestsPerS * REQUESTS / sum(unitGaps);
  let atMs = 0;
  return unitGaps.map((gap) => atMs += scaleMs * gap);
}

/**
 * In a step each answer under way gains a token, and the two oldest prompts share a chunk. The step
 * is charged for both in full, though they read the weights only once, so it errs on the slow side.
 */
export function simulate(service: Service, arrivals: readonly number[]): Waits[] {
  const { promptTokens, outputTokens, promptMs, stepMs } = service;
  const unread = arrivals.map(() => promptTokens);
  const [firstTokenAtMs, lastStep] = [[], []] as number[][];
  const waits: Waits[] = [];
  // Requests are alike, so they keep their order: done, then writing, then reading, then waiting.
  let [seated, started, steps, nowMs] = [0, 0, 0, 0];
  while (waits.length < arrivals.length) {
    if (seated === waits.length) nowMs = Math.max(nowMs, arrivals[seated]);
    while (seated - waits.length < stepMs.length && arrivals[seated] <= nowMs) seated++;
    const [writing, reading] = [started - waits.length, Math.min(2, seated - started)];
    const writingMs = writing && stepMs[writing - 1];
    // With no prompt to read, steps are alike until an answer ends or a request can be seated.
    const untilArrival = writing < stepMs.length && seated < arrivals.length
      ? Math.ceil((arrivals[seated] - nowMs) / writingMs)
      : Infinity;
    const count = reading ? 1 : Math.min(lastStep[waits.length] - steps, untilArrival);
    let room = writing || reading > 1 ? CHUNK_TOKENS.shared : CHUNK_TOKENS.alone;
    for (let at = 0; at < reading; at++) {
      const tokens = Math.min(unread[started + at], Math.ceil(room / (reading - at)));
      unread[started + at] -= tokens;
      room -= tokens;
      nowMs += promptMs * tokens / promptTokens;
    }
    nowMs += count * writingMs;
    steps += count;
    for (; started < seated && !unread[started]; started++) {
      firstTokenAtMs.push(nowMs);
      lastStep.push(steps + outputTokens - 1);
    }
    for (let done = waits.length; done < started && lastStep[done] === steps; done++) {
      waits.push({
        firstTokenMs: firstTokenAtMs[done] - arrivals[done],
        tokenMs: (nowMs - firstTokenAtMs[done]) / Math.max(1, outputTokens - 1),
        answerMs: nowMs - arrivals[done],
      });
    }
  }
  return waits;
}

/** What 95% of requests stay within, for each kind of wait. */
export function waitsP95(service: Service, requestsPerS: number): Waits {
  const waits = simulate(service, arrivalsMs(requestsPerS));
  const p95 = (name: keyof Waits) => quantile(waits.map((each) => each[name]), 0.95);
  return { firstTokenMs: p95("firstTokenMs"), tokenMs: p95("tokenMs"), answerMs: p95("answerMs") };
}
