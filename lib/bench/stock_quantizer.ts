import { existsSync } from "node:fs";
import { join } from "node:path";
import { writeAtomically } from "../base/atomic.ts";
import { homePath } from "../base/paths.ts";
import { compile } from "../compress/compile.ts";
import { DEFAULT_CALIBRATION_TOKENS } from "../compress/method.ts";
import { resolveTarget } from "../compress/target.ts";
import type { Variant } from "../compress/variant.ts";
import { causeOfEnd } from "../host/subprocess.ts";
import { defaultText } from "../model/corpus.ts";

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
  const [imatrix, quantize] = ["llama-imatrix", "llama-quantize"].map((name) =>
    join(Deno.env.get("LLAMA_CPP_BIN") ?? "", name)
  );
  if (!Deno.env.get("LLAMA_CPP_BIN") || ![imatrix, quantize].every(existsSync)) return undefined;
  const source = await compile(model, { runtime: "gguf", precision: "f32" });
  const made = async (name: string, write: (scratch: string) => Promise<void>) => {
    const path = homePath("bench", source.id, name);
    if (!existsSync(path)) await writeAtomically(path, write);
    return path;
  };
  const text = await made(
    "text.txt",
    (to) =>
      Deno.writeTextFile(to, defaultText("calibration").slice(0, 8 * DEFAULT_CALIBRATION_TOKENS)),
  );
  const chunks = DEFAULT_CALIBRATION_TOKENS / WINDOW_TOKENS;
  const matrix = await made(
    "imatrix.gguf",
    (to) =>
      run(
        imatrix,
        "-m",
        source.path,
        "-f",
        text,
        "-o",
        to,
        "--output-format",
        "gguf",
        "-c",
        WINDOW_TOKENS,
        "-b",
        WINDOW_TOKENS,
        "--chunks",
        chunks,
        "-t",
        threads,
        "--no-ppl",
      ),
  );
  return await resolveTarget(
    await made(
      `${type}.gguf`,
      (to) => run(quantize, "--imatrix", matrix, source.path, to, type, threads),
    ),
  );
}

async function run(program: string, ...args: (string | number)[]): Promise<void> {
  const result = await new Deno.Command(program, { args: args.map(String) }).output();
  if (!result.success) {
    throw new Error(
      `${program} failed: ${causeOfEnd(result, new TextDecoder().decode(result.stderr))}`,
    );
  }
}
