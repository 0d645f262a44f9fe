import { progress } from "../../base/progress.ts";
import {
  indices,
  type Matrix,
  matrix,
  rowRange,
  scaleRows,
  select,
  transpose,
} from "../../math/matrix.ts";
import { multiply } from "../../math/gemm.ts";
import { modelSpec, type Transformer } from "../../model/transformer.ts";
import { damp, invert } from "../../math/cholesky.ts";
import { readMatrix } from "../calibrate/forward.ts";
import { wholeGram } from "../../math/gram.ts";
import { loadGram } from "../calibrate/moments.ts";
import type { Calibration } from "../calibrate/statistics.ts";
import { cachedStore } from "../calibrate/store.ts";
import { type Ranking, unitCount } from "./plan.ts";

const DAMPING = 0.01;
/** Channels leave in this many rounds, since each round rewrites a whole inverse. */
const ROUNDS = 20;

/** Ranks every sublayer's units by the KL that their removal costs once the rest are refitted. */
export async function rankByEffect(calibration: Calibration): Promise<Ranking[]> {
  const { model } = calibration;
  const { sublayers } = modelSpec(model.shape);
  const store = await cachedStore(`${calibration.key}-rankings`, 0, async (store) => {
    const [activations, gradients] = [
      await calibration.activations(),
      await calibration.gradients(),
    ];
    using bar = progress("Ranking heads and channels", sublayers.length);
    for (const sublayer of sublayers) {
      const { output } = sublayer;
      const weight = readMatrix(model, output.weight);
      scaleRows(
        weight,
        gradients.squares(output.weight).map((square) => Math.sqrt(square / 2)),
      );
      const gram = await wholeGram(loadGram(activations, output.input, !!output.bias));
      const { order, costs } = await eliminate(
        weight,
        damp(gram, DAMPING),
        sublayer.hiddenWidth / unitCount(sublayer),
      );
      store.save(`${output.input}.order`, Float32Array.from(order));
      store.save(`${output.input}.costs`, Float32Array.from(costs));
      bar.advance();
    }
  });
  return sublayers.map(({ output }) => ({
    order: [...store.load(`${output.input}.order`)],
    costs: [...store.load(`${output.input}.costs`)],
  }));
}

/** Ranks units by the size of their weights alone, as a share of their sublayer's. */
export function rankByMagnitude(model: Transformer): Ranking[] {
  return modelSpec(model.shape).sublayers.map((sublayer) => {
    const units = unitCount(sublayer);
    const { columns, values } = readMatrix(model, sublayer.output.weight);
    const squares = new Float64Array(units);
    for (let at = 0; at < values.length; at++) {
      squares[Math.floor(at % columns * units / columns)] += values[at] * values[at];
    }
    const perWeight = squares.reduce((sum, square) => sum + square) / values.length || 1;
    const order = indices(0, units).sort((a, b) => squares[a] - squares[b]);
    return { order, costs: order.map((unit) => squares[unit] / perWeight) };
  });
}

/**
 * Optimal Brain Surgeon (Hassibi and Stork 1993) on whole inputs of `weight`, `unitWidth` at a time.
 * Removing inputs P and refitting the others costs tr(W_P (H⁻¹)_PP⁻¹ W_Pᵀ), after which W and H⁻¹
 * are updated, so that a unit costs more once the units that could stand in for it have gone.
 */
