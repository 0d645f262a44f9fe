import { InputError, messageOf } from "../../base/errors.ts";
import { readExactly } from "../../base/files.ts";
import { byteCount, GGML_TYPES, type GgmlType } from "./types.ts";

/** In the order of `enum gguf_type`, with the least bytes that a value takes. */
export const VALUE_BYTES = {
  u8: 1,
  i8: 1,
  u16: 2,
  i16: 2,
  u32: 4,
  i32: 4,
  f32: 4,
  bool: 1,
  string: 8,
  array: 12,
  u64: 8,
  i64: 8,
  f64: 8,
};
export type ValueType = keyof typeof VALUE_BYTES;
export const VALUE_TYPES = Object.keys(VALUE_BYTES) as ValueType[];
export const MAGIC = "GGUF";
export const VERSION = 3;
export const DEFAULT_ALIGNMENT = 32;

const MAX_HEADER_BYTES = 256 * 2 ** 20;
const MAX_ENTRIES = 2 ** 17;
/** Longer arrays are vocabularies, which llama.cpp reads. They are checked and skipped. */
const MAX_KEPT_ITEMS = 1024;

type Scalar = number | boolean | string;
export type Value = Scalar | { length: number; items?: Scalar[] };

export interface TensorInfo {
  name: string;
  /** Outermost first, as in Transformers. The file has them the other way round. */
  dims: number[];
  type: GgmlType;
  bytes: number;
}

export interface TensorInFile extends TensorInfo {
  path: string;
  /** In bytes, from the start of the file. */
  offset: number;
}

export interface Header {
  metadata: Map<string, Value>;
  /** Where each key starts in the file, and where its value ends. */
  spans: Map<string, [number, number]>;
  tensors: TensorInFile[];
  fileBytes: number;
}

/** Reads one file's header, holding every length against the file's size before it is used. */
export function readHeader(path: string): Header {
  using file = open(path);
  const reader: Reader = new Reader(file, path);
  if (!reader.takeMagic()) {
    throw new InputError(`${path} is not a GGUF file: ${whatElse(reader)}`);
  }
  const version = reader.scalar("u32") as number;
  if (version && version % 2 ** 16 === 0) reader.fail("it is big-endian, and this machine is not");
  if (version < 2 || version > VERSION) {
    throw new InputError(`${path} has GGUF version ${version}, and Lathe reads 2 and ${VERSION}`);
  }
  const tensorCount = reader.count("tensors", 24);
  const keyCount = reader.count("metadata keys", 13);
  if (tensorCount + keyCount > MAX_ENTRIES) {
    reader.fail(`it lists ${tensorCount + keyCount} tensors and keys, over ${MAX_ENTRIES}`);
  }

  const metadata = new Map<string, Value>();
  const spans: Header["spans"] = new Map();
  for (let i = 0; i < keyCount; i++) {
    const start = reader.offset;
    reader.place = "a metadata key";
    const key = reader.scalar("string") as string;
    reader.place = printable(key);
    if (metadata.has(key)) reader.fail(`it has the key ${reader.place} twice`);
    metadata.set(key, reader.value());
    spans.set(key, [start, reader.offset]);
  }
  const alignment = metadata.get("general.alignment") ?? DEFAULT_ALIGNMENT;
  if (typeof alignment !== "number" || alignment < 1 || !Number.isInteger(Math.log2(alignment))) {
    reader.fail(`its alignment is ${JSON.stringify(alignment)}, which is not a power of two`);
  }

  const tensors: TensorInFile[] = [];
  let [nextOffset, dataBytes] = [0, 0];
  for (let i = 0; i < tensorCount; i++) {
    const tensor = readTensorInfo(reader);
    const offset = reader.scalar("u64");
    if (offset !== nextOffset) {
      reader.fail(`${reader.place} starts at byte ${offset} of the data, not at ${nextOffset}`);
    }
    dataBytes = nextOffset + tensor.bytes;
    nextOffset = alignUp(dataBytes, alignment);
    tensors.push({ ...tensor, path, offset });
  }
  const dataStart = alignUp(reader.offset, alignment);
  for (const tensor of tensors) tensor.offset += dataStart;
  const neededBytes = dataBytes && dataStart + dataBytes;
  if (reader.fileBytes < neededBytes) {
    reader.fail(`it is cut off at ${reader.fileBytes} of ${neededBytes} bytes`);
  }
  return { metadata, spans, tensors, fileBytes: reader.fileBytes };
}

export function startsWithMagic(path: string): boolean {
  using file = open(path);
  return new Reader(file, path).takeMagic();
}

export function alignUp(size: number, multiple: number): number {
  return Math.ceil(size / multiple) * multiple;
}

