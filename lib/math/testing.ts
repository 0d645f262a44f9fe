import type { Gram } from "./gram.ts";
import { diagonal, type Matrix, select } from "./matrix.ts";

export function asGram(symmetric: Matrix): Gram {
  return {
    diagonal: diagonal(symmetric),
    upper: (channels) => Promise.resolve(select(symmetric, channels, channels)),
  };
}
