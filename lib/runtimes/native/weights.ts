// Reads a GGUF file's tensors into a workspace, a piece at a time.
import { InputError } from "../../base/errors.ts";
import { readExactly } from "../../base/files.ts";
import type { TensorSpec } from "../../model/block.ts";
import { alignUp } from "../gguf/header.ts";
import type { TensorPlace } from "../gguf/layout.ts";
import { TILE_ROWS } from "./abi.ts";
import { boundedCopies } from "./bounded.ts";
import { type Factor, Matrix } from "./matrix.ts";
import { Workspace } from "./workspace.ts";

/** Small enough to be still in the CPU's cache when it is repacked. */
const PIECE_BYTES = 2 ** 20;

type Spec = Pick<TensorSpec, "name" | "dims" | "experts">;
export type Linear = [weight: Spec, bias: Spec];

export class WeightLoader implements Disposable {
  readonly #files = new Map<string, Deno.FsFile>();
  #piece = new Uint8Array();

  constructor(
    private readonly workspace: Workspace,
    private readonly places: ReadonlyMap<string, TensorPlace>,
  ) {}

  isQuantized({ name }: Spec): boolean {
    return this.places.get(name)!.type.blockSize > 1;
  }

  /** Takes a vector or a filter that is stored in F32. */
  vector({ name }: Spec): Float32Array {
    const place = this.places.get(name)!;
    const stored = new Float32Array(place.rows * place.rowBytes / 4);
    readExactly(this.#open(place), place.offset, stored);
    if (!stored.every(Number.isFinite)) throw damaged(place, name);
    return stored.map((_, row) => stored[place.storedRow(row)]);
  }

  /** Of a tensor that holds all experts, the rows of one. */
  matrix({ name, dims, experts }: Spec, bias?: Spec, expert = 0): Matrix {
    const place = this.places.get(name)!;
    const rows = place.rows / (experts?.count ?? 1);
    const matrix = new Matrix(this.workspace, place.type, rows, dims[1], bias && this.vector(bias));
    const pieceRows = alignUp(PIECE_BYTES / place.rowBytes, TILE_ROWS);
    for (let first = 0; first < rows; first += pieceRows) {
      const order = new Int32Array(Math.min(pieceRows, rows - first))
        .map((_, row) => place.storedRow(expert * rows + first + row));
      const lowest = order.reduce((a, b) => Math.min(a, b));
      const highest = order.reduce((a, b) => Math.max(a, b));
      const piece = this.#read(place, lowest, highest + 1 - lowest);
      if (!matrix.fill(first, piece, order.map((row) => row - lowest))) throw damaged(place, name);
    }
    return matrix;
  }

  /** Takes matrices that read one input, and the gains of the norm that gives it, if one does. */
  boundedMatrices(linears: Linear[], gains?: Float32Array): Factor[] {
    using scratch = new Workspace(this.workspace.library, 1);
    using stored = new WeightLoader(scratch, this.places);
    const sources = linears.map(([weight, bias]) => (
      { matrix: stored.matrix(weight), bias: this.vector(bias) }
    ));
    return boundedCopies(this.workspace, sources, gains);
  }

  [Symbol.dispose](): void {
    for (const file of this.#files.values()) file.close();
  }

  #read(place: TensorPlace, firstRow: number, rows: number): Uint8Array<ArrayBuffer> {
    const bytes = rows * place.rowBytes;
    if (bytes > this.#piece.length) this.#piece = new Uint8Array(2 * bytes);
    const piece = this.#piece.subarray(0, bytes);
    readExactly(this.#open(place), place.offset + firstRow * place.rowBytes, piece);
    return piece;
  }

  #open({ path }: TensorPlace): Deno.FsFile {
    return this.#files.getOrInsertComputed(path, Deno.openSync);
  }
}

function damaged({ path }: TensorPlace, name: string): InputError {
  return new InputError(`Cannot run ${path}: it is damaged, with NaN or infinity in ${name}`);
}
