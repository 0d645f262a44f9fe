// Memory outside JavaScript's heap, handed out in order and taken back all at once.
import { formatBytes } from "../../base/units.ts";
import type { Kernels } from "./kernels.ts";

/** Floats at an address, one row after another. */
export interface Rows {
  at: number;
  rows: number;
  columns: number;
}

/** Pages take no room until they are written. */
const LEAST_BLOCK_BYTES = 64 * 2 ** 20;
const CACHE_LINE_BYTES = 64;

export function floatsAt(at: number, count: number): Float32Array<ArrayBuffer> {
  const pointer = Deno.UnsafePointer.create(BigInt(at))!;
  return new Float32Array(Deno.UnsafePointerView.getArrayBuffer(pointer, 4 * count));
}

export class Arena implements Disposable {
  #blocks: { at: number; bytes: number }[] = [];
  #block = 0;
  #usedBytes = 0;

  constructor(private kernels: Kernels) {}

  /** An address. Memory that was never taken before holds zeros. */
  take(bytes: number): number {
    bytes = Math.ceil(bytes / CACHE_LINE_BYTES) * CACHE_LINE_BYTES;
    while (this.#usedBytes + bytes > this.#blocks[this.#block]?.bytes) {
      this.#block++;
      this.#usedBytes = 0;
    }
    const { at } = this.#blocks[this.#block] ??= this.#reserve(Math.max(bytes, LEAST_BLOCK_BYTES));
    this.#usedBytes += bytes;
    return at + this.#usedBytes - bytes;
  }

  rows(rows: number, columns: number): Rows {
    return { at: this.take(4 * rows * columns), rows, columns };
  }

  like({ rows, columns }: Rows): Rows {
    return this.rows(rows, columns);
  }

  /** What is taken next may be what was taken before. */
  reset(): void {
    this.#block = this.#usedBytes = 0;
  }

  #reserve(bytes: number) {
    const pointer = this.kernels.reserve_memory(BigInt(bytes));
    if (!pointer) throw new Error(`Training ran out of memory, asking for ${formatBytes(bytes)}`);
    return { at: Number(Deno.UnsafePointer.value(pointer)), bytes };
  }

  [Symbol.dispose](): void {
    for (const { at, bytes } of this.#blocks.splice(0)) {
      this.kernels.release_memory(Deno.UnsafePointer.create(BigInt(at)), BigInt(bytes));
    }
  }
}
