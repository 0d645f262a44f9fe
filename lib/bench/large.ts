import { existsSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { requireDiskSpace, writeAtomically, writeTextAtomically } from "../base/atomic.ts";
import { readJson } from "../base/files.ts";
import { note } from "../base/progress.ts";
import type { Variant } from "../variant/variant.ts";
import { loadGguf } from "../runtimes/llama_cpp/engine.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { type Host, thisHost } from "../host/identity.ts";
import { profileHost } from "../host/profile.ts";
import { causeOfEnd, ownProgram } from "../host/subprocess.ts";
import { median, sum } from "../math/stats.ts";
import { rounded } from "../measure/footprint.ts";
import { writeSyntheticCheckpoint } from "../model/synthetic.ts";
import { timeDecode } from "./decode.ts";

/** The sizes of Mistral-7B v0.1. */
const MISTRAL_7B = {
  model_type: "mistral",
  vocab_size: 32000,
  hidden_size: 4096,
  intermediate_size: 14336,
  num_hidden_layers: 32,
  num_attention_heads: 32,
  num_key_value_heads: 8,
  max_position_embeddings: 32768,
  rms_norm_eps: 1e-5,
  sliding_window: 4096,
};
const CHECKPOINT_BYTES = 14.5e9;
const RUN = { promptTokens: 8, outputTokens: 16, rounds: 3 };

export interface LargeResult {
  format: 1;
  hardware: Host;
  weights: "synthetic";
  precision: string;
  parameters: number;
  file_bytes: number;
  bits_per_weight: number;
  compile_peak_memory_bytes: number;
  threads: number;
  prompt_tokens: number;
  output_tokens: number;
  load_s: number;
  run_peak_memory_bytes: number;
  tokens_per_s: number;
  tokens_per_s_by_round: number[];
  bandwidth_gb_per_s: number;
  /** What the bandwidth allows when every weight but the token table is read once a token. */
  limit_tokens_per_s: number;
}

interface Compiled {
  variant: Variant;
  peakBytes: number;
}

/** Makes a BF16 checkpoint under `folder` and compiles it. Steps that are done there are kept. */
export async function compileLarge(folder: string): Promise<Compiled> {
  const [checkpoint, record] = [join(folder, "checkpoint"), join(folder, "compiled.json")];
  if (existsSync(record)) return await readJson(record) as Compiled;
  if (!existsSync(checkpoint)) {
    await requireDiskSpace(folder, CHECKPOINT_BYTES, "a checkpoint of 7B weights");
    note("Writing a checkpoint in the shape of Mistral-7B");
    await writeAtomically(
      checkpoint,
      (scratch) => writeSyntheticCheckpoint(scratch, MISTRAL_7B, { dtype: "BF16", shards: 3 }),
    );
  }
  note("Compiling it to q4_k_m, which takes minutes");
  const args = [checkpoint, join(folder, "home")];
  const child = ownProgram(import.meta.resolve("./large_compile.ts"), args).spawn();
  await child.stdin.close();
  const result = await child.output();
  const [stdout, stderr] = [result.stdout, result.stderr].map((s) => new TextDecoder().decode(s));
  if (!result.success) throw new Error(`Cannot compile the model: ${causeOfEnd(result, stderr)}`);
  await writeTextAtomically(record, stdout);
  return JSON.parse(stdout);
}

/** Times generation from what `compileLarge` made. */
export async function runLarge({ variant, peakBytes }: Compiled): Promise<LargeResult> {
  const { threads, bandwidth_gb_per_s } = await profileHost();
  const startMs = performance.now();
  await using model = await loadGguf(variant.path, { threads, context_tokens: 512 });
  const loadMs = performance.now() - startMs;
  const speeds = [];
  for (let round = 0; round < RUN.rounds; round++) {
    speeds.push(await timeDecode(model.engine, RUN.promptTokens, RUN.outputTokens));
  }
  const streamed = openGguf(variant.path).tensors.filter(({ name }) =>
    name !== "token_embd.weight"
  );
  return {
    format: 1,
    hardware: thisHost(),
    weights: "synthetic",
    precision: variant.precision,
    parameters: variant.parameters,
    file_bytes: variant.bytes,
    bits_per_weight: rounded(variant.bits_per_weight),
    compile_peak_memory_bytes: peakBytes,
    threads,
    prompt_tokens: RUN.promptTokens,
    output_tokens: RUN.outputTokens,
    load_s: rounded(loadMs / 1000),
    run_peak_memory_bytes: 1024 * process.resourceUsage().maxRSS,
    tokens_per_s: rounded(median(speeds)),
    tokens_per_s_by_round: speeds.map((speed) => rounded(speed)),
    bandwidth_gb_per_s,
    limit_tokens_per_s: rounded(1e9 * bandwidth_gb_per_s / sum(streamed.map(({ bytes }) => bytes))),
  };
}
