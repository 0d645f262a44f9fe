import { InputError } from "../../base/errors.ts";
import { bytesOf, writeAll } from "../../base/files.ts";
import type { TensorSpec } from "../../model/block.ts";
import { FAMILIES } from "../../model/families.ts";
import { elementCount, type Shape, tensorSpecs } from "../../model/transformer.ts";
import type { Weights } from "../../model/weights.ts";
import { encodeHeader, type Metadata } from "./encode.ts";
import { fileTypeOf, GGUF_FORMAT, PRECISION_KEY } from "./format.ts";
import { alignUp, DEFAULT_ALIGNMENT, type TensorInfo } from "./header.ts";
import { pack, quantize } from "../llama_cpp/quantize.ts";
import { rowOrder, storedAs } from "./layout.ts";
import { byteCount, type GgmlType, ggmlType } from "./types.ts";
import { vocabularyMetadata } from "./vocabulary.ts";

const ROPE_DIVISORS = "rope_freqs.weight";
/** GGML_QNT_VERSION. */
const QUANTIZATION_VERSION = 2;

/** Writes a file that stock llama.cpp runs. Holds one tensor in memory at a time. */
export async function writeGguf(
  path: string,
  weights: Weights,
  options: { name: string; precision: string; tokenizerFolder: string },
): Promise<void> {
  const { shape } = weights;
  const fileType = fileTypeOf(options.precision);
  const metadata: Metadata = {
    "general.architecture": ["string", FAMILIES[shape.family].gguf.architecture],
    "general.type": ["string", "model"],
    "general.name": ["string", options.name],
    "general.file_type": fileType === undefined ? undefined : ["u32", fileType],
    "general.quantization_version": ["u32", QUANTIZATION_VERSION],
    [PRECISION_KEY]: fileType === undefined ? ["string", options.precision] : undefined,
    ...shapeMetadata(shape),
    ...await vocabularyMetadata(options.tokenizerFolder, shape.vocabSize),
  };
  const { tensors, offsets, dataBytes } = layOut(weights);
  const header = encodeHeader(metadata, tensors);

  using file = await Deno.create(path);
  writeAll(file, header);
  await file.truncate(header.length + dataBytes);
  const write = (name: string, data: Uint8Array) => {
    file.seekSync(header.length + offsets.get(name)!, Deno.SeekMode.Start);
    writeAll(file, data);
  };
  if (offsets.has(ROPE_DIVISORS)) {
    write(ROPE_DIVISORS, bytesOf(Float32Array.from(shape.rope!.frequencyDivisors!)));
  }
  for (const spec of tensorSpecs(shape)) write(spec.name, await tensorBytes(weights, spec));
}

/** The file's tensors, and where in its data each of ours starts. */
function layOut(
  weights: Weights,
): { tensors: TensorInfo[]; offsets: Map<string, number>; dataBytes: number } {
  const { shape } = weights;
  const parts = tensorSpecs(shape).map((spec) => ({
    name: spec.name,
    stored: storedAs(shape, spec).name,
    dims: spec.dims,
    type: ggmlType(weights.typeOf(spec).name),
  }));
  if (shape.rope?.frequencyDivisors && !linearFactor(shape)) {
    const dims = [shape.headWidth / 2];
    parts.push({ name: ROPE_DIVISORS, stored: ROPE_DIVISORS, dims, type: ggmlType("F32") });
  }
  const tensors: TensorInfo[] = [];
  const offsets = new Map<string, number>();
  let dataBytes = 0;
  for (const [name, group] of Map.groupBy(parts, (part) => part.stored)) {
    const [{ type, dims: [rows, ...inner], dims }] = group;
    if (group.some((part) => part.type !== type) || dims.at(-1)! % type.blockSize) {
      throw new RangeError(`Cannot store ${name} [${dims}] as ${group.map((p) => p.type.name)}`);
    }
    const partBytes = byteCount(type, elementCount({ dims }));
    group.forEach((part, index) => offsets.set(part.name, dataBytes + index * partBytes));
    const bytes = group.length * partBytes;
    tensors.push({ name, dims: [group.length * rows, ...inner], type, bytes });
    dataBytes += alignUp(bytes, DEFAULT_ALIGNMENT);
  }
  return { tensors, offsets, dataBytes };
}

async function tensorBytes(weights: Weights, spec: TensorSpec): Promise<Uint8Array> {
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
  return quantize(weights.read(spec.name), spec.dims.at(-1)!, type, importance);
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

function shapeMetadata(shape: Shape): Metadata {
  const { layers, width, headWidth, rope } = shape;
  const { gguf: { architecture }, norm } = FAMILIES[shape.family];
  const [{ heads, kvHeads, mlpWidth }] = layers;
  const refuse = (what: string) => {
    throw new InputError(`llama.cpp's ${architecture} loader ${what}: use --runtime onnx`);
  };
  const uneven = (layer: Shape["layers"][0]) =>
    layer.heads !== heads || layer.kvHeads !== kvHeads || layer.mlpWidth !== mlpWidth;
  if (layers.some(uneven)) refuse("needs all layers to have one shape");
  if (heads * headWidth !== width && !GGUF_FORMAT.prunesHeads(shape)) {
    refuse(`needs heads that add up to the width ${width}, not ${heads} of ${headWidth}`);
  }
  const factor = linearFactor(shape);
  if (rope?.frequencyDivisors && !factor && architecture !== "llama") {
    refuse("has no llama3 rope scaling");
  }
  // None of these loaders slides a window, and within the window there is no need to.
  const windows = layers.map((layer) => layer.windowTokens ?? Infinity);
  const entries: Metadata = {
    "context_length": ["u32", Math.min(shape.contextTokens, ...windows)],
    "vocab_size": ["u32", shape.vocabSize],
    "embedding_length": ["u32", width],
    "block_count": ["u32", layers.length],
    "feed_forward_length": ["u32", mlpWidth],
    "attention.head_count": ["u32", heads],
    "attention.head_count_kv": ["u32", kvHeads],
    "attention.key_length": ["u32", headWidth],
    "attention.value_length": ["u32", headWidth],
    [`attention.layer_norm_${norm === "rms" ? "rms_" : ""}epsilon`]: ["f32", shape.normEpsilon],
    "rope.dimension_count": rope && ["u32", headWidth],
    "rope.freq_base": rope && ["f32", rope.theta],
    "rope.scaling.type": factor ? ["string", "linear"] : undefined,
    "rope.scaling.factor": factor ? ["f32", factor] : undefined,
  };
  return Object.fromEntries(
    Object.entries(entries).map(([key, entry]) => [`${architecture}.${key}`, entry]),
  );
}

/** The one divisor of all rotary frequencies, where there is just one. */
function linearFactor({ rope }: Shape): number | undefined {
  const [first, ...others] = rope?.frequencyDivisors ?? [];
  return others.every((divisor) => divisor === first) ? first : undefined;
}
