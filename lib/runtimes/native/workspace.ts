// The threads and the memory of one engine.
import { pointerTo } from "../../base/c_struct.ts";
import { formatBytes } from "../../base/units.ts";
import { alignUp } from "../gguf/header.ts";
import type { Library } from "./library.ts";
import { Threads } from "./threads.ts";

/** Many small matrices share a reservation, and so its huge pages. */
const RESERVATION_BYTES = 2 ** 28;
const LINE_BYTES = 64;

export class Workspace implements Disposable {
  readonly threads: Threads;
  readonly pool: Deno.PointerObject;
  readonly #stack = new DisposableStack();
  /** Whatever native code has a pointer into. */
  readonly #held: ArrayBufferView[] = [];
  readonly #scratch = new Map<number, Deno.PointerValue>();
  #free?: { start: Deno.PointerObject; bytes: number };

  constructor(readonly library: Library, threads: number, promptThreads = threads) {
    this.threads = this.#stack.use(Threads.share(library, threads, promptThreads));
    this.pool = this.threads.pool;
  }

  get disposed(): boolean {
    return this.#stack.disposed;
  }

  /** Zeroed memory that takes no room until it is written. */
  allocate(bytes: number): Deno.PointerObject {
    bytes = alignUp(bytes, LINE_BYTES);
    if (!this.#free || this.#free.bytes < bytes) {
      const size = Math.max(bytes, RESERVATION_BYTES);
      this.#free = { start: this.reserve(size), bytes: size };
    }
    const { start } = this.#free;
    this.#free = { start: offset(start, bytes), bytes: this.#free.bytes - bytes };
    this.threads.divide(start, bytes);
    return start;
  }

  /** The same, but from the start of one of the system's pages. */
  reserve(bytes: number): Deno.PointerObject {
    const start = this.library.reserve_memory(BigInt(bytes));
    if (!start) throw new Error(`Cannot reserve ${formatBytes(bytes)} of memory`);
    this.#stack.defer(() => this.library.release_memory(start, BigInt(bytes)));
    this.threads.interleave(start, bytes);
    return start;
  }

  /** Reserved memory then takes no room until it is written again. */
  discard(start: Deno.PointerObject, bytes: number): void {
    this.library.discard_memory(start, BigInt(bytes));
  }

  /** It is disposed of with the workspace. */
  use<Used extends Disposable>(used: Used): Used {
    return this.#stack.use(used);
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
