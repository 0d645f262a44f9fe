// Repeats a request from a thread of its own, so that other clients' work is not counted as the server's.
import { median, quantile } from "../../../lib/math/stats.ts";
import { rounded } from "../../../lib/measure/footprint.ts";
import type { Waits } from "../../../lib/site/benchmarks.ts";

/** It posts `body` if there is one. */
export function poller(url: string, body?: object) {
  const worker = new Worker(import.meta.resolve("./poller_thread.ts"), { type: "module" });
  let [waitsMs, failed]: [number[], number] = [[], 0];
  let sentMs: number | undefined;
  worker.onmessage = ({ data }) => {
    sentMs = data === "sent" ? performance.now() : undefined;
    if (sentMs !== undefined) return;
    if (data.ok) waitsMs.push(data.ms);
    else failed++;
  };
  worker.postMessage({ url, body });
  return {
    /** The waits since the last call. One that goes on counts too, if it is the longest. */
    take(): Waits {
      const openMs = performance.now() - (sentMs ?? Infinity);
      if (openMs > Math.max(0, ...waitsMs)) waitsMs.push(openMs);
      const waits = {
        polls: waitsMs.length,
        failed,
        p50_ms: rounded(median(waitsMs)),
        p95_ms: rounded(quantile(waitsMs, 0.95)),
        p99_ms: rounded(quantile(waitsMs, 0.99)),
        max_ms: rounded(Math.max(...waitsMs)),
      };
      [waitsMs, failed] = [[], 0];
      return waits;
    },
    [Symbol.dispose]: () => worker.terminate(),
  };
}
