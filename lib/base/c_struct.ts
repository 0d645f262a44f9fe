const FIELD_BYTES = { i32: 4, i64: 8, f32: 4, u8: 1, pointer: 8 } as const;
type FieldType = keyof typeof FIELD_BYTES;
type Value = number | boolean | Deno.PointerValue;

export interface Struct<Name extends string> {
  /** For passing it by value. */
  ffi: { struct: FieldType[] };
  byteLength: number;
  fields: Record<Name, FieldType>;
  offsets: Record<Name, number>;
  /** Sets fields of `bytes`, or of a zeroed struct. The caller keeps what pointers refer to alive. */
  fill(values: Partial<Record<Name, Value>>, bytes?: Uint8Array): Uint8Array<ArrayBuffer>;
  /** Whether the given integer fields hold the given values. */
  holds(bytes: Uint8Array, values: Partial<Record<Name, number>>): boolean;
}

/** A C struct on a 64-bit little-endian machine, with its fields in order. */
export function struct<Name extends string>(fields: Record<Name, FieldType>): Struct<Name> {
  const offsets = {} as Record<Name, number>;
  let size = 0;
  for (const name in fields) {
    const bytes = FIELD_BYTES[fields[name]];
    offsets[name] = Math.ceil(size / bytes) * bytes;
    size = offsets[name] + bytes;
  }
  const viewOf = (bytes: Uint8Array) => new DataView(bytes.buffer, bytes.byteOffset);
  const byteLength = Math.ceil(size / 8) * 8;
  return {
    ffi: { struct: Object.values(fields) },
    byteLength,
    fields,
    offsets,
    fill(values, bytes = new Uint8Array(byteLength)) {
      const view = viewOf(bytes);
      for (const name in values) {
        const [type, offset, value] = [fields[name], offsets[name], values[name]];
        if (type === "pointer") {
          view.setBigUint64(offset, Deno.UnsafePointer.value(value as Deno.PointerValue), true);
        } else if (type === "i64") view.setBigInt64(offset, BigInt(value as number), true);
        else if (type === "u8") view.setUint8(offset, Number(value));
        else view[type === "f32" ? "setFloat32" : "setInt32"](offset, Number(value), true);
      }
      return bytes as Uint8Array<ArrayBuffer>;
    },
    holds: (bytes, values) =>
      (Object.keys(values) as Name[]).every((name) =>
        values[name] ===
          viewOf(bytes)[fields[name] === "u8" ? "getUint8" : "getInt32"](offsets[name], true)
      ),
  };
}

export function cString(text: string): Uint8Array<ArrayBuffer> {
  return new TextEncoder().encode(`${text}\0`);
}

export function readCString(pointer: Deno.PointerValue): string {
  return pointer ? Deno.UnsafePointerView.getCString(pointer) : "";
}

export function pointerTo(view: ArrayBufferView): Deno.PointerValue {
  return Deno.UnsafePointer.of(view as Uint8Array<ArrayBuffer>);
}

/** A C array of pointers that ends with NULL. */
export function pointerList(pointers: readonly Deno.PointerValue[]): BigUint64Array<ArrayBuffer> {
  return BigUint64Array.from([...pointers, null], (pointer) => Deno.UnsafePointer.value(pointer));
}
