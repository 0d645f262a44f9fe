// A weight matrix in the layout of kernels/layout.h.
import { byteCount, type GgmlType } from "../gguf/types.ts";
import { MATRIX, MAX_SIDE, TILE_ROWS, WEIGHT_TYPES } from "./abi.ts";
import { offset, type Workspace } from "./workspace.ts";

/** What a product needs of a matrix. */
export interface Factor extends Pick<Matrix, "struct" | "rows" | "columns"> {
  /** Only for a bounded matrix: what each column of its input must be multiplied by. */
  inputFactors?: Float32Array;
}

export class Matrix {
  readonly struct: Uint8Array<ArrayBuffer>;
  readonly rowBytes: number;
  readonly #tileBytes: number;
  readonly #tiles: Deno.PointerObject;
  readonly #fields: Parameters<typeof MATRIX.fill>[0];

  constructor(
    private readonly workspace: Workspace,
    readonly type: GgmlType,
    readonly rows: number,
    readonly columns: number,
    bias?: Float32Array,
  ) {
    check(WEIGHT_TYPES.includes(type.name), `weights of type ${type.name}`);
    check(isCount(rows, MAX_SIDE) && isCount(columns, MAX_SIDE), `a ${rows} by ${columns} matrix`);
    check(columns % type.blockSize === 0, `rows of ${columns} in ${type.name}`);
    check((bias?.length ?? rows) === rows, `${bias?.length} biases for ${rows} rows`);
    this.rowBytes = byteCount(type, columns);
    this.#tileBytes = workspace.library.tile_bytes(type.id, columns);
    this.#tiles = workspace.allocate(Math.ceil(rows / TILE_ROWS) * this.#tileBytes);
    this.#fields = {
      tiles: this.#tiles,
      type: type.id,
      rows,
      columns,
      tile_bytes: this.#tileBytes,
      bias: workspace.hold(bias),
    };
    this.struct = MATRIX.fill(this.#fields);
  }

  /** A view of some rows from `first`, the first of a tile. It leaves out the bias. */
  rowRange(first: number, rows: number): Factor {
    const fits = first >= 0 && first % TILE_ROWS === 0 && isCount(rows, this.rows - first);
    check(fits, `${rows} rows from row ${first} of ${this.rows}`);
    const tiles = offset(this.#tiles, first / TILE_ROWS * this.#tileBytes);
    const struct = MATRIX.fill({ ...this.#fields, tiles, rows, bias: null });
    return { struct, rows, columns: this.columns };
  }

  /**
   * Fills rows from `firstRow`, the first of a tile, with the rows `order` of `source`, which are
   * as a GGUF file stores them. Says whether they are free of NaN and infinity.
   */
  fill(firstRow: number, source: Uint8Array<ArrayBuffer>, order: Int32Array<ArrayBuffer>): boolean {
    const fits = firstRow >= 0 && firstRow % TILE_ROWS === 0 &&
      firstRow + order.length <= this.rows;
    check(fits, `${order.length} rows from row ${firstRow} of ${this.rows}`);
    const given = Math.floor(source.length / this.rowBytes);
    check(order.every((row) => row >= 0 && row < given), `a row outside the ${given} given`);
    const { library, pool } = this.workspace;
    return library.pack_rows(
      pool,
      this.struct,
      firstRow,
      order.length,
      source,
      this.rowBytes,
      order,
    );
  }

  readRow(row: number, into: Float32Array<ArrayBuffer>): void {
    if (!isCount(row + 1, this.rows) || into.length < this.columns) {
      check(false, `row ${row} of ${this.rows}, into ${into.length} values`);
    }
    this.workspace.library.read_row(this.struct, row, into);
  }
}

export function isCount(value: number, most: number): boolean {
  return Number.isInteger(value) && value >= 1 && value <= most;
}

/** Native code trusts its arguments, so each is checked on this side. */
export function check(holds: boolean, what: string): void {
  if (!holds) throw new RangeError(`The engine's kernels cannot take ${what}`);
}
