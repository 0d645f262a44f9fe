import { progress } from "../base/progress.ts";
import type { Variant } from "../variant/variant.ts";
import { argmax, type Engine, prefill } from "../runtimes/engine.ts";
import { decodeOnThisThread } from "../runtimes/llama_cpp/decoder.ts";
import { loadGguf } from "../runtimes/llama_cpp/engine.ts";
import { type Host, thisHost } from "../host/identity.ts";
import { median } from "../math/stats.ts";
import { rounded } from "../measure/footprint.ts";
import { llamaBench } from "./llama_tools.ts";

const OUTPUT_TOKENS = 64;
const WARM_UP_TOKENS = 4;
/** `depth` tokens are in the cache at the start. On a CPU, flash attention suits short contexts. */
const CASES = [{ depth: 32, flash_attention: true }, { depth: 512, flash_attention: false }];

export interface DecodeOptions {
  threads: number;
  rounds: number;
}

export interface DecodeRow {
  model: string;
  precision: string;
  context_tokens: number;
  flash_attention: boolean;
  lathe_tokens_per_s: number;
  llama_bench_tokens_per_s: number;
  /** The median over rounds of Lathe's speed over llama-bench's, and its extremes. */
  ratio: number;
  ratio_range: [number, number];
  /** The figures above are as the server steps. In a program's own process a thread does. */
  threaded_ratio: number;
}

export interface DecodeResult {
  format: 1;
  hardware: Host;
  threads: number;
  output_tokens: number;
  rounds: number;
  rows: DecodeRow[];
}

/** Times Lathe's engine and llama-bench on the same files and settings, turn and turn about. */
export async function benchDecode(
  variants: readonly Variant[],
  { threads, rounds }: DecodeOptions,
): Promise<DecodeResult> {
  const rows: DecodeRow[] = [];
  using bar = progress("Timing", variants.length * CASES.length * rounds);
  for (const { path, model, precision } of variants) {
    for (const { depth, flash_attention } of CASES) {
      const settings = { threads, flash_attention, context_tokens: depth + OUTPUT_TOKENS };
      const [ours, threaded, theirs]: number[][] = [[], [], []];
      const timeOurs = async (blocks: boolean) => {
        decodeOnThisThread(blocks);
        // Loaded afresh and warmed as llama-bench's is, so that no idle thread spins in its turn.
        await using loaded = await loadGguf(path, { ...settings, cache_type: "f16" });
        decodeOnThisThread(false);
        await timeDecode(loaded.engine, 1, WARM_UP_TOKENS);
        return await timeDecode(loaded.engine, depth, OUTPUT_TOKENS);
      };
      for (let round = 0; round < rounds; round++) {
        const sides = [
          async () => ours.push(await timeOurs(true)),
          async () => theirs.push(await llamaBench(path, settings, { d: depth, n: OUTPUT_TOKENS })),
          async () => threaded.push(await timeOurs(false)),
        ];
        for (const side of round % 2 ? sides.reverse() : sides) await side();
        bar.advance();
      }
      const ratios = ours.map((speed, round) => rounded(speed / theirs[round], 3));
      rows.push({
        model,
        precision,
        context_tokens: depth,
        flash_attention,
        lathe_tokens_per_s: rounded(median(ours)),
        llama_bench_tokens_per_s: rounded(median(theirs)),
        ratio: rounded(median(ratios), 3),
        ratio_range: [Math.min(...ratios), Math.max(...ratios)],
        threaded_ratio: rounded(median(threaded.map((speed, round) => speed / theirs[round])), 3),
      });
    }
  }
  return { format: 1, hardware: thisHost(), threads, output_tokens: OUTPUT_TOKENS, rounds, rows };
}

/** Tokens per second of greedy decoding. Unlike llama-bench's figure, it includes choosing them. */
export async function timeDecode(
  engine: Engine,
  promptTokens: number,
  outputTokens: number,
): Promise<number> {
  engine.truncate(0, 0);
  const prompt = Array.from({ length: promptTokens }, (_, i) => 7919 * i % engine.vocabSize);
  let logits = await prefill(engine, 0, prompt);
  const startMs = performance.now();
  for (let i = 0; i < outputTokens; i++) {
    [logits] = await engine.step([{ sequence: 0, tokens: [argmax(logits)], logits: "last" }]);
  }
  const elapsedMs = performance.now() - startMs;
  if (!logits.every(Number.isFinite)) throw new Error("The model's logits are not finite");
  return 1000 * outputTokens / elapsedMs;
}
