import { existsSync, statSync } from "node:fs";
import { basename } from "node:path";
import { writeAtomically } from "../../lib/base/atomic.ts";
import { InputError } from "../../lib/base/errors.ts";
import { digest, readText } from "../../lib/base/files.ts";
import { homePath, userPath } from "../../lib/base/paths.ts";
import { note } from "../../lib/base/progress.ts";
import { formatBytes } from "../../lib/base/units.ts";
import { usableThreads } from "../../lib/host/limits.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import type { ScoredFile, StockResult } from "../../lib/site/benchmarks.ts";
import { compile } from "../../lib/variant/compile.ts";
import { benchCommand, publish, table, wholeNumber, withKeptRows } from "../cli.ts";
import { llamaTool, runTool } from "./shared/llama_tools.ts";

/** llama-perplexity scores the second half of each. */
const CHUNK_TOKENS = 512;

export default benchCommand(
  "stock",
  "Compile a model to the size of each stock file, and score both with llama-perplexity " +
    "(LLAMA_CPP_BIN)",
  "bench stock owner/model Q4_K_M.gguf --reference F16.gguf --text wikitext2-test.txt",
)
  .argument("<model>", "the model that the files were made of")
  .argument("<files...>", "GGUF files from llama-quantize")
  .requiredOption("--reference <file>", "the model as an F16 GGUF file, which KL is taken from")
  .requiredOption("--text <file>", "text of a kind that neither side calibrated on")
  .option("--chunks <n>", `chunks of ${CHUNK_TOKENS} tokens to score`, wholeNumber(), 8)
  .action(async (model: string, files: string[], flags) => {
    const score = await scorer(userPath(flags.reference), userPath(flags.text), flags.chunks);
    const rows: StockResult["rows"] = [];
    for (const path of files.map(userPath)) {
      const variant = await compile(model, { runtime: "gguf", maxSize: statSync(path).size });
      const [stock, lathe] = [await score(path), await score(variant.path)];
      rows.push({
        name: basename(path),
        text: basename(flags.text),
        scored_tokens: flags.chunks * (CHUNK_TOKENS / 2 - 1),
        precision: variant.precision,
        stock,
        lathe,
        kl_ratio: rounded(lathe.kl / stock.kl, 3),
      });
    }
    const result: StockResult = { rows: await withKeptRows(flags, "rows", "name", rows) };
    await publish(flags, result, ({ rows }) =>
      table([
        ["stock file", "size", "KL", "Lathe's size", "its KL", "ratio"],
        ...rows.map(({ name, stock, lathe, kl_ratio }) => [
          name,
          ...[stock, lathe].flatMap(({ bytes, kl }) => [formatBytes(bytes), kl.toFixed(4)]),
          kl_ratio.toFixed(2),
        ]),
      ]));
  });

/** The reference's logits are kept, so a second run does not score it again. */
async function scorer(reference: string, text: string, chunks: number) {
  if (!llamaTool("llama-perplexity")) {
    throw new InputError("LLAMA_CPP_BIN must name the folder that holds llama-perplexity");
  }
  const { size, mtimeMs } = statSync(reference);
  const logits = homePath("bench", `${digest(size, mtimeMs, await readText(text), chunks)}.logits`);
  const run = (path: string, ...args: string[]) => {
    note(`Scoring ${basename(path)}`);
    const sizes = ["-c", CHUNK_TOKENS, "-b", CHUNK_TOKENS, "--chunks", chunks];
    return runTool("llama-perplexity", ["-m", path, "-t", usableThreads(), ...sizes, ...args]);
  };
  if (!existsSync(logits)) {
    await writeAtomically(logits, async (to) => {
      await run(reference, "-f", text, "--kl-divergence-base", to);
    });
  }
  return async (path: string): Promise<ScoredFile> => {
    const output = await run(path, "--kl-divergence", "--kl-divergence-base", logits);
    const figures = (label: RegExp) =>
      output.split("\n").find((line) => label.test(line))!.match(/\d+\.\d+/g)!.map(Number);
    const [kl, kl_standard_error] = figures(/^Mean +KLD/);
    const [perplexity_ratio] = figures(/^Mean PPL\(Q\)\/PPL\(base\)/);
    return { bytes: statSync(path).size, kl, kl_standard_error, perplexity_ratio };
  };
}
