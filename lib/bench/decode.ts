import { existsSync } from "node:fs";
import { join } from "node:path";
import { InputError } from "../base/errors.ts";
import { progress } from "../base/progress.ts";
import type { Variant } from "../compress/variant.ts";
import { argmax, type Engine, prefill } from "../engine/engine.ts";
import { loadGguf } from "../gguf/engine.ts";
import { type Host, thisHost } from "../host/identity.ts";
import { causeOfEnd } from "../host/subprocess.ts";
import { median } from "../learn/stats.ts";
import { rounded } from "../measure/footprint.ts";

const OUTPUT_TOKENS = 64;
/** `depth` tokens are in the cache at the start. On a CPU, flash attention suits short contexts. */
const CASES = [{ depth: 32, flashAttention: true }, { depth: 512, flashAttention: false }];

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
}

export interface DecodeResult {
  format: 1;
  hardware: Host;
  threads: number;
  output_tokens: number;
  rounds: number;
  rows: DecodeRow[];
}

export function llamaBenchPath(): string {
  const folder = Deno.env.get("LLAMA_CPP_BIN");
  const path = folder && join(folder, `llama-bench${Deno.build.os === "windows" ? ".exe" : ""}`);
  if (path && existsSync(path)) return path;
  throw new InputError("Set LLAMA_CPP_BIN to a folder that holds llama-bench");
}

/** Times Lathe's engine and llama-bench on the same files and settings, turn and turn about. */
export async function benchDecode(
  variants: readonly Variant[],
  { threads, rounds }: DecodeOptions,
): Promise<DecodeResult> {
  const rows: DecodeRow[] = [];
  using bar = progress("Timing", variants.length * CASES.length * rounds);
  for (const { path, model, precision } of variants) {
    for (const { depth, flashAttention } of CASES) {
      const settings = { threads, flashAttention, contextTokens: depth + OUTPUT_TOKENS };
      const [ours, theirs]: number[][] = [[], []];
      for (let round = 0; round < rounds; round++) {
        const sides = [
          async () => {
            // Loaded afresh as llama-bench's is, so that no idle thread spins in its turn.
            await using loaded = await loadGguf(path, { ...settings, cacheType: "f16" });
            ours.push(await timeDecode(loaded.engine, depth, OUTPUT_TOKENS));
          },
          async () => void theirs.push(await llamaBench(path, depth, settings)),
        ];
        for (const side of round % 2 ? sides.reverse() : sides) await side();
        bar.advance();
      }
      const ratios = ours.map((speed, round) => rounded(speed / theirs[round], 3));
      rows.push({
        model,
        precision,
        context_tokens: depth,
        flash_attention: flashAttention,
        lathe_tokens_per_s: rounded(median(ours)),
        llama_bench_tokens_per_s: rounded(median(theirs)),
        ratio: rounded(median(ratios), 3),
        ratio_range: [Math.min(...ratios), Math.max(...ratios)],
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

async function llamaBench(
  path: string,
  depth: number,
  { threads, flashAttention }: { threads: number; flashAttention: boolean },
): Promise<number> {
  const flags = {
    m: path,
    t: threads,
    p: 0,
    n: OUTPUT_TOKENS,
    d: depth,
    r: 1,
    fa: flashAttention ? "on" : "off",
    ngl: 0,
    o: "json",
  };
  const args = Object.entries(flags).flatMap(([name, value]) => [`-${name}`, `${value}`]);
  const result = await new Deno.Command(llamaBenchPath(), { args }).output();
  const [stdout, stderr] = [result.stdout, result.stderr].map((s) => new TextDecoder().decode(s));
  if (!result.success) throw new Error(`llama-bench failed: ${causeOfEnd(result, stderr)}`);
  return JSON.parse(stdout)[0].avg_ts;
}
