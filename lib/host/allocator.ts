// Memory for work that makes and drops many large arrays.

/** From malloc.h, with glibc's defaults. */
const TRIM_THRESHOLD = { id: -1, usual: 128 * 1024 };
const MMAP_MAX = { id: -4, usual: 65536 };
const KEPT_BYTES = 2 ** 31 - 1;
/** Less than is kept, or freeing it would hand it back. It takes no memory until it is used. */
const HUGE_HEAP_BYTES = 15n * 2n ** 27n;
const HUGE_PAGE_BYTES = 2n ** 21n;
const MADV_HUGEPAGE = 14;

const FUNCTIONS = {
  mallopt: { parameters: ["i32", "i32"], result: "i32" },
  malloc_trim: { parameters: ["usize"], result: "i32" },
  malloc: { parameters: ["usize"], result: "usize" },
  free: { parameters: ["usize"], result: "void" },
  madvise: { parameters: ["usize", "usize", "i32"], result: "i32" },
} as const;

type Libc = Deno.DynamicLibrary<typeof FUNCTIONS>["symbols"];

let users = 0;

/**
 * Until this is disposed of, freed memory is used again and not handed back to the system. Faulting
 * fresh pages in takes up to a third of a compile's time on a virtual machine.
 */
export function reuseFreedMemory(): Disposable {
  if (!users++) tune(true);
  return { [Symbol.dispose]: () => --users || tune(false) };
}

/** From a cache line's edge on, so that no load straddles two. It drops up to 16 values. */
export function aligned(memory: Float32Array): Float32Array {
  const address = Number(Deno.UnsafePointer.value(Deno.UnsafePointer.of(memory)) % 64n);
  return memory.subarray((64 - address) / 4);
}

/** Hands what has been freed back to the system. */
export function trimHeap(): void {
  withLibc((libc) => libc.malloc_trim(0n));
}

function tune(reuse: boolean): void {
  withLibc((libc) => {
    libc.mallopt(MMAP_MAX.id, reuse ? 0 : MMAP_MAX.usual);
    libc.mallopt(TRIM_THRESHOLD.id, reuse ? KEPT_BYTES : TRIM_THRESHOLD.usual);
    if (reuse) askForHugePages(libc);
  });
  if (!reuse) trimHeap();
}

/** Grows the heap by a part that Linux may back with huge pages, which need far fewer faults. */
function askForHugePages({ malloc, madvise, free }: Libc): void {
  const start = malloc(HUGE_HEAP_BYTES);
  if (!start) return;
  const edge = (start / HUGE_PAGE_BYTES + 1n) * HUGE_PAGE_BYTES;
  madvise(edge, HUGE_HEAP_BYTES - HUGE_PAGE_BYTES, MADV_HUGEPAGE);
  free(start);
}

function withLibc(use: (libc: Libc) => void): void {
  if (Deno.build.env !== "gnu" || Deno.build.os !== "linux") return;
  const libc = Deno.dlopen("libc.so.6", FUNCTIONS);
  use(libc.symbols);
  libc.close();
}
