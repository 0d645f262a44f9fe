import { pointerTo } from "../../base/c_struct.ts";
import type { Matrix } from "./matrix.ts";
import { Workspace } from "./workspace.ts";

export { filledMatrix, randomFloats, randomWeights } from "./random_weights.ts";

/** Gives each buffer its exact size from the heap, where the address sanitizer sees its ends. */
export class TightWorkspace extends Workspace {
  override allocate(bytes: number): Deno.PointerObject {
    const memory = new Uint8Array(bytes);
    this.hold(memory);
    return pointerTo(memory)!;
  }
}

export function rowsOf(matrix: Matrix): Float32Array[] {
  return Array.from({ length: matrix.rows }, (_, row) => {
    const values = new Float32Array(matrix.columns);
    matrix.readRow(row, values);
    return values;
  });
}
