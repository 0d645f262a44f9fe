// Left alone, V8 lets a busy process grow by far more garbage than it has data. The flags that
// would bound that act only at its start, and the server's process is started by its user.
import { getHeapStatistics, setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { GARBAGE_BYTES } from "./limits.ts";

function collector(): (options?: { type: "minor" | "major"; flavor?: "last-resort" }) => void {
  setFlagsFromString("--expose-gc");
  return runInNewContext("gc");
}

/** It also shrinks the heap. */
export function collectAllGarbage(): void {
  collector()({ type: "major", flavor: "last-resort" });
}

/** Gives a function to call often. It collects once there may be `GARBAGE_BYTES` of garbage. */
export function garbageLimiter(): () => void {
  const collect = collector();
  const usedBytes = () => {
    const { used_heap_size, external_memory } = getHeapStatistics();
    return used_heap_size + external_memory;
  };
  let liveBytes = 0;
  return () => {
    if (usedBytes() < liveBytes + GARBAGE_BYTES) return;
    // Most garbage is young, and that is far quicker to collect.
    collect({ type: "minor" });
    if (usedBytes() < liveBytes + GARBAGE_BYTES / 2) return;
    collect();
    liveBytes = usedBytes();
  };
}
