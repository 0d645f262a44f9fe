import { InputError } from "../../base/errors.ts";
import { bytesOf, writeAll } from "../../base/files.ts";
import { overlapped } from "../../math/c_kernels.ts";
import type { TensorSpec } from "../../model/block.ts";
import { FAMILIES } from "../../model/families.ts";
import { elementCount, tensorSpecs } from "../../model/transformer.ts";
import type { Weights } from "../../model/weights.ts";
import { encodeHeader, type Metadata } from "./encode.ts";
import { fileTypeOf, PRECISION_KEY } from "./format.ts";
import { alignUp, DEFAULT_ALIGNMENT, type TensorInfo } from "./header.ts";
import { pack } from "./pack.ts";
import { quantize } from "../llama_cpp/quantize.ts";
import { stateShape } from "./shape_metadata.ts";
import { rowOrder, storedAs } from "./storage.ts";
import { byteCount, type GgmlType, ggmlType } from "./types.ts";
import { vocabularyMetadata } from "./vocabulary.ts";

/** GGML_QNT_VERSION. */
export const QUANTIZATION_VERSION = 2;
const LARGEST_F16 = 65504;

/** Writes a file that stock llama.cpp runs. Holds two tensors in memory at a time. */
export async function writeGguf(
  path: string,
  weights: Weights,
  options: { name: string; precision: string; tokenizerFolder: string },
): Promise<void> {
  const { shape } = weights;
  const fileType = fileTypeOf(options.precision);
  const { ropeTensors, queryGain, ...stated } = stateShape(shape);
  const vocabulary = await vocabularyMetadata(options.tokenizerFolder, shape.vocabSize);
  const metadata: Metadata = {
    "general.architecture": ["string", FAMILIES[shape.family].gguf.architecture],
    "general.type": ["string", "model"],
    "general.name": ["string", loadableName(options.name, vocabulary)],
    "general.file_type": fileType === undefined ? undefined : ["u32", fileType],
    "general.quantization_version": ["u32", QUANTIZATION_VERSION],
    [PRECISION_KEY]: fileType === undefined ? ["string", options.precision] : undefined,
    ...stated.metadata,
    ...vocabulary,
  };
  const { tensors, offsets, dataBytes } = layOut(weights, ropeTensors);
  const header = encodeHeader(metadata, tensors);

  using file = await Deno.create(path);
  writeAll(file, header);
  await file.truncate(header.length + dataBytes);
  const write = (name: string, data: Uint8Array) => {
    file.seekSync(header.length + offsets.get(name)!, Deno.SeekMode.Start);
    writeAll(file, data);
  };
  for (const [name, divisors] of ropeTensors) write(name, bytesOf(Float32Array.from(divisors)));
  const encoded = async (spec: TensorSpec) => ({
    name: spec.name,
    bytes: spec.role === "attn_q_norm"
      ? bytesOf(weights.read(spec.name).map((gain) => gain * queryGain))
      : await tensorBytes(weights, spec),
  });
  const isSmall = ({ dims }: TensorSpec) => dims.length === 1;
  // Vectors go last, or they would take a matrix's turn.
  const specs = tensorSpecs(shape).toSorted((a, b) => +isSmall(a) - +isSmall(b));
  for await (const { name, bytes } of overlapped(specs, encoded)) write(name, bytes);
}

/** llama.cpp takes a name with "phi-3" in it for a promise of Phi-3's tokens, and fails without them. */
function loadableName(name: string, vocabulary: Metadata): string {
  const tokens = vocabulary["tokenizer.ggml.tokens"]![1] as string[];
  const keepsPromise = ["<unk>", "<s>", "</s>", "<|endoftext|>"].every((each) =>
    tokens.includes(each)
  );
  return keepsPromise ? name : name.replace(/(phi)-?3/gi, "$1 3");
}

/** The file's tensors, and where in its data each of ours starts. */
function layOut(
  weights: Weights,
  ropeTensors: Map<string, number[]>,
): { tensors: TensorInfo[]; offsets: Map<string, number>; dataBytes: number } {
  const { shape } = weights;
  const parts = tensorSpecs(shape).map((spec) => ({
    spec: spec as Pick<TensorSpec, "name" | "dims">,
    stored: storedAs(shape, spec),
    type: ggmlType(weights.typeOf(spec).name),
  }));
  for (const [name, { length }] of ropeTensors) {
    const spec = { name, dims: [length] };
    parts.push({ spec, stored: { ...spec, firstRow: 0 }, type: ggmlType("F32") });
  }
  const tensors: TensorInfo[] = [];
  const offsets = new Map<string, number>();
  let dataBytes = 0;
  for (const [name, group] of Map.groupBy(parts, ({ stored }) => stored.name)) {
    const [{ type, stored: { dims } }] = group;
    if (group.some((part) => part.type !== type) || dims.at(-1)! % type.blockSize) {
      throw new RangeError(`Cannot store ${name} [${dims}] as ${group.map((p) => p.type.name)}`);
    }
    for (const { spec, stored } of group) {
      offsets.set(spec.name, dataBytes + byteCount(type, stored.firstRow * (spec.dims[1] ?? 1)));
    }
    const bytes = byteCount(type, elementCount({ dims }));
    tensors.push({ name, dims, type, bytes });
    dataBytes += alignUp(bytes, DEFAULT_ALIGNMENT);
  }
  return { tensors, offsets, dataBytes };
}

async function tensorBytes(weights: Weights, spec: TensorSpec): Promise<Uint8Array> {
  const encoded = await weights.encoded?.(spec);
  if (encoded) return encoded;
  const { name, grid } = weights.typeOf(spec);
  const type = ggmlType(name);
  const blocks = grid && await weights.blocks(spec);
  const bytes = blocks ? pack(blocks, type) : await rounded(weights, spec, type);
  if (bytes.length !== byteCount(type, elementCount(spec))) {
    throw new RangeError(`${spec.name} does not have the shape [${spec.dims}]`);
  }
  return reordered(bytes, spec.dims[0], rowOrder(weights.shape, spec));
}

function rounded(weights: Weights, spec: TensorSpec, type: GgmlType): Promise<Uint8Array> {
  const importance = type.blockSize > 1 ? weights.importance(spec) : undefined;
  const values = weights.read(spec.name);
  if (type.name === "F16" && values.some((value) => Math.abs(value) > LARGEST_F16)) {
    throw new InputError(`${spec.name} has a weight that f16 cannot hold: use --precision f32`);
  }
  return quantize(values, spec.dims.at(-1)!, type, importance);
}

/** No block spans two rows. */
function reordered(
  bytes: Uint8Array,
  rows: number,
  storedRow: (row: number) => number,
): Uint8Array {
  if (storedRow(1) === 1) return bytes;
  const rowBytes = bytes.length / rows;
  const result = new Uint8Array(bytes.length);
  for (let row = 0; row < rows; row++) {
    result.set(bytes.subarray(row * rowBytes, (row + 1) * rowBytes), storedRow(row) * rowBytes);
  }
  return result;
}
