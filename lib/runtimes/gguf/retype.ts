// Copies a file of any architecture with other types for its matrices, a run of rows at a time.
import { readExactly, writeAll } from "../../base/files.ts";
import { type Matrix, matrix } from "../../math/matrix.ts";
import { elementCount } from "../../model/transformer.ts";
import { dequantize } from "../llama_cpp/quantize.ts";
import { encodeHeader } from "./encode.ts";
import type { GgufFile } from "./file.ts";
import { PRECISION_KEY } from "./format.ts";
import { alignUp, DEFAULT_ALIGNMENT, readHeader, type TensorInFile } from "./header.ts";
import { byteCount, type GgmlType } from "./types.ts";
import { QUANTIZATION_VERSION } from "./write.ts";

/** Bounds the memory that a tensor of hundreds of experts takes. */
const RUN_VALUES = 2 ** 24;
/** What no longer holds for the copy. */
const DROPPED_KEYS = /^(split\.|quantize\.|general\.(alignment|file_type|quantization_version)$)/;

/** The rows of all experts count as those of one matrix. */
export function rowCount({ dims }: TensorInFile): number {
  return elementCount({ dims }) / dims.at(-1)!;
}

export function readRows(tensor: TensorInFile, from: number, to: number): Matrix {
  const values = dequantize(rowBytes(tensor, from, to), tensor.type);
  return matrix(to - from, tensor.dims.at(-1)!, values);
}

function rowBytes({ path, offset, type, dims }: TensorInFile, from: number, to: number) {
  const size = byteCount(type, dims.at(-1)!);
  const bytes = new Uint8Array((to - from) * size);
  using file = Deno.openSync(path);
  readExactly(file, offset + from * size, bytes);
  return bytes;
}

/** The file's tensors with other types. Their places are still the old ones. */
export function retyped(
  { tensors }: GgufFile,
  types: ReadonlyMap<string, GgmlType>,
): TensorInFile[] {
  return tensors.map((tensor) => {
    const type = types.get(tensor.name) ?? tensor.type;
    return { ...tensor, type, bytes: byteCount(type, elementCount(tensor)) };
  });
}

/** The most that `startCopy` writes besides the tensors' own bytes. */
export function overheadBytes(file: GgufFile): number {
  const longestPrecision = "bpw10.125";
  return headerOf(file, file.tensors, longestPrecision).length +
    file.tensors.length * DEFAULT_ALIGNMENT;
}

function headerOf({ paths: [path] }: GgufFile, tensors: TensorInFile[], precision: string) {
  using file = Deno.openSync(path);
  const copied = [...readHeader(path).spans]
    .filter(([key]) => !DROPPED_KEYS.test(key) && key !== PRECISION_KEY)
    .map(([, [start, end]]) => {
      const entry = new Uint8Array(end - start);
      readExactly(file, start, entry);
      return entry;
    });
  return encodeHeader(
    {
      "general.quantization_version": ["u32", QUANTIZATION_VERSION],
      [PRECISION_KEY]: ["string", precision],
    },
    tensors,
    copied,
  );
}

/** Writes all of the copy but the tensors whose type changes, which `fillTensor` must then write. */
export async function startCopy(
  file: GgufFile,
  path: string,
  types: ReadonlyMap<string, GgmlType>,
  precision: string,
): Promise<void> {
  const tensors = retyped(file, types);
  const header = headerOf(file, tensors, precision);
  await Deno.writeFile(path, header);
  await Deno.truncate(
    path,
    tensors.reduce((sum, { bytes }) => sum + alignUp(bytes, DEFAULT_ALIGNMENT), header.length),
  );
  for (const [index, target] of readHeader(path).tensors.entries()) {
    const source = file.tensors[index];
    if (source.type === target.type) {
      await fillTensor(target, (from, to) => rowBytes(source, from, to));
    }
  }
}

/** Writes a tensor in its place, from the bytes of each run of rows. */
export async function fillTensor(
  tensor: TensorInFile,
  bytesOfRows: (from: number, to: number) => Uint8Array | Promise<Uint8Array>,
): Promise<void> {
  using file = Deno.openSync(tensor.path, { write: true });
  file.seekSync(tensor.offset, Deno.SeekMode.Start);
  const [rows, step] = [rowCount(tensor), Math.ceil(RUN_VALUES / tensor.dims.at(-1)!)];
  for (let from = 0; from < rows; from += step) {
    writeAll(file, await bytesOfRows(from, Math.min(rows, from + step)));
  }
}
