/** What the pruning and quantization benchmarks share. */
import { writeTextAtomically } from "../../../lib/base/atomic.ts";
import { digest, readText } from "../../../lib/base/files.ts";
import { homePath, userPath } from "../../../lib/base/paths.ts";
import { usableThreads } from "../../../lib/host/limits.ts";
import type { Compressed } from "../../../lib/site/benchmarks.ts";
import type { Variant } from "../../../lib/variant/variant.ts";
import { benchCommand, wholeNumber } from "../../cli.ts";

export const GPT2 = "openai-community/gpt2";

export interface CompressionOptions {
  /** The path of WikiText-2's raw test split. Its first half is scored, and its second calibrates. */
  wikitext: string;
  /** For scoring, which is not timed. */
  threads: number;
}

export function compressionCommand(name: string, description: string) {
  return benchCommand(name, description, `bench ${name} --wikitext wikitext2-test.txt`)
    .requiredOption("--wikitext <file>", "WikiText-2's raw test split")
    .option("--threads <n>", "threads for scoring", wholeNumber(), usableThreads());
}

export function made({ model, runtime, precision, method, bytes }: Variant): Compressed {
  return { model, runtime, precision, method, bytes };
}

export async function halves(path: string): Promise<string[]> {
  const text = await readText(userPath(path));
  const parts = [text.slice(0, text.length >> 1), text.slice(text.length >> 1)];
  return await Promise.all(parts.map(async (part) => {
    const saved = homePath("bench", `${digest(part)}.txt`);
    await writeTextAtomically(saved, part);
    return saved;
  }));
}