function readTensorInfo(reader: Reader): TensorInfo {
  reader.place = "a tensor's name";
  const name = reader.scalar("string") as string;
  reader.place = `tensor ${printable(name)}`;
  const rank = reader.scalar("u32") as number;
  if (rank < 1 || rank > 4) reader.fail(`${reader.place} has ${rank} dimensions, not 1 to 4`);
  const dims = Array.from({ length: rank }, () => reader.scalar("u64") as number).reverse();
  const id = reader.scalar("u32");
  const type = GGML_TYPES.find((each) => each.id === id) ??
    reader.fail(`${reader.place} has type ${id}, which this llama.cpp does not know`);
  const values = dims.reduce((product, size) => product * size);
  if (![...dims, values].every(Number.isSafeInteger) || dims.at(-1)! % type.blockSize) {
    reader.fail(`${reader.place} has the shape [${dims}], which ${type.name} cannot hold`);
  }
  return { name, dims, type, bytes: byteCount(type, values) };
}

function open(path: string): Deno.FsFile {
  try {
    if (!Deno.statSync(path).isFile) throw new Error("it is not a file");
    return Deno.openSync(path);
  } catch (error) {
    const cause = error instanceof Deno.errors.NotFound ? "no such file" : messageOf(error);
    throw new InputError(`Cannot read ${path}: ${cause}`);
  }
}

function whatElse(reader: Reader): string {
  if (!reader.fileBytes) return "it is empty";
  reader.offset = 0;
  return reader.text(Math.min(reader.fileBytes, 32)).startsWith("version https://git-lfs")
    ? "it is a Git LFS pointer; fetch the file itself with git lfs pull"
    : `it does not start with "${MAGIC}"`;
}

/** A name from a damaged file may hold anything. */
export function printable(name: string): string {
  return name.slice(0, 80).replace(/[^ -~]/g, "?");
}

class Reader {
  readonly fileBytes: number;
  offset = 0;
  /** What is being read, for errors. */
  place = "the header";
  #window = new DataView(new ArrayBuffer(0));
  #windowOffset = 0;

  constructor(private file: Deno.FsFile, private path: string) {
    this.fileBytes = file.statSync().size;
  }

  fail(fault: string): never {
    throw new InputError(`${this.path} is not a sound GGUF file: ${fault}`);
  }

  takeMagic(): boolean {
    return this.fileBytes >= MAGIC.length && this.text(MAGIC.length) === MAGIC;
  }

  /** A count of things that take `leastBytes` each, which must fit in the rest of the file. */
  count(things: string, leastBytes: number): number {
    const at = this.#take(8);
    const count = this.#window.getUint32(at, true) + this.#window.getUint32(at + 4, true) * 2 ** 32;
    const leftBytes = this.fileBytes - this.offset;
    if (count * leastBytes > leftBytes) {
      this.fail(
        `${this.place} declares ${this.#window.getBigUint64(at, true)} ${things} with ` +
          `${leftBytes} bytes left, so it is cut off or damaged`,
      );
    }
    return count;
  }

  text(bytes: number): string {
    const at = this.#take(bytes);
    return new TextDecoder().decode(new Uint8Array(this.#window.buffer, at, bytes));
  }

  value(): Value {
    const type = this.#valueType();
    if (type !== "array") return this.scalar(type);
    const itemType = this.#valueType();
    if (itemType === "array") this.fail(`${this.place} is an array of arrays`);
    const length = this.count("items", VALUE_BYTES[itemType]);
    if (length <= MAX_KEPT_ITEMS) {
      return { length, items: Array.from({ length }, () => this.scalar(itemType)) };
    }
    if (itemType !== "string") this.offset += length * VALUE_BYTES[itemType];
    else for (let i = 0; i < length; i++) this.#take(this.count("bytes of text", 1));
    return { length };
  }

  scalar(type: Exclude<ValueType, "array">): Scalar {
    if (type === "string") return this.text(this.count("bytes of text", 1));
    const at = this.#take(VALUE_BYTES[type]);
    const value = Number(this.#window[GETTERS[type]](at, true));
    return type === "bool" ? value !== 0 : value;
  }

  #valueType(): ValueType {
    const id = this.scalar("u32") as number;
    return VALUE_TYPES[id] ?? this.fail(`${this.place} has the unknown value type ${id}`);
  }

  /** Moves past `bytes` bytes, and gives their place in the window. */
  #take(bytes: number): number {
    const [start, end] = [this.offset, this.offset + bytes];
    if (end > this.fileBytes) this.fail(`it is cut off at byte ${this.fileBytes}, in its header`);
    if (end > MAX_HEADER_BYTES) this.fail(`its header is over ${MAX_HEADER_BYTES} bytes long`);
    if (end > this.#windowOffset + this.#window.byteLength) {
      const windowBytes = Math.min(Math.max(bytes, 2 ** 20), this.fileBytes - start);
      this.#window = new DataView(new ArrayBuffer(windowBytes));
      this.#windowOffset = start;
      readExactly(this.file, start, this.#window);
    }
    this.offset = end;
    return start - this.#windowOffset;
  }
}

const GETTERS = {
  u8: "getUint8",
  i8: "getInt8",
  u16: "getUint16",
  i16: "getInt16",
  u32: "getUint32",
  i32: "getInt32",
  f32: "getFloat32",
  bool: "getUint8",
  u64: "getBigUint64",
  i64: "getBigInt64",
  f64: "getFloat64",
} as const;
