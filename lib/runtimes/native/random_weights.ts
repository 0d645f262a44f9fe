// Seeded weights and inputs, with which the kernels are checked.
import { byteCount, type GgmlType } from "../gguf/types.ts";
import { Matrix } from "./matrix.ts";
import type { Workspace } from "./workspace.ts";

export function randomFloats(count: number, random: () => number): Float32Array<ArrayBuffer> {
  return new Float32Array(count).map(() => 2 * random() - 1);
}

/** Where a block's f16 scales are, if not at its start. */
const SCALE_OFFSETS: Record<string, number> = { Q2_K: 80, Q3_K: 108, Q6_K: 208 };
const HAS_MIN = ["Q4_1", "Q5_1", "Q2_K", "Q4_K", "Q5_K"];

/** Weights as a file stores them, with every bit of every code random. */
export function randomWeights(
  type: GgmlType,
  count: number,
  random: () => number,
): Uint8Array<ArrayBuffer> {
  const bytes = new Uint8Array(byteCount(type, count)).map(() => 256 * random());
  const view = new DataView(bytes.buffer);
  for (let at = 0; at < bytes.length; at += type.blockBytes) {
    const [value, start] = [2 * random() - 1, at + (SCALE_OFFSETS[type.name] ?? 0)];
    if (type.name === "F32") view.setFloat32(at, value, true);
    else if (type.name === "BF16") {
      view.setUint16(at, 0x3e00 | bytes[at] | bytes[at + 1] >> 7 << 15, true);
    } else view.setFloat16(start, value / type.blockSize, true);
    if (HAS_MIN.includes(type.name)) view.setFloat16(start + 2, random() / type.blockSize, true);
  }
  return bytes;
}

export function filledMatrix(
  workspace: Workspace,
  type: GgmlType,
  stored: Uint8Array<ArrayBuffer>,
  columns: number,
  bias?: Float32Array,
): Matrix {
  const rows = stored.length / byteCount(type, columns);
  const matrix = new Matrix(workspace, type, rows, columns, bias);
  if (!matrix.fill(0, stored, Int32Array.from(Array(rows).keys()))) throw new Error("Not finite");
  return matrix;
}
