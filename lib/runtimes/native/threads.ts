// An engine's threads, and the memory nodes that they are on.
import { cpuQuota } from "../../host/limits.ts";
import { placeThreads, usableCpus } from "../../host/topology.ts";
import type { Library } from "./library.ts";

/** The size of a `CpuSet`, which also serves for nodes. */
const SET_BYTES = 128;
const HUGE_PAGE_BYTES = 2n ** 21n;
/** From so many tokens on, a pass is bound by arithmetic and not by memory. */
const PROMPT_TOKENS = 16;

/**
 * By the counts of threads. Engines that take turns, as a model and its draft do, share a pool, or
 * the threads of one would still be spinning while the other works. Steps never overlap.
 */
const shared = new Map<Library, Map<string, Threads>>();

export class Threads implements Disposable {
  readonly pool: Deno.PointerObject;
  readonly #nodes: number[];
  #users = 0;

  static share(library: Library, count: number, promptCount = count): Threads {
    const known = shared.getOrInsertComputed(library, () => new Map());
    const key = `${count} ${promptCount}`;
    if (!known.has(key) || !known.get(key)!.#users) {
      known.set(key, new Threads(library, count, promptCount));
    }
    known.get(key)!.#users++;
    return known.get(key)!;
  }

  private constructor(
    private readonly library: Library,
    private readonly count: number,
    private readonly promptCount: number,
  ) {
    const most = Math.max(count, promptCount);
    const { cpus, nodes } = placeThreads(count, most, most > 1 ? usableCpus() : []);
    const sets = cpus.length ? Uint8Array.from(cpus.flatMap((ids) => [...setOf(ids)])) : null;
    // Under a quota, time spent spinning is taken from the threads that work.
    const pool = library.start_placed_pool(most, sets, most > cpuQuota());
    if (!pool) throw new Error(`This system does not allow ${most} threads: lower --threads`);
    this.pool = pool;
    this.#nodes = nodes;
  }

  /** Takes the count of threads that suits a pass of so many tokens. */
  suit(tokens: number): void {
    this.library.use_threads(this.pool, tokens < PROMPT_TOKENS ? this.count : this.promptCount);
  }

  /** For memory that any thread may read: its pages are to come from all their nodes in turn. */
  interleave(start: Deno.PointerObject, bytes: number): void {
    if (this.#nodes.length) {
      this.library.place_memory(start, BigInt(bytes), setOf(this.#nodes), true);
    }
  }

  /** For a matrix: each thread's run of it is to lie on that thread's node. */
  divide(start: Deno.PointerObject, bytes: number): void {
    const nodes = this.#nodes;
    const boundary = (thread: number) => {
      const address = Deno.UnsafePointer.value(start) +
        BigInt(Math.floor(bytes * thread / nodes.length));
      return (address + (thread ? 0n : HUGE_PAGE_BYTES - 1n)) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    };
    // Smaller parts would be mostly what the rounding to huge pages gave them.
    if (bytes < 2 * Number(HUGE_PAGE_BYTES) * new Set(nodes).size) return;
    for (const node of new Set(nodes)) {
      const [from, to] = [nodes.indexOf(node), nodes.lastIndexOf(node) + 1].map(boundary);
      if (from < to) {
        this.library.place_memory(Deno.UnsafePointer.create(from), to - from, setOf([node]), false);
      }
    }
  }

  [Symbol.dispose](): void {
    if (!--this.#users) this.library.stop_pool(this.pool);
  }
}

/** Members that it has no room for are left out. */
function setOf(members: readonly number[]): Uint8Array<ArrayBuffer> {
  const bits = new Uint8Array(SET_BYTES);
  for (const member of members) bits[member >> 3] |= 1 << member % 8;
  return bits;
}
