import { existsSync } from "node:fs";
import { writeAtomically } from "../../../lib/base/atomic.ts";
import { homePath } from "../../../lib/base/paths.ts";
import { DEFAULT_CALIBRATION_TOKENS } from "../../../lib/compress/method.ts";
import { defaultText } from "../../../lib/model/corpus.ts";
import { compile } from "../../../lib/variant/compile.ts";
import { resolveTarget } from "../../../lib/variant/target.ts";
import type { Variant } from "../../../lib/variant/variant.ts";
import { llamaTool, runTool } from "./llama_tools.ts";

const WINDOW_TOKENS = 1024;

/**
 * A model as llama-quantize makes it, with an importance matrix from as much of the same text as
 * Lathe calibrates on. Gives nothing unless `LLAMA_CPP_BIN` holds the tools.
 */
export async function stockQuantized(
  model: string,
  type: string,
  threads: number,
): Promise<Variant | undefined> {
  if (!llamaTool("llama-imatrix") || !llamaTool("llama-quantize")) return undefined;
  const source = await compile(model, { runtime: "gguf", precision: "f32" });
  const text = defaultText("calibration").slice(0, 8 * DEFAULT_CALIBRATION_TOKENS);
  const made = async (name: string, write: (scratch: string) => Promise<unknown>) => {
    const path = homePath("bench", source.id, name);
    if (!existsSync(path)) await writeAtomically(path, async (to) => void await write(to));
    return path;
  };
  const textPath = await made("text.txt", (to) => Deno.writeTextFile(to, text));
  const chunks = DEFAULT_CALIBRATION_TOKENS / WINDOW_TOKENS;
  const matrix = await made("imatrix.gguf", (to) =>
    runTool("llama-imatrix", [
      ...["-m", source.path, "-f", textPath, "-o", to, "--output-format", "gguf", "--no-ppl"],
      ...["-c", WINDOW_TOKENS, "-b", WINDOW_TOKENS, "--chunks", chunks, "-t", threads],
    ]));
  const quantize = (to: string) =>
    runTool("llama-quantize", ["--imatrix", matrix, source.path, to, type, threads]);
  return await resolveTarget(await made(`${type}.gguf`, quantize));
}
