// Products that are added in place to part of a matrix, on the kernels of gemm.c.
import { messageOf } from "../base/errors.ts";
import { aligned } from "../host/allocator.ts";
import { cKernels, type Kernel, onAllCores } from "./c_kernels.ts";
import { type Matrix, matrix, rowRange } from "./matrix.ts";

/** A rectangle of a matrix, which shares its memory. */
export interface View extends Matrix {
  /** From one row to the next, in values. */
  stride?: number;
}

export function view(
  of: View,
  [top, bottom]: number[],
  [left, right]: number[] = [0, of.columns],
): View {
  const { stride = of.columns } = of;
  const values = of.values.subarray(top * stride + left);
  return { rows: bottom - top, columns: right - left, stride, values };
}

export function copyOf({ rows, columns, values, stride = columns }: View): Matrix {
  const result = matrix(rows, columns);
  for (let row = 0; row < rows; row++) {
    result.values.set(values.subarray(row * stride, row * stride + columns), row * columns);
  }
  return result;
}

export function copyInto({ values, columns, stride = columns }: View, from: Matrix): void {
  for (let row = 0; row < from.rows; row++) {
    values.set(rowRange(from, row, row + 1).values, row * stride);
  }
}

export interface ProductOptions {
  transposeA?: boolean;
  transposeB?: boolean;
  negate?: boolean;
  /** Only the upper triangle is wanted. What lies below it may or may not be added to. */
  upper?: boolean;
  /** For speed, lets a factor be off by 1/30,000 of the length of its row or column, at most. */
  rounded?: boolean;
  /** Promises that `b` never changes, so that it is packed only once, for as long as it lives. */
  steadyB?: boolean;
}

const kernels = cKernels("math/gemm.c", {
  can_round: "",
  packed_words: "i i",
  pack_operand: "b b i i i i i i b",
  accumulate: "b b b i i i i i f b i",
});

/** Why the kernels cannot be built here, if they cannot. */
export function whyNoKernels(): Promise<string | undefined> {
  return kernels().then(() => undefined, messageOf);
}

/** The widest of any CPU. */
const PANEL = 32;
/** Below this many multiplications, neither rounding nor waking threads pays. */
const LEAST_LARGE = 2 ** 24;

/** Fresh pages cost as much as packing does, so used buffers are kept until memory is collected. */
const spares: WeakRef<Float32Array>[] = [];
/** By the memory of a steady operand, and then by the part of it and the way that it is read. */
const steadyPanels = new WeakMap<ArrayBufferLike, Map<string, Promise<Float32Array>>>();

/** `sum += a b`. */
export async function addProduct(
  sum: View,
  a: View,
  b: View,
  options: ProductOptions = {},
): Promise<void> {
  const { transposeA = false, transposeB = false, negate = false, upper = false } = options;
  const { rows, columns, stride = columns } = sum;
  const depth = transposeA ? a.rows : a.columns;
  const sizes = [
    transposeA ? a.columns : a.rows,
    ...transposeB ? [b.columns, b.rows] : [b.rows, b.columns],
  ];
  if (`${sizes}` !== `${[rows, depth, columns]}`) {
    throw new RangeError(`Cannot add a product of ${sizes.join("×")} to ${rows}×${columns}`);
  }
  if (!rows || !columns || !depth) return;
  const c = await kernels();
  const large = rows * columns * depth >= LEAST_LARGE;
  const rounded = options.rounded && large ? c.can_round.here() : 0;
  const lineWords = c.packed_words.here(depth, rounded);
  const words = (lines: number) => Math.ceil(lines / PANEL) * PANEL * lineWords;
  const needed = PANEL + words(rows) + (options.steadyB ? 0 : words(columns));
  let scratch = spares.pop()?.deref();
  if (!scratch || scratch.length < needed) scratch = new Float32Array(needed);
  const run = (kernel: Kernel, ...values: Parameters<Kernel>) =>
    large
      ? onAllCores((counter) => kernel(counter, ...values))
      : kernel.here(new Int32Array(1), ...values);
  async function pack(from: View, isRight: boolean, to: Float32Array): Promise<Float32Array> {
    const [lines, across] = isRight ? [columns, !transposeB] : [rows, transposeA];
    const { values, stride = from.columns } = from;
    await run(c.pack_operand, values, lines, depth, stride, +across, rounded, +isRight, to);
    return to;
  }
  const left = await pack(a, false, aligned(scratch));
  const right =
    await (options.steadyB
      ? steadyPanels.getOrInsertComputed(b.values.buffer, () => new Map()).getOrInsertComputed(
        `${[b.values.byteOffset, b.rows, b.columns, b.stride, transposeB, rounded]}`,
        () => pack(b, true, aligned(new Float32Array(PANEL + words(columns)))),
      )
      : pack(b, true, left.subarray(words(rows))));
  const sign = negate ? -1 : 1;
  await run(c.accumulate, left, right, rows, columns, depth, rounded, +upper, sign, sum, stride);
  spares.push(new WeakRef(scratch));
}

/** `plus + a b`, as a new matrix. A `plus` of one row is added to every row. */
export async function multiply(
  a: Matrix,
  b: Matrix,
  { plus, ...options }: ProductOptions & { plus?: Matrix } = {},
): Promise<Matrix> {
  const { transposeA, transposeB } = options;
  const sum = matrix(transposeA ? a.columns : a.rows, transposeB ? b.rows : b.columns);
  for (let at = 0; plus && at < sum.values.length; at += plus.values.length) {
    sum.values.set(plus.values, at);
  }
  await addProduct(sum, a, b, options);
  return sum;
}

/** As `multiply`, but `rounded`. That is finer than the bf16 in which models are trained. */
export const multiplyRounded: typeof multiply = (a, b, options) =>
  multiply(a, b, { ...options, rounded: true });
