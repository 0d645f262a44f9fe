import { bytesOf } from "../../base/files.ts";
import { usableThreads } from "../../host/limits.ts";
import type { Blocks } from "../../model/weights.ts";
import { native } from "./native.ts";
import { byteCount, type GgmlType } from "../gguf/types.ts";

/** Large enough to hide the cost of a call, and small enough to keep every thread busy. */
const VALUES_PER_CALL = 2 ** 19;

/** Rounds rows of `columns` values with ggml's own quantizer, on all cores. */
export async function quantize(
  values: Float32Array,
  columns: number,
  type: GgmlType,
  importance?: Float32Array,
): Promise<Uint8Array> {
  if (type.name === "F32") return bytesOf(values);
  if (importance && importance.length !== columns) {
    throw new RangeError(`Got ${importance.length} importances for rows of ${columns} values`);
  }
  const bytes = new Uint8Array(byteCount(type, values.length));
  const rows = values.length / columns;
  const rowsPerCall = Math.ceil(VALUES_PER_CALL / columns);
  let nextRow = 0;
  async function work(): Promise<void> {
    while (nextRow < rows) {
      const first = nextRow;
      nextRow = Math.min(rows, first + rowsPerCall);
      await native().ggml_quantize_chunk(
        type.id,
        values as Float32Array<ArrayBuffer>,
        bytes,
        BigInt(first * columns),
        BigInt(nextRow - first),
        BigInt(columns),
        importance as Float32Array<ArrayBuffer> ?? null,
      );
    }
  }
  await Promise.all(Array.from({ length: usableThreads() }, work));
  return bytes;
}

/**
 * Lays out Q4_0, Q5_0 or Q8_0. A block starts with its scale in f16. Below 8 bits, codes are offset
 * to be unsigned, values `i` and `i + 16` share a byte, and fifth bits come first, as one word.
 */
export function pack({ bits, blockSize, codes, scales }: Blocks, type: GgmlType): Uint8Array {
  if (blockSize !== type.blockSize || 2 + bits * blockSize / 8 !== type.blockBytes) {
    throw new RangeError(`${type.name} cannot hold ${bits} bits in blocks of ${blockSize}`);
  }
  const bytes = new Uint8Array(scales.length * type.blockBytes);
  const view = new DataView(bytes.buffer);
  const zero = 1 << (bits - 1);
  for (let block = 0; block < scales.length; block++) {
    const [from, to] = [block * 32, block * type.blockBytes];
    view.setFloat16(to, scales[block], true);
    if (bits === 8) {
      for (let i = 0; i < 32; i++) bytes[to + 2 + i] = codes[from + i];
      continue;
    }
    const nibbles = to + type.blockBytes - 16;
    let fifthBits = 0;
    for (let i = 0; i < 16; i++) {
      const low = codes[from + i] + zero;
      const high = codes[from + i + 16] + zero;
      bytes[nibbles + i] = (low & 15) | (high & 15) << 4;
      fifthBits |= (low >> 4) << i | (high >> 4) << (i + 16);
    }
    if (bits === 5) view.setInt32(to + 2, fifthBits, true);
  }
  return bytes;
}
