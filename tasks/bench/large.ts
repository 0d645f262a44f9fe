import { rm } from "node:fs/promises";
import { homePath, userPath } from "../../lib/base/paths.ts";
import { formatBytes } from "../../lib/base/units.ts";
import { benchCommand, publish, table } from "../cli.ts";

export default benchCommand(
  "large",
  "Compile random weights in Mistral-7B's shape to q4_k_m, and generate. Needs 19 GB of disk",
  "bench large --out large.json",
)
  .option("--keep <folder>", "work in this folder and keep its files, so that a rerun resumes")
  .action(async (flags) => {
    const { compileLarge, runLarge } = await import("../../lib/bench/large.ts");
    const folder = flags.keep ? userPath(flags.keep) : homePath("bench", "large");
    await using cleanup = new AsyncDisposableStack();
    if (!flags.keep) cleanup.defer(() => rm(folder, { recursive: true, force: true }));
    const result = await runLarge(await compileLarge(folder));
    await publish(flags, result, () =>
      table([
        ["file", `${formatBytes(result.file_bytes)}, ${result.bits_per_weight} bits a weight`],
        ["peak memory to compile", formatBytes(result.compile_peak_memory_bytes)],
        ["peak memory to generate", formatBytes(result.run_peak_memory_bytes)],
        ["tokens/s", `${result.tokens_per_s} on ${result.threads} threads`],
        ["bandwidth limit", `${result.limit_tokens_per_s} at ${result.bandwidth_gb_per_s} GB/s`],
      ], 2));
  });
