// An encoder's two heads. One scores the fields' values from the whole message, and one the edges
// and insides of spans from each token.
import { type Matrix, matrix } from "../math/matrix.ts";
import type { Piece } from "./reading.ts";
import { SPAN_COLUMNS, SpanLattice } from "./spans.ts";
import type { Field } from "./task.ts";

export type Heads = Record<keyof Scores, { weight: Matrix; bias: Float32Array }>;

/** Of one message. */
export interface Scores {
  /** One for each value of each field. */
  pooled: Float32Array;
  /** A row for each token. */
  tokens: Matrix;
}

export interface HeadLayout {
  /** How many outputs each head has. */
  pooled: number;
  tokens: number;
  /** Where each field's start. */
  places: { pooled: number; tokens: number }[];
}

function framesOf({ kind, frames = [] }: Field): number {
  return kind === "span" ? 1 : frames.length;
}

export function headLayout(fields: readonly Field[]): HeadLayout {
  const next = { pooled: 0, tokens: 0 };
  const places = fields.map((field) => {
    const place = { ...next };
    next.pooled += field.values.length;
    next.tokens += SPAN_COLUMNS * framesOf(field);
    return place;
  });
  return { ...next, places };
}

/** A field's part of the scores. */
export function fieldScores(
  field: Field,
  place: HeadLayout["places"][number],
  scores: Scores,
  pieces: readonly Piece[],
): { logits: number[]; lattice?: SpanLattice } {
  const frames = framesOf(field);
  return {
    logits: [...scores.pooled.subarray(place.pooled, place.pooled + field.values.length)],
    lattice: frames ? new SpanLattice(pieces, scores.tokens, place.tokens, frames) : undefined,
  };
}

/** The direction of a message's mean hidden state, and the length of their sum. */
export function pool({ columns, values }: Matrix): { unit: Float32Array; length: number } {
  const unit = new Float32Array(columns);
  for (let at = 0; at < values.length; at += columns) {
    for (let i = 0; i < columns; i++) unit[i] += values[at + i];
  }
  const length = Math.sqrt(unit.reduce((sum, value) => sum + value * value, 0)) || 1;
  for (let i = 0; i < columns; i++) unit[i] /= length;
  return { unit, length };
}

/** In plain JavaScript: a thousandth of the encoder's work is not worth waking threads for. */
export function scoresOf(heads: Heads, hidden: Matrix): Scores {
  return {
    pooled: linear(heads.pooled, matrix(1, hidden.columns, pool(hidden).unit)).values,
    tokens: linear(heads.tokens, hidden),
  };
}

function linear({ weight, bias }: Heads["pooled"], { rows, columns, values }: Matrix): Matrix {
  const [result, weights] = [matrix(rows, weight.rows), weight.values];
  for (let row = 0; row < rows; row++) {
    for (let output = 0; output < weight.rows; output++) {
      let sum = bias[output];
      for (let i = row * columns, at = output * columns, end = at + columns; at < end;) {
        sum += values[i++] * weights[at++];
      }
      result.values[row * weight.rows + output] = sum;
    }
  }
  return result;
}
