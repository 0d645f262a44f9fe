// The threads and the memory of one engine.
import { pointerTo } from "../../base/c_struct.ts";
import { formatBytes } from "../../base/units.ts";
import { alignUp } from "../gguf/header.ts";
import type { Library } from "./library.ts";

/** Many small matrices share a reservation, and so its huge pages. */
const RESERVATION_BYTES = 2 ** 28;
const LINE_BYTES = 64;

/**
 * By the number of threads. Engines that take turns, as a model and its draft do, share a pool, or
 * the threads of one would still be spinning while the other works. Steps never overlap.
 */
const pools = new Map<Library, Map<number, { pool: Deno.PointerValue; users: number }>>();

export class Workspace implements Disposable {
  readonly pool: Deno.PointerObject;
  readonly #stack = new DisposableStack();
  /** Whatever native code has a pointer into. */
  readonly #held: ArrayBufferView[] = [];
  readonly #scratch = new Map<number, Deno.PointerValue>();
  #free?: { start: Deno.PointerObject; bytes: number };

  constructor(readonly library: Library, threads: number) {
    const shared = pools.getOrInsertComputed(library, () => new Map())
      .getOrInsertComputed(threads, () => ({ pool: null, users: 0 }));
    if (!shared.users) shared.pool = library.start_pool(threads);
    if (!shared.pool) {
      throw new Error(`This system does not allow ${threads} threads: lower --threads`);
    }
    shared.users++;
    this.pool = this.#stack.adopt(shared.pool, (pool) => {
      if (!--shared.users) library.stop_pool(pool);
    });
  }

  get disposed(): boolean {
    return this.#stack.disposed;
  }

  /** Zeroed memory that takes no room until it is written. */
  allocate(bytes: number): Deno.PointerObject {
    bytes = alignUp(bytes, LINE_BYTES);
    if (!this.#free || this.#free.bytes < bytes) {
      const size = Math.max(bytes, RESERVATION_BYTES);
      const start = this.library.reserve_memory(BigInt(size));
      if (!start) throw new Error(`Cannot reserve ${formatBytes(size)} of memory`);
      this.#stack.defer(() => this.library.release_memory(start, BigInt(size)));
      this.#free = { start, bytes: size };
    }
    const { start } = this.#free;
    this.#free = { start: offset(start, bytes), bytes: this.#free.bytes - bytes };
    return start;
  }

  /** They start on a cache line, so that two threads seldom write to one. */
  floats(count: number): Float32Array<ArrayBuffer> {
    return new Float32Array(
      Deno.UnsafePointerView.getArrayBuffer(this.allocate(4 * count), 4 * count),
    );
  }

  /** Memory that is shared by all who ask for the same size. */
  scratch(bytes: number): Deno.PointerValue {
    if (!this.#scratch.has(bytes)) this.#scratch.set(bytes, this.allocate(bytes));
    return this.#scratch.get(bytes)!;
  }

  /** A pointer that stays good for as long as the workspace does. */
  hold(view: ArrayBufferView | undefined): Deno.PointerValue {
    if (!view) return null;
    this.#held.push(view);
    return pointerTo(view);
  }

  [Symbol.dispose](): void {
    this.#stack.dispose();
  }
}

export function offset(pointer: Deno.PointerObject, bytes: number): Deno.PointerObject {
  return Deno.UnsafePointer.create(Deno.UnsafePointer.value(pointer) + BigInt(bytes))!;
}
