import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import process from "node:process";
import { requireDiskSpace, writeAtomically, writeTextAtomically } from "../../lib/base/atomic.ts";
import { readJson } from "../../lib/base/files.ts";
import { homePath, userPath } from "../../lib/base/paths.ts";
import { note } from "../../lib/base/progress.ts";
import { formatBytes } from "../../lib/base/units.ts";
import { profileHost } from "../../lib/host/profile.ts";
import { denoArguments, outputOf } from "../../lib/base/subprocess.ts";
import { median, sum } from "../../lib/math/stats.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import { writeSyntheticCheckpoint } from "../../lib/model/synthetic.ts";
import { openGguf } from "../../lib/runtimes/gguf/file.ts";
import { loadGguf } from "../../lib/runtimes/llama_cpp/engine.ts";
import type { LargeResult } from "../../lib/site/benchmarks.ts";
import type { Variant } from "../../lib/variant/variant.ts";
import { benchCommand, publish, table } from "../cli.ts";
import { timeDecode } from "./decode.ts";
import { MISTRAL_7B } from "./shared/mistral.ts";

const CHECKPOINT_BYTES = 14.5e9;
const RUN = { promptTokens: 8, outputTokens: 16, rounds: 3 };

interface Compiled {
  variant: Variant;
  peakBytes: number;
}

export default benchCommand(
  "large",
  "Compile random weights in Mistral-7B's shape to q4_k_m, and generate. Needs 19 GB of disk",
  "bench large --out large.json",
)
  .option("--keep <folder>", "work in this folder and keep its files, so that a rerun resumes")
  .action(async (flags) => {
    const folder = flags.keep ? userPath(flags.keep) : homePath("bench", "large");
    await using cleanup = new AsyncDisposableStack();
    if (!flags.keep) cleanup.defer(() => rm(folder, { recursive: true, force: true }));
    const result = await runLarge(await compileLarge(folder));
    await publish(flags, result satisfies LargeResult, () =>
      table([
        ["file", `${formatBytes(result.file_bytes)}, ${result.bits_per_weight} bits a weight`],
        ["peak memory to compile", formatBytes(result.compile_peak_memory_bytes)],
        ["peak memory to generate", formatBytes(result.run_peak_memory_bytes)],
        ["tokens/s", `${result.tokens_per_s} on ${result.threads} threads`],
        ["bandwidth limit", `${result.limit_tokens_per_s} at ${result.bandwidth_gb_per_s} GB/s`],
      ], 2));
  });

/** Makes a BF16 checkpoint under `folder` and compiles it. Steps that are done there are kept. */
async function compileLarge(folder: string): Promise<Compiled> {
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
  const args = denoArguments("tasks/bench/large/compile.ts", checkpoint, join(folder, "home"));
  const stdout = await outputOf(Deno.execPath(), args, "Cannot compile the model");
  await writeTextAtomically(record, stdout);
  return JSON.parse(stdout);
}

/** Times generation from what `compileLarge` made. */
async function runLarge({ variant, peakBytes }: Compiled) {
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
