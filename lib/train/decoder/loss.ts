// The loss on the answers alone, towards the examples' tokens and the larger model's likeliest ones.
import { select } from "../../math/matrix.ts";
import { sum } from "../../math/stats.ts";
import type { Transformer } from "../../model/transformer.ts";
import type { ForwardOptions, Network } from "../network/types.ts";
import type { Row } from "./rows.ts";

/** How many of the larger model's tokens are kept for each place, and their share of the target. */
const SOFT = { tokens: 8, share: 0.5 };

/** `SOFT.tokens` entries for each token of an answer. */
export interface SoftTargets {
  tokens: Int32Array;
  probabilities: Float32Array;
}

type Decoder = Network<Transformer>;

/** Adds the gradient of the answers' loss over `passes` to the network's. Gives the loss a token. */
export async function learn(
  network: Decoder,
  passes: readonly (Row & { soft?: SoftTargets })[][],
  options?: ForwardOptions,
): Promise<number> {
  const weight = 1 / sum(passes.flat().map(({ answer }) => answer.length));
  let total = 0;
  for (const rows of passes) {
    const { hidden, at } = await forward(network, rows, options);
    const tokens = rows.flatMap(({ answer }) => answer);
    const soft = rows.some(({ soft }) => soft) ? joined(rows) : undefined;
    const { loss, gradient } = await network.tokenLoss(hidden, { at, tokens, soft, weight });
    await network.backward(gradient!);
    total += loss;
  }
  return total;
}

/** For each of the rows of one pass. */
export async function softTargets(network: Decoder, rows: readonly Row[]): Promise<SoftTargets[]> {
  const { hidden, at } = await forward(network, rows, { training: false });
  const { values, columns } = await network.logits(select(hidden, at));
  let place = 0;
  return rows.map(({ answer }) => {
    const soft = emptyTargets(answer.length);
    for (let start = 0; start < soft.tokens.length; start += SOFT.tokens) {
      const logits = values.subarray(place * columns, ++place * columns);
      const top = likeliest(logits);
      const weights = top.map((id) => Math.exp(logits[id] - logits[top[0]]));
      soft.tokens.set(top, start);
      soft.probabilities.set(weights.map((weight) => weight / sum(weights)), start);
    }
    return soft;
  });
}

/** `at` has the rows of `hidden` after which an answer's tokens come. */
async function forward(network: Decoder, rows: readonly Row[], options?: ForwardOptions) {
  const sequences = rows.map(({ prompt, answer }) => [...prompt, ...answer.slice(0, -1)]);
  const { hidden, starts } = await network.forward(sequences, options);
  const at = rows.flatMap(({ prompt, answer }, row) =>
    answer.map((_, place) => starts[row] + prompt.length - 1 + place)
  );
  return { hidden, at };
}

function likeliest(logits: Float32Array): number[] {
  const top: number[] = [];
  for (let id = 0, least = -Infinity; id < logits.length; id++) {
    if (!(logits[id] > least)) continue;
    top.push(id);
    top.sort((a, b) => logits[b] - logits[a]).splice(SOFT.tokens);
    if (top.length === SOFT.tokens) least = logits[top.at(-1)!];
  }
  return top;
}

function emptyTargets(places: number): SoftTargets {
  const length = places * SOFT.tokens;
  return { tokens: new Int32Array(length), probabilities: new Float32Array(length) };
}

/** A row that the larger model has not seen has only its own tokens as targets. */
function joined(rows: readonly (Row & { soft?: SoftTargets })[]): SoftTargets & { share: number } {
  const { tokens, probabilities } = emptyTargets(sum(rows.map(({ answer }) => answer.length)));
  let start = 0;
  for (const { answer, soft } of rows) {
    if (soft) {
      tokens.set(soft.tokens, start);
      probabilities.set(soft.probabilities, start);
    } else {
      answer.forEach((token, place) => {
        tokens[start + place * SOFT.tokens] = token;
        probabilities[start + place * SOFT.tokens] = 1;
      });
    }
    start += answer.length * SOFT.tokens;
  }
  return { tokens, probabilities, share: SOFT.share };
}
