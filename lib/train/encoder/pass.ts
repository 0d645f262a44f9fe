// Takes some rows through an encoder and its heads, and the loss's gradient back.
import { addTo, addToRows, type Matrix, matrix, rowRange } from "../../math/matrix.ts";
import type { EncoderModel } from "../../model/encoder.ts";
import { headLayout, pool } from "../../task/heads.ts";
import type { Field } from "../../task/task.ts";
import type { Network } from "../network/types.ts";
import { answerLoss } from "./loss.ts";
import type { ReadRow } from "./rows.ts";

export type EncoderNetwork = Network<EncoderModel>;

export interface PassOptions {
  maxTokens: number;
  smoothing?: number;
  /** The last hidden states are drawn to this network's, by `weight` times their relative error. */
  teacher?: { network: EncoderNetwork; weight: number };
  importance?: boolean;
}

/** Runs of rows that each fit a pass. */
function passesOf<Row extends { tokens: number }>(
  rows: readonly Row[],
  maxTokens: number,
): Row[][] {
  const passes: Row[][] = [];
  let room = 0;
  for (const row of rows) {
    if (row.tokens > room) {
      passes.push([]);
      room = maxTokens;
    }
    passes.at(-1)!.push(row);
    room -= row.tokens;
  }
  return passes;
}

/** Each row's part of a matrix of packed tokens, as a view. */
function byRow(packed: Matrix, rows: readonly { tokens: number }[]): Matrix[] {
  let at = 0;
  return rows.map(({ tokens }) => rowRange(packed, at, at += tokens));
}

/** Each window's last hidden states, with no gradient to follow. */
export async function statesOf(
  network: EncoderNetwork,
  windows: readonly number[][],
  maxTokens: number,
): Promise<Float32Array[]> {
  const states = [];
  for (const pass of passesOf(windows.map((ids) => ({ ids, tokens: ids.length })), maxTokens)) {
    const { hidden } = await network.forward(pass.map(({ ids }) => ids), { training: false });
    states.push(...byRow(hidden, pass).map(({ values }) => values));
  }
  return states;
}

/** Adds the gradient of the rows' mean loss to the network's, and gives that loss. */
export async function addGradient(
  network: EncoderNetwork,
  fields: readonly Field[],
  batch: readonly ReadRow[],
  { maxTokens, smoothing, teacher, importance }: PassOptions,
): Promise<number> {
  const [outputs, lossOf, weight] = [
    headLayout(fields),
    answerLoss(fields, smoothing),
    1 / batch.length,
  ];
  let loss = 0;
  for (const rows of passesOf(batch, maxTokens)) {
    const windows = rows.flatMap(({ windows }) => windows);
    const { hidden } = await network.forward(windows, { importance });
    const pooled = byRow(hidden, rows).map(pool);
    const units = matrix(rows.length, hidden.columns);
    pooled.forEach(({ unit }, row) => units.values.set(unit, row * units.columns));

    const head = async (name: "pooled" | "tokens", input: Matrix) => {
      const scores = outputs[name] ? await network.applyHead(name, input) : matrix(input.rows, 0);
      const gradient = matrix(scores.rows, scores.columns);
      const back = () =>
        outputs[name] ? network.backHead(name, input, gradient) : matrix(input.rows, input.columns);
      return { scores, gradient, back };
    };
    const [ofPooled, ofTokens] = [await head("pooled", units), await head("tokens", hidden)];
    const [scores, gradients] = (["scores", "gradient"] as const).map((part) =>
      byRow(ofTokens[part], rows).map((tokens, row) => ({
        pooled: rowRange(ofPooled[part], row, row + 1).values,
        tokens,
      }))
    );
    rows.forEach((row, at) => loss += weight * lossOf(scores[at], row, gradients[at], weight));

    const [gradient, ofUnits] = [await ofTokens.back(), await ofPooled.back()];
    const parts = byRow(gradient, rows);
    pooled.forEach(({ unit, length }, row) => {
      // Only what is across a unit vector can turn it.
      const own = rowRange(ofUnits, row, row + 1).values;
      const along = dot(own, unit);
      addToRows(parts[row], own.map((value, i) => value - along * unit[i]), 1 / length);
    });
    if (teacher) {
      const { hidden: taught } = await teacher.network.forward(windows, { training: false });
      const scale = teacher.weight * weight * rows.length / dot(taught.values, taught.values);
      const error = addTo(taught, hidden, -1);
      loss += scale * dot(error.values, error.values);
      addTo(gradient, error, -2 * scale);
    }
    await network.backward(gradient);
  }
  return loss;
}

export function dot(a: Float32Array, b: Float32Array): number {
  let sum = 0;
  for (let i = 0; i < a.length; i++) sum += a[i] * b[i];
  return sum;
}
