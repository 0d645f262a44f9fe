import { pointerTo } from "../../base/c_struct.ts";
import { byteCount, type GgmlType } from "../gguf/types.ts";
import { Matrix } from "./matrix.ts";
import { Workspace } from "./workspace.ts";

/** Gives each buffer its exact size from the heap, where the address sanitizer sees its ends. */
export class TightWorkspace extends Workspace {
  override allocate(bytes: number): Deno.PointerObject {
    const memory = new Uint8Array(bytes);
    this.hold(memory);
    return pointerTo(memory)!;
  }
}

export function randomFloats(count: number, random: () => number): Float32Array<ArrayBuffer> {
  return Float32Array.from({ length: count }, () => 2 * random() - 1);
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
  const bytes = Uint8Array.from({ length: byteCount(type, count) }, () => 256 * random());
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

export function rowsOf(matrix: Matrix): Float32Array[] {
  return Array.from({ length: matrix.rows }, (_, row) => {
    const values = new Float32Array(matrix.columns);
    matrix.readRow(row, values);
    return values;
  });
}
