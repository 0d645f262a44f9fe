import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { type Checkpoint, openCheckpoint } from "../../model/checkpoint.ts";
import { writeSyntheticCheckpoint } from "../../model/synthetic.ts";
import { TINY_CONFIGS, tinyCheckpoint, type TinyName } from "../../model/testing.ts";
import type { Weights } from "../../model/weights.ts";
import { GGUF_FORMAT } from "./format.ts";
import { writeGguf } from "./write.ts";

/** The tiny llama in q4, as the first release wrote it and llama-gguf-split then cut it in two. */
export const SAMPLE_SPLITS = [1, 2].map((number) =>
  fileURLToPath(new URL(`testdata/tiny-Q4_0-0000${number}-of-00002.gguf`, import.meta.url))
);

/** Writes a checkpoint into `folder` with ggml's rounding, or as `changes` says. Gives the path. */
export async function plainGguf(
  checkpoint: Checkpoint,
  folder: string,
  precision = "f32",
  changes: Partial<Weights> = {},
): Promise<string> {
  const { shape, read } = { ...checkpoint, ...changes };
  const path = join(folder, `${shape.family}-${precision}.gguf`);
  await writeGguf(path, {
    shape,
    read,
    typeOf: (spec) => GGUF_FORMAT.typeOf(shape, precision, spec),
    blocks: () => Promise.resolve(undefined),
    importance: () => undefined,
    ...changes,
  }, { name: "test", precision, tokenizerFolder: checkpoint.folder });
  return path;
}

export async function tinyGguf(folder: string, name: TinyName, precision = "f32"): Promise<string> {
  return plainGguf(await openCheckpoint(await tinyCheckpoint(folder, name)), folder, precision);
}

/** A tiny checkpoint under `folder`, with some fields of its config changed. */
export async function variedCheckpoint(
  folder: string,
  name: TinyName,
  changes: Record<string, unknown>,
): Promise<Checkpoint> {
  await writeSyntheticCheckpoint(join(folder, name), { ...TINY_CONFIGS[name], ...changes });
  return await openCheckpoint(join(folder, name));
}
