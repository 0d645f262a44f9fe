// Tunes glibc's allocator for work that makes and drops many large arrays.

/** From malloc.h, with glibc's defaults. */
const TRIM_THRESHOLD = { id: -1, usual: 128 * 1024 };
const MMAP_MAX = { id: -4, usual: 65536 };
const KEPT_BYTES = 2 ** 30;

const FUNCTIONS = {
  mallopt: { parameters: ["i32", "i32"], result: "i32" },
  malloc_trim: { parameters: ["usize"], result: "i32" },
} as const;

let users = 0;

/**
 * Until this is disposed of, freed memory is used again and not handed back to the system. Faulting
 * fresh pages in takes up to a third of a compile's time on a virtual machine.
 */
export function reuseFreedMemory(): Disposable {
  if (!users++) tune(true);
  return { [Symbol.dispose]: () => --users || tune(false) };
}

/** Hands what has been freed back to the system. */
export function trimHeap(): void {
  withLibc((libc) => libc.malloc_trim(0n));
}

function tune(reuse: boolean): void {
  withLibc((libc) => {
    libc.mallopt(MMAP_MAX.id, reuse ? 0 : MMAP_MAX.usual);
    libc.mallopt(TRIM_THRESHOLD.id, reuse ? KEPT_BYTES : TRIM_THRESHOLD.usual);
  });
  if (!reuse) trimHeap();
}

function withLibc(use: (libc: Deno.DynamicLibrary<typeof FUNCTIONS>["symbols"]) => void): void {
  if (Deno.build.env !== "gnu" || Deno.build.os !== "linux") return;
  const libc = Deno.dlopen("libc.so.6", FUNCTIONS);
  use(libc.symbols);
  libc.close();
}
