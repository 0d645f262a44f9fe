/** What Linux's /proc says of a process. Elsewhere, and of one that has ended, it says zero. */
import { field, read } from "../../../lib/host/limits.ts";
import { sum } from "../../../lib/math/stats.ts";

/** Linux counts a process's time in hundredths of a second. */
const TICK_MS = 10;

/** Those that its main thread started. */
export function childrenOf(pid: number): number[] {
  return read(`/proc/${pid}/task/${pid}/children`)?.match(/\d+/g)?.map(Number) ?? [];
}

/** With that of the children that it has seen end, unless it is this process. */
export function cpuMs(pid: number): number {
  const ticks = read(`/proc/${pid}/stat`)?.split(") ")[1].split(" ").slice(11, 15) ?? [];
  return TICK_MS * sum(ticks.slice(0, pid === Deno.pid ? 2 : 4).map(Number));
}

export function residentBytes(pid: number): number {
  return 1024 * (field(read(`/proc/${pid}/status`), "VmRSS:") ?? 0);
}

/** Without the pages that it shares, such as Deno's own code, which its parent has counted. */
export function privateBytes(pid: number): number {
  const sizes = read(`/proc/${pid}/smaps_rollup`);
  return 1024 * sum(["Private_Clean:", "Private_Dirty:"].map((name) => field(sizes, name) ?? 0));
}
