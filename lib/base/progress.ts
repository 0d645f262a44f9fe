import type { SingleBar } from "cli-progress";
import process from "node:process";
import { formatDuration } from "./units.ts";

/** Only a terminal shows bars. Every process imports this file, and most have none. */
const bars = process.stderr.isTTY ? await import("cli-progress") : undefined;

/** Progress is off for library callers; commands switch it on. It only ever goes to stderr. */
let shown = false;

export function showProgress(on: boolean): void {
  shown = on;
}

export function note(message: string): void {
  if (shown) console.error(message);
}

const noted = new Set<string>();

/** For what many steps of one command may each find. */
export function noteOnce(message: string): void {
  if (!noted.has(message)) note(message);
  noted.add(message);
}

export function warn(message: string): void {
  console.error(`warning: ${message}`);
}

const warned = new Set<string>();

/** For a fact about an input, which one command may open many times. */
export function warnOnce(message: string): void {
  if (!warned.has(message)) warn(message);
  warned.add(message);
}

export interface Progress extends Disposable {
  advance(amount?: number): void;
}

/** A bar with the time left. It appears only once the step has proved slow. Take it with `using`. */
export function progress(label: string, total: number): Progress {
  const startMs = performance.now();
  let done = 0;
  let bar: SingleBar | undefined;
  let printedMs = -Infinity;
  return {
    advance(amount = 1) {
      done += amount;
      const elapsedMs = performance.now() - startMs;
      if (!shown || elapsedMs < 1000 || done >= total) return;
      const left = formatDuration((elapsedMs / 1000) * (total - done) / done);
      if (bars) {
        if (!bar) {
          const format = "{label} {bar} {percentage}%, {left} left";
          bar = new bars.SingleBar({ format, barsize: 24, clearOnComplete: true });
          bar.start(total, done, { label, left });
        }
        bar.update(done, { left });
      } else if (elapsedMs - printedMs > 10_000) {
        printedMs = elapsedMs;
        console.error(`${label}: ${Math.floor(100 * done / total)}%, ${left} left`);
      }
    },
    [Symbol.dispose]: () => bar?.stop(),
  };
}
