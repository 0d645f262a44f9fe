// Reads and writes the safetensors format.
import { Buffer } from "node:buffer";
import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { readExactly, writeAll } from "../base/files.ts";
import { checkOnce } from "./file_hash.ts";
import { elementCount } from "./transformer.ts";
import { refuseZeros } from "./zeros.ts";

export type FloatType = "F32" | "F16" | "BF16";
const FLOAT_BYTES: Record<string, number> = { F32: 4, F16: 2, BF16: 2 };
/** The format's own limit. */
const MAX_HEADER_BYTES = 100_000_000;
const PIECE_BYTES = 2 ** 22;

export interface StoredTensor {
  name: string;
  path: string;
  dtype: string;
  dims: number[];
  offsetBytes: number;
  bytes: number;
}

const count = z.number().int().nonnegative();
const ENTRY = z.object({
  dtype: z.string(),
  shape: z.array(count),
  data_offsets: z.tuple([count, count]),
});

/** Lists a file's tensors, having checked that they tile its data exactly. Reads no weights. */
export function listTensors(path: string): StoredTensor[] {
  const fail = (fault: string): never => {
    throw new InputError(`${path} is not a sound safetensors file: ${fault}`);
  };
  using file = Deno.openSync(path);
  const fileBytes = file.statSync().size;
  if (fileBytes < 8) fail(`it is cut off at ${fileBytes} bytes`);
  const length = new BigUint64Array(1);
  readExactly(file, 0, length);
  const headerBytes = Number(length[0]);
  if (headerBytes > MAX_HEADER_BYTES) fail(`its header claims ${length[0]} bytes`);
  if (8 + headerBytes > fileBytes) fail("it is cut off inside its header");
  const header = new Uint8Array(headerBytes);
  readExactly(file, 8, header);

  let entries: [string, unknown][] = [];
  try {
    entries = Object.entries(JSON.parse(new TextDecoder().decode(header)));
  } catch {
    fail("its header is not a JSON object");
  }
  const tensors = entries.filter(([name]) => name !== "__metadata__").map(([name, entry]) => ({
    name,
    ...ENTRY.safeParse(entry).data ?? fail(`the header entry of ${name} is malformed`),
  })).sort((a, b) =>
    a.data_offsets[0] - b.data_offsets[0] || a.data_offsets[1] - b.data_offsets[1]
  );

  let dataBytes = 0;
  for (const { name, dtype, shape, data_offsets: [start, end] } of tensors) {
    if (start !== dataBytes || end < start) fail(`${name} overlaps another tensor or leaves a gap`);
    const neededBytes = elementCount({ dims: shape }) * FLOAT_BYTES[dtype];
    if (Object.hasOwn(FLOAT_BYTES, dtype) && neededBytes !== end - start) {
      fail(`${name} holds ${end - start} bytes where ${dtype} [${shape}] needs ${neededBytes}`);
    }
    dataBytes = end;
  }
  const expectedBytes = 8 + headerBytes + dataBytes;
  if (fileBytes < expectedBytes) fail(`it is cut off at ${fileBytes} of ${expectedBytes} bytes`);
  if (fileBytes > expectedBytes) fail(`it has ${fileBytes - expectedBytes} bytes too many`);
  return tensors.map(({ name, dtype, shape, data_offsets: [start, end] }) => (
    { name, path, dtype, dims: shape, offsetBytes: 8 + headerBytes + start, bytes: end - start }
  ));
}

/** The tensors of files that are to run. The first time, it reads all the weights. */
export async function wholeTensors(paths: readonly string[]): Promise<StoredTensor[]> {
  const tensors = paths.flatMap(listTensors);
  const weights = tensors.filter(({ dtype }) => isFloatType(dtype)).map((tensor) => ({
    ...tensor,
    offset: tensor.offsetBytes,
    rowBytes: (tensor.dims.at(-1) ?? 1) * FLOAT_BYTES[tensor.dtype],
  }));
  await checkOnce("zeros", paths, () => refuseZeros(weights));
  return tensors;
}

export function isFloatType(dtype: string): dtype is FloatType {
  return Object.hasOwn(FLOAT_BYTES, dtype);
}

export function readTensor(tensor: StoredTensor): Float32Array {
  using file = Deno.openSync(tensor.path);
  const values = new Float32Array(elementCount(tensor));
  if (tensor.dtype === "F32") {
    readExactly(file, tensor.offsetBytes, values);
    return values;
  }
  // Widening in place, from the upper half of the buffer, spares a second copy of the tensor.
  const halves = new Uint16Array(values.buffer, 2 * values.length);
  readExactly(file, tensor.offsetBytes, halves);
  if (tensor.dtype === "BF16") {
    widenBf16(halves, new Int32Array(values.buffer));
  } else {
    const floats = new Float16Array(values.buffer, 2 * values.length);
    for (let i = 0; i < values.length; i++) values[i] = floats[i];
  }
  return values;
}

/** Apart, so that it is compiled once and not anew in the middle of each loop. */
function widenBf16(halves: Uint16Array, bits: Int32Array): void {
  let i = 0;
  for (const end = halves.length - 3; i < end; i += 4) {
    const a = halves[i], b = halves[i + 1], c = halves[i + 2], d = halves[i + 3];
    bits[i] = a << 16, bits[i + 1] = b << 16, bits[i + 2] = c << 16, bits[i + 3] = d << 16;
  }
  for (; i < halves.length; i++) bits[i] = halves[i] << 16;
}

/** Compares in pieces, and stops at the first that differs. */
export function haveSameBytes(a: StoredTensor, b: StoredTensor): boolean {
  if (a.dtype !== b.dtype || `${a.dims}` !== `${b.dims}`) return false;
  const piece = ({ path, offsetBytes }: StoredTensor, start: number) => {
    using file = Deno.openSync(path);
    const bytes = Buffer.allocUnsafe(Math.min(PIECE_BYTES, a.bytes - start));
    readExactly(file, offsetBytes + start, bytes);
    return bytes;
  };
  for (let start = 0; start < a.bytes; start += PIECE_BYTES) {
    if (!piece(a, start).equals(piece(b, start))) return false;
  }
  return true;
}

/** Asks for one tensor at a time. BF16 is truncated, not rounded. */
export function writeSafetensors(
  path: string,
  tensors: readonly { name: string; dims: number[]; values: () => Float32Array }[],
  dtype: FloatType = "F32",
): void {
  let dataBytes = 0;
  const entries = tensors.map(({ name, dims }) => {
    const start = dataBytes;
    dataBytes += elementCount({ dims }) * FLOAT_BYTES[dtype];
    return [name, { dtype, shape: dims, data_offsets: [start, dataBytes] }];
  });
  const json = JSON.stringify({ __metadata__: { format: "pt" }, ...Object.fromEntries(entries) });
  const header = new TextEncoder().encode(json.padEnd(Math.ceil(json.length / 8) * 8));
  using file = Deno.createSync(path);
  writeAll(file, BigUint64Array.of(BigInt(header.length)));
  writeAll(file, header);
  for (const tensor of tensors) writeAll(file, narrow(tensor.values(), dtype));
}

function narrow(values: Float32Array, dtype: FloatType): ArrayBufferView {
  if (dtype === "F32") return values;
  if (dtype === "F16") return new Float16Array(values);
  const bits = new Uint32Array(values.buffer, values.byteOffset, values.length);
  const halves = new Uint16Array(values.length);
  for (let i = 0; i < halves.length; i++) halves[i] = bits[i] >>> 16;
  return halves;
}
