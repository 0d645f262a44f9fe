import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { digest } from "../base/files.ts";
import { seededRandom } from "../base/random.ts";
import { FORMATS } from "../runtimes/registry.ts";
import { byteCount, ggmlType } from "../runtimes/gguf/types.ts";
import { expectedLayout } from "../variant/recipe.ts";
import type { Recipe, Variant } from "../variant/variant.ts";
import { SYNTHETIC } from "../measure/rows.ts";
import { writeSyntheticCheckpoint } from "../model/synthetic.ts";
import { elementCount, parameterCount, type Shape, tensorSpecs } from "../model/transformer.ts";
import {
  isPlain,
  type Layout,
  paddedColumns,
  storedBytes,
  SUPERBLOCK,
  type Weights,
} from "../model/weights.ts";

/** A prime, so that no two rows of a matrix start at the same place in the pattern. */
const PATTERN_VALUES = 8191;
const PATTERN_BLOCKS = 31;

/**
 * Writes into `folder` a variant of this shape with meaningless weights, straight from a repeated
 * random pattern. It takes the time and memory that a real one would.
 */
export async function writeSyntheticVariant(
  folder: string,
  name: string,
  shape: Shape,
  recipe: Recipe,
): Promise<void> {
  const weights = patternWeights(expectedLayout(shape, recipe));
  const tokenizerFolder = join(folder, "tokenizer");
  const speck = { model_type: "gpt2", n_embd: 1, n_head: 1, n_layer: 1, n_positions: 1 };
  await mkdir(folder, { recursive: true });
  await writeSyntheticCheckpoint(tokenizerFolder, { ...speck, vocab_size: shape.vocabSize });
  const { runtime, precision } = recipe;
  await FORMATS[runtime].write(folder, weights, { name, precision, tokenizerFolder });
  await Deno.remove(tokenizerFolder, { recursive: true });
}

/** Describes what `writeSyntheticVariant` writes. */
export function syntheticVariant(
  folder: string,
  name: string,
  shape: Shape,
  recipe: Recipe,
): Variant {
  const layout = expectedLayout(shape, recipe);
  const bytes = Math.round(storedBytes(layout.shape, (spec) => layout.types[spec.name]));
  const parameters = parameterCount(layout.shape);
  return {
    id: digest(SYNTHETIC, recipe.runtime, layout),
    path: FORMATS[recipe.runtime].pathIn(folder),
    model: name,
    ...recipe,
    method: SYNTHETIC,
    bytes,
    parameters,
    bits_per_weight: 8 * bytes / parameters,
    layout,
  };
}

function patternWeights({ shape, types }: Layout): Weights {
  const specs = new Map(tensorSpecs(shape).map((spec) => [spec.name, spec]));
  const random = seededRandom(1);
  // Drawn anew for each tensor: ONNX Runtime keeps one copy of equal matrices, and would read less.
  const pattern = (reach: number) =>
    Array.from({ length: PATTERN_VALUES }, () => reach * (2 * random() - 1));
  return {
    shape,
    typeOf: ({ name }) => types[name],
    importance: () => undefined,
    read(name) {
      const spec = specs.get(name)!;
      const result = new Float32Array(elementCount(spec));
      if (spec.kind === "vector") return result.fill(spec.parameter === "weight" ? 1 : 0);
      return tiled(result, pattern(1 / 64));
    },
    async encoded(spec) {
      if (spec.kind === "vector") return;
      const { quantize } = await import("../runtimes/llama_cpp/quantize.ts");
      const type = ggmlType(types[spec.name].name);
      const values = tiled(new Float32Array(PATTERN_BLOCKS * SUPERBLOCK), pattern(1 / 64));
      const blocks = await quantize(values, SUPERBLOCK, type);
      return tiled(new Uint8Array(byteCount(type, elementCount(spec))), blocks);
    },
    blocks(spec) {
      const { grid } = types[spec.name];
      if (!grid || !isPlain(grid)) return Promise.resolve(undefined);
      const count = spec.dims[0] * paddedColumns(spec.dims[1], grid);
      const scales = tiled(
        new Float32Array(count / grid.blockSize),
        pattern(2 ** -8).map(Math.f16round),
      );
      return Promise.resolve({ ...grid, codes: tiled(new Int8Array(count), pattern(7.9)), scales });
    },
  };
}

function tiled<T extends Float32Array | Int8Array | Uint8Array>(
  array: T,
  pattern: number[] | Uint8Array,
): T {
  array.set(pattern.slice(0, array.length));
  for (let filled = pattern.length; filled < array.length; filled *= 2) {
    array.copyWithin(filled, 0, filled);
  }
  return array;
}
