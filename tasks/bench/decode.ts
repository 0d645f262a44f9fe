import { InputError } from "../../lib/base/errors.ts";
import { progress } from "../../lib/base/progress.ts";
import { formatPercent } from "../../lib/base/units.ts";
import { usableThreads } from "../../lib/host/limits.ts";
import { median } from "../../lib/math/stats.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import { argmax, type Engine, prefill } from "../../lib/runtimes/engine.ts";
import { isGgufTarget } from "../../lib/runtimes/gguf/source.ts";
import { decodeOnThisThread } from "../../lib/runtimes/llama_cpp/decoder.ts";
import { loadGguf } from "../../lib/runtimes/llama_cpp/engine.ts";
import type { DecodeResult, DecodeRow } from "../../lib/site/benchmarks.ts";
import { compile } from "../../lib/variant/compile.ts";
import { resolveTarget } from "../../lib/variant/target.ts";
import type { Variant } from "../../lib/variant/variant.ts";
import { benchCommand, publish, table, wholeNumber } from "../cli.ts";
import { llamaBench, llamaTool } from "./shared/llama_tools.ts";

const OUTPUT_TOKENS = 64;
const WARM_UP_TOKENS = 4;
/** `depth` tokens are in the cache at the start. On a CPU, flash attention suits short contexts. */
const CASES = [{ depth: 32, flash_attention: true }, { depth: 512, flash_attention: false }];

interface DecodeOptions {
  threads: number;
  rounds: number;
}

const DEFAULT_MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"];

export default benchCommand(
  "decode",
  "Time Lathe's llama.cpp engine against llama-bench, which LLAMA_CPP_BIN must hold",
  "bench decode model-Q4_0.gguf --out decode.json",
)
  .argument("[files...]", "GGUF files (default: GPT-2 and SmolLM2-135M-Instruct in q4)")
  .option("--threads <n>", "threads for both sides", wholeNumber(), usableThreads())
  .option("--rounds <n>", "turns that each side takes", wholeNumber(), 9)
  .action(async (files: string[], flags) => {
    if (!llamaTool("llama-bench")) {
      throw new InputError("Set LLAMA_CPP_BIN to a folder that holds llama-bench");
    }
    const variants = [];
    for (const file of files) {
      if (!isGgufTarget(file)) throw new InputError(`${file} is not a GGUF file`);
      variants.push(await resolveTarget(file));
    }
    for (const model of files.length ? [] : DEFAULT_MODELS) {
      variants.push(await compile(model, { runtime: "gguf", precision: "q4", method: "nearest" }));
    }
    const { threads, rounds } = flags;
    const result = await benchDecode(variants, { threads, rounds });
    await publish(flags, result, ({ rows }) =>
      table([
        ["model", "context", "flash", "Lathe tokens/s", "llama-bench", "ratio", "on a thread"],
        ...rows.map((row) => [
          `${row.model} ${row.precision}`,
          `${row.context_tokens}`,
          row.flash_attention ? "on" : "off",
          row.lathe_tokens_per_s.toFixed(1),
          row.llama_bench_tokens_per_s.toFixed(1),
          formatPercent(row.ratio, 0),
          formatPercent(row.threaded_ratio, 0),
        ]),
      ]));
  });

/** Times Lathe's engine and llama-bench on the same files and settings, turn and turn about. */
async function benchDecode(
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
  return { threads, output_tokens: OUTPUT_TOKENS, rounds, rows };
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
