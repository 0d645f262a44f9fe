import { bytesOf } from "../../base/files.ts";
import { usableThreads } from "../../host/limits.ts";
import { TO_FLOAT_OFFSET } from "./abi.ts";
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

const TO_FLOAT = { parameters: ["buffer", "buffer", "i64"], result: "void" } as const;

/** The values that ggml reads from whole blocks of any type. */
export function dequantize(bytes: Uint8Array<ArrayBuffer>, type: GgmlType): Float32Array {
  const values = new Float32Array(bytes.length / type.blockBytes * type.blockSize);
  if (type.name === "F32") return bytesOf(values).set(bytes), values;
  const traits = new Deno.UnsafePointerView(native().ggml_get_type_traits(type.id)!);
  const toFloat = traits.getPointer<typeof TO_FLOAT>(TO_FLOAT_OFFSET);
  if (!toFloat) throw new RangeError(`${type.name} does not hold weights`);
  new Deno.UnsafeFnPointer(toFloat, TO_FLOAT).call(bytes, values, BigInt(values.length));
  return values;
}
