import { mkdir, mkdtemp, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { InputError } from "../../lib/base/errors.ts";
import { userPath } from "../../lib/base/paths.ts";
import { seededRandom } from "../../lib/base/random.ts";
import { formatBytes } from "../../lib/base/units.ts";
import type { TensorSpec } from "../../lib/model/block.ts";
import { shapeFromConfig } from "../../lib/model/config.ts";
import { GEMMA4_E2B, QWEN3_5_2B } from "../../lib/model/published.ts";
import { writeSyntheticTokenizer } from "../../lib/model/synthetic.ts";
import { elementCount, modelSpec, parameterCount } from "../../lib/model/transformer.ts";
import { GGUF_FORMAT } from "../../lib/runtimes/gguf/format.ts";
import { byteCount, type GgmlType, ggmlType } from "../../lib/runtimes/gguf/types.ts";
import { writeGguf } from "../../lib/runtimes/gguf/write.ts";
import { quantize } from "../../lib/runtimes/llama_cpp/quantize.ts";
import { benchCommand, publish } from "../cli.ts";

const MODELS = new Map<string, object>([["Qwen3.5-2B", QWEN3_5_2B], ["Gemma-4-E2B", GEMMA4_E2B]]);
const PRECISION = "q4_k_m";
/** Rounding billions of weights would take minutes, so matrices are made of pieces of so many. */
const POOL_VALUES = 2 ** 21;
const PIECE_VALUES = 256;

export default benchCommand(
  "random_model",
  "Write a Q4_K_M file with random weights in a published model's shapes, for `bench engine`",
  "bench random_model Qwen3.5-2B random-Qwen3.5-2B-Q4_K_M.gguf",
)
  .argument("<model>", [...MODELS.keys()].join(" or "))
  .argument("<file>", "the file to write")
  .action(async (name: string, file: string, flags) => {
    const config = MODELS.get(name);
    if (!config) {
      throw new InputError(
        `There are no shapes of ${name}: use ${[...MODELS.keys()].join(" or ")}`,
      );
    }
    const [shape, path, random] = [shapeFromConfig(config, name), userPath(file), seededRandom(1)];
    const typeOf = (spec: TensorSpec) => GGUF_FORMAT.typeOf(shape, PRECISION, spec);
    const values = Float32Array.from({ length: POOL_VALUES }, () => 0.07 * (random() - 0.5));
    const pools = new Map<GgmlType, Promise<Uint8Array>>();

    async function encoded(spec: TensorSpec): Promise<Uint8Array | undefined> {
      if (spec.kind === "vector" || spec.kind === "filter") return undefined;
      const type = ggmlType(typeOf(spec).name);
      const pool = await pools.getOrInsertComputed(
        type,
        () => quantize(values, PIECE_VALUES, type),
      );
      const [bytes, size] = [
        new Uint8Array(byteCount(type, elementCount(spec))),
        byteCount(type, PIECE_VALUES),
      ];
      for (let at = 0; at < bytes.length; at += size) {
        const from = size * Math.floor(random() * POOL_VALUES / PIECE_VALUES);
        bytes.set(pool.subarray(from, from + size), at);
      }
      return bytes;
    }

    function read(tensor: string): Float32Array {
      const spec = modelSpec(shape).tensors.get(tensor)!;
      const centre = spec.role === "ssm_a" ? -0.5 : spec.kind === "filter" ? 0 : 1;
      return Float32Array.from(
        { length: elementCount(spec) },
        () => centre + 0.5 * (random() - 0.5),
      );
    }

    await mkdir(dirname(path), { recursive: true });
    await using cleanUp = new AsyncDisposableStack();
    const tokenizerFolder = cleanUp.adopt(
      await mkdtemp(join(dirname(path), "tokenizer-")),
      (folder) => rm(folder, { recursive: true }),
    );
    await writeSyntheticTokenizer(tokenizerFolder, shape.vocabSize);
    const uncalibrated = { blocks: () => Promise.resolve(undefined), importance: () => undefined };
    await writeGguf(path, { shape, read, typeOf, encoded, ...uncalibrated }, {
      name: `Random weights in the shapes of ${name}`,
      precision: PRECISION,
      tokenizerFolder,
    });
    const result = { path, parameters: parameterCount(shape), bytes: (await Deno.stat(path)).size };
    await publish(flags, result, ({ bytes }) => `Wrote ${path}, ${formatBytes(bytes)}`);
  });
