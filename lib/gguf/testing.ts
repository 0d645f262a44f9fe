import { join } from "node:path";
import { type Checkpoint, openCheckpoint } from "../model/checkpoint.ts";
import { tinyCheckpoint, type TinyName } from "../model/testing.ts";
import type { Weights } from "../model/weights.ts";
import { GGUF_FORMAT } from "./format.ts";
import { writeGguf } from "./write.ts";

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
