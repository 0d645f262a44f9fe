// An encoder as a GGUF file of the architecture `bert`.
import { InputError } from "../../base/errors.ts";
import { writeAll } from "../../base/files.ts";
import { type EncoderModel, type EncoderShape, encoderTensors } from "../../model/encoder.ts";
import { elementCount } from "../../model/transformer.ts";
import { quantize } from "../llama_cpp/quantize.ts";
import { encodeHeader, type Entry, type Metadata } from "./encode.ts";
import type { GgufFile } from "./file.ts";
import { precisionNamed } from "./format.ts";
import { alignUp, DEFAULT_ALIGNMENT, printable } from "./header.ts";
import type { TensorPlace } from "./layout.ts";
import { byteCount, ggmlType } from "./types.ts";

/** A whole tokenizer.json. The file has no other vocabulary, since this one is exact. */
export const TOKENIZER_KEY = "tokenizer.huggingface.json";
/** GGUF has no key for it, and nearly every model has the error function's. */
const TANH_KEY = "lathe.encoder.gelu_tanh";
const LARGEST_F16 = 65504;

/** Matrices and the token table take the precision, or f16 if its blocks do not divide a row. */
export async function writeEncoderGguf(
  path: string,
  { shape, read }: EncoderModel,
  precision: string,
  more: Metadata,
): Promise<void> {
  const { type: typeName, fileType } = precisionNamed(precision);
  const wanted = ggmlType(typeName);
  const tensors = encoderTensors(shape).map(({ name, kind, dims }) => {
    const isExact = kind !== "matrix" && name !== "token_embd.weight";
    const type = isExact ? ggmlType("F32") : dims[1] % wanted.blockSize ? ggmlType("F16") : wanted;
    return { name, dims, type, bytes: byteCount(type, elementCount({ dims })) };
  });
  const byLayer = (key: "heads" | "mlpWidth"): Entry => {
    const values = shape.layers.map((layer) => layer[key]);
    return ["u32", new Set(values).size > 1 ? values : values[0]];
  };
  using file = Deno.createSync(path);
  writeAll(
    file,
    encodeHeader({
      "general.architecture": ["string", "bert"],
      "general.file_type": ["u32", fileType],
      "bert.vocab_size": ["u32", shape.vocabSize],
      "bert.context_length": ["u32", shape.positions],
      "bert.embedding_length": ["u32", shape.width],
      "bert.block_count": ["u32", shape.layers.length],
      "bert.feed_forward_length": byLayer("mlpWidth"),
      "bert.attention.head_count": byLayer("heads"),
      "bert.attention.layer_norm_epsilon": ["f32", shape.normEpsilon],
      "bert.attention.causal": ["bool", false],
      "tokenizer.ggml.model": ["string", "none"],
      "tokenizer.ggml.token_type_count": ["u32", shape.tokenTypes || 1],
      [TANH_KEY]: shape.activation === "gelu_tanh" ? ["bool", true] : undefined,
      ...more,
    }, tensors),
  );
  for (const { name, dims, type, bytes } of tensors) {
    const values = read(name);
    if (values.length !== elementCount({ dims })) {
      throw new RangeError(`${name} does not have the shape [${dims}]`);
    }
    if (type.name !== "F32" && values.some((value) => Math.abs(value) > LARGEST_F16)) {
      throw new InputError(`${name} has a weight that f16 cannot hold: use --precision f32`);
    }
    writeAll(file, await quantize(values, dims.at(-1)!, type));
    writeAll(file, new Uint8Array(alignUp(bytes, DEFAULT_ALIGNMENT) - bytes));
  }
}

export type EncoderReading =
  | { shape: EncoderShape; places: Map<string, TensorPlace>; reason?: undefined }
  | { shape?: undefined; places?: undefined; reason: string };

/** A shape that uses every tensor of the file. Where there is none, `reason` is a clause. */
export function readEncoderLayout(file: GgufFile): EncoderReading {
  const { architecture, metadata } = file;
  if (architecture !== "bert") return { reason: `its architecture is ${printable(architecture)}` };
  if (metadata.get("bert.attention.causal") === true) return { reason: "its attention is causal" };
  const stored = new Map(file.tensors.map((tensor) => [tensor.name, tensor]));
  const width = file.number("embedding_length") ?? 0;
  const rowsOf = (module: string) =>
    elementCount(stored.get(`${module}.weight`) ?? { dims: [0] }) / width;
  const layers = Array.from(
    { length: Math.min(file.number("block_count") ?? 0, stored.size) },
    (_, layer) => {
      const heads = metadata.get("bert.attention.head_count");
      return {
        heads: Number(typeof heads === "object" ? heads.items?.[layer] : heads),
        mlpWidth: rowsOf(`blk.${layer}.ffn_up`),
      };
    },
  );
  const shape: EncoderShape = {
    vocabSize: rowsOf("token_embd"),
    width,
    headWidth: rowsOf("blk.0.attn_q") / layers[0]?.heads,
    positions: rowsOf("position_embd"),
    tokenTypes: rowsOf("token_types"),
    normEpsilon: file.number("attention.layer_norm_epsilon") ?? NaN,
    activation: metadata.get(TANH_KEY) ? "gelu_tanh" : "gelu_erf",
    layers,
  };
  const counts = [shape.vocabSize, shape.headWidth, ...layers.flatMap(Object.values)];
  const isSound = counts.every((count) => Number.isInteger(count) && count > 0) &&
    shape.normEpsilon >= 0 && shape.positions >= file.number("context_length")!;
  if (!isSound) return { reason: "its metadata and its tensors are not those of a plain BERT" };

  const places = new Map<string, TensorPlace>();
  for (const { name, kind, dims } of encoderTensors(shape)) {
    const tensor = stored.get(name);
    if (!tensor) return { reason: `it lacks ${name}` };
    const { path, offset, type } = tensor;
    const [rows, columns = 1] = dims;
    // A table of one row may be stored as a vector.
    if (tensor.dims.at(-1) !== dims.at(-1) || elementCount(tensor) !== rows * columns) {
      return { reason: `its ${name} is [${tensor.dims}], where its metadata calls for [${dims}]` };
    }
    if (kind === "vector" && type.name !== "F32") return { reason: `its ${name} is not in F32` };
    const rowBytes = byteCount(type, columns);
    places.set(name, { path, offset, type, rows, rowBytes, storedRow: (row) => row });
  }
  const extra = file.tensors.find(({ name }) => !places.has(name));
  return extra ? { reason: `it has the extra tensor ${printable(extra.name)}` } : { shape, places };
}
