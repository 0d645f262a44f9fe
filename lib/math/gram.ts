// A Gram matrix that is written out only in part, in the order that its reader wants. A wide one
// takes hundreds of megabytes, and every copy of it costs as much as factoring it.
import { indices, type Matrix, matrix, mirror } from "./matrix.ts";

export interface Gram {
  readonly diagonal: Float32Array;
  /** For these channels in this order. Only the upper triangle need be right. */
  upper(channels: Int32Array): Promise<Matrix>;
}

export async function wholeGram(gram: Gram): Promise<Matrix> {
  return mirror(await gram.upper(Int32Array.from(gram.diagonal.keys())));
}

/** Of these channels, in this order. */
export function subGram(gram: Gram, picks: ArrayLike<number>): Gram {
  return {
    diagonal: Float32Array.from(picks, (pick) => gram.diagonal[pick]),
    upper: (channels) => gram.upper(channels.map((channel) => picks[channel])),
  };
}

export function withDiagonal(gram: Gram, squares: Float32Array): Gram {
  return {
    diagonal: squares,
    async upper(channels) {
      const part = await gram.upper(channels);
      channels.forEach((channel, at) => part.values[at * (part.rows + 1)] = squares[channel]);
      return part;
    },
  };
}

/** Once each channel is multiplied by its factor. */
export function scaledGram(gram: Gram, factors: ArrayLike<number>): Gram {
  return {
    diagonal: gram.diagonal.map((square, channel) => square * factors[channel] ** 2),
    async upper(channels) {
      const part = await gram.upper(channels),
        own = Float32Array.from(channels, (at) => factors[at]);
      for (let row = 0, { rows, values } = part; row < rows; row++) {
        for (let i = row; i < rows; i++) values[row * rows + i] *= own[row] * own[i];
      }
      return part;
    },
  };
}

/** With channels that are always zero, up to this size. */
export function paddedGram(gram: Gram, size: number): Gram {
  const { length } = gram.diagonal;
  if (size === length) return gram;
  return {
    diagonal: Float32Array.from({ length: size }, (_, channel) => gram.diagonal[channel] ?? 0),
    async upper(channels) {
      const places = indices(0, channels.length).filter((at) => channels[at] < length);
      const { values, columns } = await gram.upper(Int32Array.from(places, (at) => channels[at]));
      const part = matrix(channels.length, channels.length);
      places.forEach((place, row) => {
        for (let i = row; i < columns; i++) {
          part.values[place * part.columns + places[i]] = values[row * columns + i];
        }
      });
      return part;
    },
  };
}
