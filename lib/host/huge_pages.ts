const MADV_HUGEPAGE = 14;
const MADV_COLLAPSE = 25;
/** Smaller mappings are thread stacks and heaps, not weights. */
const LEAST_BYTES = 8n * 2n ** 20n;
const ANONYMOUS = /^([0-9a-f]+)-([0-9a-f]+) rw-p 0+ 00:00 0 *(?:\[heap\])?$/gm;

type Range = [start: bigint, end: bigint];

/**
 * Gives a function that asks Linux for 2 MiB pages in the large mappings made since this call.
 * Decoding walks all weights for each token, and with 4 KiB pages it waits on address translation.
 * Neither runtime asks for them or tells where its buffers are. It is advice, and cannot fail.
 * `filled` also moves what has been written already.
 */
export function watchMappings(): (options?: { filled: boolean }) => void {
  if (Deno.build.os !== "linux") return () => {};
  const before = mappings();
  return (options) => {
    const libc = Deno.dlopen("libc.so.6", {
      madvise: { parameters: ["usize", "usize", "i32"], result: "i32" },
    });
    for (const [start, end] of before.reduce(without, mappings())) {
      if (end - start < LEAST_BYTES) continue;
      libc.symbols.madvise(start, end - start, options?.filled ? MADV_COLLAPSE : MADV_HUGEPAGE);
    }
    libc.close();
  };
}

function mappings(): Range[] {
  try {
    return [...Deno.readTextFileSync("/proc/self/maps").matchAll(ANONYMOUS)]
      .map(([, start, end]) => [BigInt(`0x${start}`), BigInt(`0x${end}`)]);
  } catch {
    // A sandbox may hide /proc.
    return [];
  }
}

/** The kernel joins neighbours, so an old mapping can be part of a new one. */
function without(ranges: Range[], [from, to]: Range): Range[] {
  return ranges.flatMap(([start, end]): Range[] =>
    to <= start || from >= end ? [[start, end]] : [[start, from], [to, end]]
  ).filter(([start, end]) => start < end);
}