export async function eliminate(weight: Matrix, gram: Matrix, unitWidth: number): Promise<Ranking> {
  let inverse = await invert(gram);
  let byInput = matrix(
    weight.columns,
    weight.rows,
    transpose(weight.values, weight.rows, weight.columns),
  );
  let alive = indices(0, weight.columns / unitWidth);
  const batch = Math.ceil(alive.length / ROUNDS);
  const ranking: Ranking = { order: [], costs: [] };
  const inputsOf = (units: number[]) =>
    units.flatMap((unit) => indices(unit * unitWidth, (unit + 1) * unitWidth));
  while (true) {
    const picks = unitWidth === 1
      ? await cheapestInputs(byInput, inverse, Math.min(batch, alive.length))
      : [await cheapestGroup(byInput, inverse, unitWidth)];
    for (const { index, cost } of picks) {
      ranking.order.push(alive[index]);
      ranking.costs.push(cost);
    }
    const picked = new Set(picks.map(({ index }) => index));
    const staying = [...alive.keys()].filter((index) => !picked.has(index));
    if (!staying.length) return ranking;
    const [gone, kept] = [inputsOf([...picked]), inputsOf(staying)];
    const across = select(inverse, gone, kept);
    const share = await multiply(await invert(damp(select(inverse, gone, gone), 1e-5)), across);
    const update = (by: Matrix, plus: Matrix) =>
      multiply(share, by, { transposeA: true, plus, negate: true });
    byInput = await update(select(byInput, gone), select(byInput, kept));
    inverse = await update(across, select(inverse, kept, kept));
    alive = staying.map((index) => alive[index]);
  }
}

interface Removal {
  index: number;
  cost: number;
}

async function cheapestGroup(byInput: Matrix, inverse: Matrix, width: number): Promise<Removal> {
  let best = { index: 0, cost: Infinity };
  for (let index = 0; index * width < inverse.rows; index++) {
    const inputs = indices(index * width, (index + 1) * width);
    const rows = rowRange(byInput, index * width, (index + 1) * width);
    const solved = await multiply(
      await invert(damp(select(inverse, inputs, inputs), 1e-5)),
      rows,
    );
    const cost = dot(solved.values, rows.values);
    if (cost < best.cost) best = { index, cost };
  }
  return best;
}

/** Picks one input at a time, exactly, but only among the cheapest, whose matrices are small. */
async function cheapestInputs(byInput: Matrix, inverse: Matrix, count: number): Promise<Removal[]> {
  const alone = indices(0, inverse.rows).map((i) => {
    const { values } = rowRange(byInput, i, i + 1);
    return dot(values, values) / inverse.values[i * (inverse.rows + 1)];
  });
  const shortlist = [...alone.keys()].sort((a, b) => alone[a] - alone[b]).slice(0, 2 * count);
  const size = shortlist.length;
  const rows = select(byInput, shortlist);
  const products = (await multiply(rows, rows, { transposeB: true })).values;
  const corner = select(inverse, shortlist, shortlist).values;
  // Only the diagonals are kept up. A row catches up with the earlier steps when it is picked.
  const [ownProducts, ownCorner] = [products, corner].map((values) =>
    Float64Array.from(shortlist, (_, i) => values[i * (size + 1)])
  );
  const costOf = (i: number) => Math.abs(ownProducts[i] / ownCorner[i]) || 0;
  const steps: { shares: Float64Array; pivot: number; rest: Float64Array }[] = [];
  let left = indices(0, size);
  return Array.from({ length: count }, () => {
    const pick = left.reduce((best, i) => costOf(i) < costOf(best) ? i : best);
    const cost = costOf(pick);
    left = left.filter((i) => i !== pick);
    const shares = new Float64Array(corner.subarray(pick * size, (pick + 1) * size));
    const rest = new Float64Array(products.subarray(pick * size, (pick + 1) * size));
    for (const { shares: theirShares, pivot, rest: theirRest } of steps) {
      const [share, part] = [theirShares[pick], theirRest[pick]];
      for (let j = 0; j < size; j++) {
        shares[j] -= share * pivot * theirShares[j];
        rest[j] -= share * theirRest[j] + part * theirShares[j];
      }
    }
    const [pivot, square] = [shares[pick], rest[pick]];
    for (let j = 0; j < size; j++) {
      shares[j] /= pivot;
      rest[j] -= shares[j] * square / 2;
      ownCorner[j] -= pivot * shares[j] ** 2;
      ownProducts[j] -= 2 * shares[j] * rest[j];
    }
    steps.push({ shares, pivot, rest });
    return { index: shortlist[pick], cost };
  });
}

function dot(a: Float32Array, b: Float32Array): number {
  let sum = 0;
  for (let i = 0; i < a.length; i++) sum += a[i] * b[i];
  return sum;
}
