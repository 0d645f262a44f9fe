// The steps that both sides take. peer.py has the same losses.
import { seededRandom } from "../../../lib/base/random.ts";
import { indices, matrix } from "../../../lib/math/matrix.ts";
import type { Network } from "../../../lib/train/network/types.ts";

export const LEARNING_RATE = 1e-4;
/** The last tokens of a decoder's row, which its loss is on. */
export const ANSWER_TOKENS = 12;

export interface Load {
  kind: "encoder" | "decoder";
  model: string;
  rows: number;
  rowTokens: number;
}

export interface Round {
  seconds: number;
  losses: number[];
}

/** Random tokens, in rows of one length: PyTorch pads nothing, and Lathe shares no prefix. */
export function batchOf({ kind, rows, rowTokens }: Load, seed: number): number[][] {
  const random = seededRandom(seed);
  const length = kind === "encoder" ? rowTokens : rowTokens + 1;
  return indices(0, rows).map(() => indices(0, length).map(() => 1000 + (9000 * random() | 0)));
}

/** The mean square of each row's first hidden state. */
async function encoderLoss(network: Network<unknown>, batch: number[][]): Promise<number> {
  const { hidden: { rows, columns, values }, starts } = await network.forward(batch);
  const [gradient, count] = [matrix(rows, columns), batch.length * columns];
  let loss = 0;
  for (const start of starts.slice(0, -1)) {
    for (let at = start * columns; at < (start + 1) * columns; at++) {
      loss += values[at] ** 2 / count;
      gradient.values[at] = 2 * values[at] / count;
    }
  }
  await network.backward(gradient);
  return loss;
}

async function decoderLoss(network: Network<unknown>, batch: number[][]): Promise<number> {
  const { hidden, starts } = await network.forward(batch.map((row) => row.slice(0, -1)));
  const { loss, gradient } = await network.tokenLoss(hidden, {
    at: starts.slice(1).flatMap((end) => indices(end - ANSWER_TOKENS, end)),
    tokens: batch.flatMap((row) => row.slice(-ANSWER_TOKENS)),
  });
  await network.backward(gradient!);
  return loss;
}

export async function takeSteps(
  network: Network<unknown>,
  { kind }: Load,
  batches: number[][][],
): Promise<Round> {
  const [startMs, losses] = [performance.now(), [] as number[]];
  for (const batch of batches) {
    losses.push(await (kind === "encoder" ? encoderLoss : decoderLoss)(network, batch));
    await network.step(LEARNING_RATE);
  }
  return { seconds: (performance.now() - startMs) / 1000, losses };
}
