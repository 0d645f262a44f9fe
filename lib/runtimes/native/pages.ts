// A pool of equal pages of memory, which several holders can share.
import { alignUp } from "../gguf/header.ts";
import { offset, type Workspace } from "./workspace.ts";

/** The largest of the systems' usual pages, so that each of ours can go back by itself. */
const SYSTEM_PAGE_BYTES = 2 ** 14;

/** A page takes memory from its first use until `rest`. They are numbered from 1. */
export class Pages {
  /** Where page 0 would be. */
  readonly memory: Deno.PointerObject;
  readonly strideBytes: number;
  /** For each page that was ever used: how many hold it. */
  readonly #holders = [0];
  /** Free pages that still take memory, and those that do not. */
  readonly #free: number[] = [];
  readonly #returned: number[] = [];

  constructor(private readonly workspace: Workspace, pageBytes: number, readonly count: number) {
    this.strideBytes = strideOf(pageBytes);
    this.memory = workspace.reserve((count + 1) * this.strideBytes);
  }

  /** How many take memory. */
  get resident(): number {
    return this.#holders.length - 1 - this.#returned.length;
  }

  /** It holds whatever it last held, or zeros. */
  take(): number {
    const page = this.#free.pop() ?? this.#returned.pop() ?? this.#holders.length;
    if (page > this.count) throw new RangeError(`All ${this.count} pages of the cache are taken`);
    this.#holders[page] = 1;
    return page;
  }

  share(page: number): void {
    this.#holders[page]++;
  }

  release(page: number): void {
    if (!--this.#holders[page]) this.#free.push(page);
  }

  /** The page itself, or a copy in its place if others hold it too. */
  own(page: number): number {
    if (this.#holders[page] === 1) return page;
    const copy = this.take();
    this.#bytesOf(copy).set(this.#bytesOf(page));
    this.release(page);
    return copy;
  }

  /** Gives the free pages' memory back to the system. */
  rest(): void {
    for (const page of this.#free.splice(0)) {
      this.workspace.discard(this.#startOf(page), this.strideBytes);
      this.#returned.push(page);
    }
  }

  #startOf(page: number): Deno.PointerObject {
    return offset(this.memory, page * this.strideBytes);
  }

  #bytesOf(page: number): Uint8Array {
    const buffer = Deno.UnsafePointerView.getArrayBuffer(this.#startOf(page), this.strideBytes);
    return new Uint8Array(buffer);
  }
}

/** An odd count of the system's pages, or one head's parts of all pages would collide in a CPU's cache. */
export function strideOf(pageBytes: number): number {
  return (alignUp(pageBytes, SYSTEM_PAGE_BYTES) / SYSTEM_PAGE_BYTES | 1) * SYSTEM_PAGE_BYTES;
}
