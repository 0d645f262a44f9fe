import { Buffer } from "node:buffer";
import { alignUp, DEFAULT_ALIGNMENT, MAGIC, VALUE_BYTES, VALUE_TYPES, VERSION } from "./header.ts";
import type { TensorInfo } from "./header.ts";

type NumberType = keyof typeof WRITERS;
export type Entry =
  | [type: NumberType, value: number | readonly number[]]
  | [type: "bool", value: boolean | readonly boolean[]]
  | [type: "string", value: string | readonly string[]];

/** Keys without a value are left out. */
export type Metadata = Record<string, Entry | undefined>;

const WRITERS = {
  u16: "writeUInt16LE",
  u32: "writeUInt32LE",
  i32: "writeInt32LE",
  f32: "writeFloatLE",
} as const;

/**
 * All of a GGUF file before its data, where the tensors follow in order, each one padded.
 * @param copied Keys with their values, as another file holds them.
 */
export function encodeHeader(
  metadata: Metadata,
  tensors: readonly TensorInfo[],
  copied: readonly Uint8Array[] = [],
): Uint8Array {
  let buffer = Buffer.alloc(2 ** 16);
  let length = 0;
  const reserve = (bytes: number) => {
    if (length + bytes > buffer.length) buffer = Buffer.concat([buffer], 2 * (length + bytes));
    return (length += bytes) - bytes;
  };
  const put = (type: Entry[0] | "u64", value: unknown): void => {
    const bytes = type === "string" ? Buffer.byteLength(value as string) : VALUE_BYTES[type];
    if (type === "string") put("u64", bytes);
    const at = reserve(bytes);
    if (type === "string") buffer.write(value as string, at);
    else if (type === "u64") buffer.writeBigUInt64LE(BigInt(value as number), at);
    else if (type === "bool") buffer[at] = Number(value);
    else buffer[WRITERS[type]](value as number, at);
  };

  const entries = Object.entries(metadata).filter(([, entry]) => entry) as [string, Entry][];
  buffer.write(MAGIC, reserve(MAGIC.length));
  put("u32", VERSION);
  put("u64", tensors.length);
  put("u64", copied.length + entries.length);
  for (const entry of copied) {
    const at = reserve(entry.length);
    buffer.set(entry, at);
  }
  for (const [key, [type, value]] of entries) {
    put("string", key);
    if (Array.isArray(value)) put("u32", VALUE_TYPES.indexOf("array"));
    put("u32", VALUE_TYPES.indexOf(type));
    if (Array.isArray(value)) put("u64", value.length);
    for (const item of [value].flat()) put(type, item);
  }
  let offset = 0;
  for (const { name, dims, type, bytes } of tensors) {
    put("string", name);
    put("u32", dims.length);
    for (const size of dims.toReversed()) put("u64", size);
    put("u32", type.id);
    put("u64", offset);
    offset += alignUp(bytes, DEFAULT_ALIGNMENT);
  }
  reserve(alignUp(length, DEFAULT_ALIGNMENT) - length);
  return buffer.subarray(0, length);
}
