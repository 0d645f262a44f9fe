// Gives a small model another model's vocabulary, so that it can draft for that one.
import { Buffer } from "node:buffer";
import type { Tokenizer } from "../../model/tokenizer.ts";
import { modelSpec, type Transformer } from "../../model/transformer.ts";

/** A token that begins with a piece is rarer than the piece, so its logit is this much nearer the mean. */
const LONGER_TOKEN_SHRINK = 0.15;
/** In the embedding of a token of several pieces, each piece weighs this much more than the one before. */
const LATER_PIECE_WEIGHT = 1.5;

/** For each token of `target`, the tokens of `own` that spell it, longest first. None if they cannot. */
export function piecesOf(own: Tokenizer, target: Tokenizer): number[][] {
  const spell = (tokenizer: Tokenizer, id: number) =>
    Buffer.from(tokenizer.tokenBytes(id)).toString("latin1");
  const ids = new Map<string, number>();
  for (let id = own.vocabSize - 1; id >= 0; id--) ids.set(spell(own, id), id);
  return Array.from({ length: target.vocabSize }, (_, id) => {
    let text = spell(target, id);
    if (target.isSpecial(id) && !ids.has(text)) {
      return [(target.stopIds.includes(id) ? own.eosId : own.bosId) ?? []].flat();
    }
    const pieces = [];
    while (text) {
      let length = text.length;
      while (length > 1 && !ids.has(text.slice(0, length))) length--;
      pieces.push(ids.get(text.slice(0, length)) ?? []);
      text = text.slice(length);
    }
    return pieces.flat();
  });
}

/**
 * The same layers between new tables. A token is read as a blend of its pieces, and scored as its
 * first piece, so the tables are no longer tied.
 */
export function transplant(
  model: Transformer,
  pieces: readonly number[][],
  vocabSize: number,
): Transformer {
  const { width } = model.shape;
  const shape = { ...model.shape, vocabSize, tiedHead: false };
  const [from, to] = [modelSpec(model.shape), modelSpec(shape)];

  /** `weightsOf` gives a weight for each piece. What they leave of 1 goes to the mean row. */
  function blended(name: string, weightsOf: (own: number[]) => number[]) {
    const old = model.read(name);
    const mean = new Float32Array(width);
    for (let i = 0; i < old.length; i++) mean[i % width] += old[i] / model.shape.vocabSize;
    const table = new Float32Array(vocabSize * width);
    for (let id = 0; id < vocabSize; id++) {
      const [own = [], row] = [pieces[id], table.subarray(id * width, (id + 1) * width)];
      row.set(mean);
      weightsOf(own).forEach((weight, at) => {
        const start = own[at] * width;
        for (let i = 0; i < width; i++) row[i] += weight * (old[start + i] - mean[i]);
      });
    }
    return table;
  }

  function embeddingWeights(own: number[]): number[] {
    const weights = own.map((_, at) => LATER_PIECE_WEIGHT ** (at - own.length));
    // Pieces are nearly orthogonal, so this keeps a row's length.
    const length = Math.hypot(...weights);
    return weights.map((weight) => weight / length);
  }

  const headWeights = ({ length }: number[]) =>
    length ? [length > 1 ? 1 - LONGER_TOKEN_SHRINK : 1] : [];

  return {
    shape,
    read: (name) =>
      name === to.embedding.name
        ? blended(from.embedding.name, embeddingWeights)
        : name === to.head.name
        ? blended(from.head.name, headWeights)
        : model.read(name),
  };
}
