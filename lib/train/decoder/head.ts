// Finds how little of the head a task's answers need.
import type { Tokenizer } from "../../model/tokenizer.ts";
import { copiedTokens } from "../../task/copied_tokens.ts";
import type { Task } from "../../task/task.ts";
import type { Row } from "./rows.ts";

/** Tokenizers number their tokens about from the most common on. These shares of them are tried. */
const FIRST_SHARES = [1 / 8, 1 / 4];
/** A token that is listed is kept in f32, and costs as much as this many of the first. */
const LISTED_COST = 4;
/** Fewer held-out answers cannot show that a cut is harmless. */
const LEAST_ANSWERS = 100;
/** The share of held-out answers that a cut may change, if they were all wrong anyway. */
const MOST_CHANGED = 0.01;

/**
 * The common tokens, and those that the examples' answers could not have copied. A prompt's own are
 * added when it is served. Nothing, where the model needs other tokens for rows that it has not seen.
 *
 * @param heldOut With the answers that the model gave itself, from its whole head.
 */
export function headFor(
  examples: readonly Row[],
  heldOut: readonly (Row & { right: boolean })[],
  tokenizer: Tokenizer,
): Task["head"] {
  if (heldOut.length < LEAST_ANSWERS) return undefined;
  const uncopied = ({ prompt, answer }: Row) => {
    const copied = copiedTokens(prompt, tokenizer);
    return answer.filter((id) => !copied.has(id));
  };
  const known = new Set([...tokenizer.stopIds, ...examples.flatMap(uncopied)]);
  const needs = heldOut.map((row) => ({ ...row, ids: uncopied(row) }));
  return FIRST_SHARES.map((share) => {
    const first = Math.ceil(share * tokenizer.vocabSize);
    return { first, others: [...known].filter((id) => id >= first).sort((a, b) => a - b) };
  }).find(({ first, others }) => {
    const changed = needs.filter(({ ids }) => ids.some((id) => id >= first && !known.has(id)));
    return first + LISTED_COST * others.length <= tokenizer.vocabSize / 2 &&
      changed.length <= MOST_CHANGED * heldOut.length && !changed.some(({ right }) => right);
  });
}
