// Times the kernels of probe.c.
import { setTimeout as sleep } from "node:timers/promises";
import { shippedPath } from "../base/paths.ts";
import { aligned } from "./allocator.ts";
import { compileLibrary } from "./c_compiler.ts";
import type { Speeds } from "./profile.ts";

/** Small enough that the matrices stay in cache, so that only arithmetic is timed. */
export const SIDE = 512;
/** The stream is summed in rows of this length. */
export const ROW_VALUES = 2 ** 16;
export const PART_ROWS = 24;

/**
 * The policy was trained on hosts that onnx_probe.ts timed. Its whole products reach these shares of
 * the bare kernels' speed, in turns on a Zen 5. Without them every prediction would be too hopeful.
 */
const WHOLE_PRODUCT_SHARE = { floats: 0.8, bytes: 0.61 };

/** Takes each speed for about `limitMs`. */
export type Probe = (threads: number, stream: Float32Array, limitMs: number) => Promise<Speeds>;

const PRODUCT = {
  parameters: ["buffer", "buffer", "buffer", "buffer"],
  result: "i32",
  nonblocking: true,
} as const;

/** @param flags For the compiler. Default: all that this CPU offers. */
export async function openProbeKernels(flags?: string[]) {
  return Deno.dlopen(
    await compileLibrary({ source: shippedPath("lib", "host", "probe.c"), flags }),
    {
      sum_rows: { ...PRODUCT, parameters: ["buffer", "buffer", "buffer", "i32", "buffer"] },
      multiply_floats: PRODUCT,
      multiply_bytes: PRODUCT,
    },
  );
}

export async function loadCProbe(): Promise<Probe> {
  const { sum_rows, multiply_floats, multiply_bytes } = (await openProbeKernels()).symbols;
  const counter = new Int32Array(new ArrayBuffer(128));
  const rowsOf = (count: number) => aligned(new Float32Array(count * SIDE + 16));
  // As bytes too, these are all below 128.
  const operand = rowsOf(SIDE).fill(0.5);
  return async (threads, stream, limitMs) => {
    const sums = new Float32Array(stream.length / ROW_VALUES);
    const rate = (partWork: number, kernel: (stop: Int32Array) => Promise<number>) =>
      billionsPerS(threads, limitMs, partWork, kernel);
    const product = (kernel: typeof multiply_floats, share: number) =>
      rate(
        share * 2 * PART_ROWS * SIDE * SIDE,
        (stop) => kernel(stop, operand, operand, rowsOf(PART_ROWS)),
      );
    return {
      bandwidth_gb_per_s: await rate(
        4 * ROW_VALUES,
        (stop) => sum_rows(stop, counter, stream, sums.length, sums),
      ),
      gflops: await product(multiply_floats, WHOLE_PRODUCT_SHARE.floats),
      int8_gops: await product(multiply_bytes, WHOLE_PRODUCT_SHARE.bytes),
    };
  };
}

async function billionsPerS(
  threads: number,
  limitMs: number,
  partWork: number,
  kernel: (stop: Int32Array) => Promise<number>,
): Promise<number> {
  const stop = new Int32Array(new ArrayBuffer(128));
  const startMs = performance.now();
  const running = Array.from({ length: threads }, () => kernel(stop));
  await sleep(limitMs);
  stop[0] = 1;
  const parts = (await Promise.all(running)).reduce((a, b) => a + b);
  return Number((parts * partWork / (performance.now() - startMs) / 1e6).toPrecision(3));
}
