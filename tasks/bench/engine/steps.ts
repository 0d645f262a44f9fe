// Times single steps of Lathe's engine, in this process.
import { median } from "../../../lib/math/stats.ts";
import { rounded } from "../../../lib/measure/footprint.ts";
import { argmax, type Engine, prefill } from "../../../lib/runtimes/engine.ts";
import { openGguf } from "../../../lib/runtimes/gguf/file.ts";
import { loadLibrary, runnablePaths } from "../../../lib/runtimes/native/library.ts";
import { loadNativeEngine } from "../../../lib/runtimes/native/load.ts";
import type { StepCosts } from "../../../lib/site/benchmarks.ts";

const CONTEXT_TOKENS = 32;
const REPEATS = 15;
const COMPARED_TOKENS = 256;

/** On the host's own path, and on `avx2` too where it has that, to stand for CPUs without VNNI. */
export async function stepCosts(
  path: string,
  threads: number,
  text: number[],
): Promise<StepCosts[]> {
  const libraries = new Set([await loadLibrary()]);
  if ((await runnablePaths()).includes("avx2")) libraries.add(await loadLibrary("avx2"));
  const rows: StepCosts[] = [];
  for (const library of libraries) {
    const settings = { threads, context_tokens: CONTEXT_TOKENS + COMPARED_TOKENS };
    await using engine = await loadNativeEngine(openGguf(path), settings, library);
    await prefill(engine, 0, text.slice(0, CONTEXT_TOKENS));
    const times = { 1: [], 4: [], 8: [], greedy: [] } as Record<string, number[]>;
    for (let repeat = 0; repeat < REPEATS; repeat++) {
      for (const [kind, own] of Object.entries(times)) {
        const startMs = performance.now();
        await step(engine, text, CONTEXT_TOKENS, Number(kind) || 1, kind === "greedy");
        own.push(performance.now() - startMs);
      }
    }
    const ratio = (kind: string) =>
      rounded(median(times[kind].map((ms, i) => ms / times[1][i])), 3);
    rows.push({
      vector_path: library.path,
      step_ms: rounded(median(times[1]), 3),
      four_token_ratio: ratio("4"),
      eight_token_ratio: ratio("8"),
      greedy_ratio: ratio("greedy"),
      greedy_tokens: COMPARED_TOKENS,
      // After the timing, since a recurrent state cannot go back over so many tokens.
      greedy_changes: await greedyChanges(engine, text),
    });
  }
  return rows;
}

async function step(engine: Engine, text: number[], from: number, count: number, greedy: boolean) {
  engine.truncate(0, from);
  const tokens = text.slice(from, from + count);
  const bestLogits = greedy ? 1 : undefined;
  return (await engine.step([{ sequence: 0, tokens, logits: "all", bestLogits }]))[0];
}

/** How many of a text's best next tokens the head in two stages changes. */
async function greedyChanges(engine: Engine, text: number[]): Promise<number> {
  const [{ vocabSize }, count] = [engine, 8];
  const best = (logits: Float32Array) =>
    Array.from(
      { length: count },
      (_, at) => argmax(logits.subarray(at * vocabSize, (at + 1) * vocabSize)),
    );
  let changes = 0;
  for (let from = CONTEXT_TOKENS; from < CONTEXT_TOKENS + COMPARED_TOKENS; from += count) {
    const exact = best(await step(engine, text, from, count, false));
    const staged = best(await step(engine, text, from, count, true));
    changes += exact.filter((token, at) => token !== staged[at]).length;
  }
  return changes;
}
