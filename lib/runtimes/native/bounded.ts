// Rounds matrices again, to the layout of kernels/bounded.c.
import { median } from "../../math/stats.ts";
import { BOUNDED, MATRIX, TILE_ROWS } from "./abi.ts";
import { check, type Factor, type Matrix } from "./matrix.ts";
import type { Workspace } from "./workspace.ts";

/** No column is scaled further than this, either way. */
const MOST_FACTOR = 16;

/** Takes matrices that read one input, and the gains of the norm that gives it, if one does. */
export function boundedCopies(
  workspace: Workspace,
  sources: { matrix: Matrix; bias?: Float32Array }[],
  gains?: Float32Array,
): Factor[] {
  const { library } = workspace;
  // Of queries, keys and values, the last are by far the most sensitive.
  const inputFactors = balancingFactors(sources.at(-1)!.matrix, gains);
  return sources.map(({ matrix, bias }) => {
    const { rows, columns } = matrix;
    check(columns === inputFactors.length, "unequal inputs");
    check((bias?.length ?? rows) === rows, `${bias?.length} biases for ${rows} rows`);
    const tileBytes = library.bounded_tile_bytes(columns);
    const struct = MATRIX.fill({
      tiles: workspace.allocate(Math.ceil(rows / TILE_ROWS) * tileBytes),
      type: BOUNDED,
      rows,
      columns,
      tile_bytes: tileBytes,
      bias: workspace.hold(bias),
    });
    const values = new Float32Array(columns);
    for (let row = 0; row < rows; row++) {
      matrix.readRow(row, values);
      for (let i = 0; i < columns; i++) values[i] /= inputFactors[i];
      library.write_bounded_row(struct, row, values);
    }
    return { struct, rows, columns, inputFactors };
  });
}

/**
 * A few of an encoder's inputs are up to a hundred times the rest, and would leave their blocks few
 * levels. As in SmoothQuant (Xiao et al. 2023), they are scaled down and their weights up. They
 * need no calibration to find, since they have large gains or small weights.
 */
function balancingFactors(matrix: Matrix, gains?: Float32Array): Float32Array {
  const { rows, columns } = matrix;
  const [values, squares] = [new Float32Array(columns), new Float64Array(columns)];
  for (let row = 0; row < rows; row++) {
    matrix.readRow(row, values);
    for (let i = 0; i < columns; i++) squares[i] += values[i] ** 2;
  }
  const factors = Array.from(squares, (sum, i) => sum ** 0.25 / Math.abs(gains?.[i] ?? 1) || 0);
  const usual = median(factors);
  return Float32Array.from(
    factors,
    (each) => Math.min(MOST_FACTOR, Math.max(1 / MOST_FACTOR, each / usual)) || 1,
  );
}
