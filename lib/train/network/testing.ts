// What the tests and testdata/record.py share: tiny models, a batch, and a summary of a gradient.
import { seededRandom } from "../../base/random.ts";
import { indices, matrix } from "../../math/matrix.ts";
import { openCheckpoint } from "../../model/checkpoint.ts";
import { openEncoderCheckpoint } from "../../model/encoder_checkpoint.ts";
import { tinyEncoder } from "../../model/encoder_testing.ts";
import { tinyCheckpoint, type TinyName, tinyNames } from "../../model/testing.ts";
import { unusualLayers } from "../../model/transformer.ts";
import type { Network } from "./types.ts";

export const ENCODERS = ["bert", "roberta", "distilbert"] as const;
export const DECODERS = tinyNames((shape) => !shape.experts && !unusualLayers(shape));
type Name = TinyName | typeof ENCODERS[number];

const isEncoder = (name: Name): name is typeof ENCODERS[number] =>
  ENCODERS.includes(name as "bert");

export function writeTiny(parent: string, name: Name): Promise<string> {
  return isEncoder(name) ? tinyEncoder(parent, name) : tinyCheckpoint(parent, name);
}

export function openTiny(folder: string, name: Name) {
  return isEncoder(name) ? openEncoderCheckpoint(folder) : openCheckpoint(folder);
}

/** They start alike, and are longer than the tiny models' windows and Phi-3's first context. */
export const SEQUENCES = [37, 33, 35].map((length, row) => {
  const random = seededRandom(row);
  return indices(0, length).map((at) => at < 5 - row ? 7 + at : 5 + Math.floor(25 * random()));
});

/** A decoder's mean loss on each sequence from its third token on. */
export async function nextTokenLoss(
  network: Network<unknown>,
  sequences = SEQUENCES,
  options = {},
) {
  const { hidden, starts } = await network.forward(sequences, options);
  const at = sequences.flatMap(({ length }, i) => indices(starts[i] + 1, starts[i] + length - 1));
  const tokens = sequences.flatMap((sequence) => sequence.slice(2));
  const { loss, gradient } = await network.tokenLoss(hidden, { at, tokens });
  if (gradient) await network.backward(gradient);
  return loss;
}

/** The mean over the tokens of the sum of hidden[i] · sin(i), counting through the whole batch. */
export async function probeLoss(network: Network<unknown>, sequences = SEQUENCES, options = {}) {
  const { hidden: { rows, columns, values } } = await network.forward(sequences, options);
  const probe = values.map((_, i) => Math.sin(i) / rows);
  await network.backward(matrix(rows, columns, probe));
  return values.reduce((sum, value, i) => sum + value * probe[i], 0);
}

/** Its length, and three sums with random signs. An error shows in each at about its own length. */
export function summarize(values: Float32Array): number[] {
  const signed = (random: () => number) =>
    values.reduce((sum, value) => sum + (random() < 0.5 ? value : -value), 0);
  const length = Math.sqrt(values.reduce((sum, value) => sum + value * value, 0));
  return [length, ...[1, 2, 3].map((seed) => signed(seededRandom(seed)))];
}
