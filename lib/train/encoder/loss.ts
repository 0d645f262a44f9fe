// The negative log likelihood of an example's answer, and its gradient of the heads' scores.
import { sum } from "../../math/stats.ts";
import { logTotalOfSets } from "../../task/decode.ts";
import { fieldScores, headLayout, type Scores } from "../../task/heads.ts";
import type { Piece } from "../../task/reading.ts";
import { logAdd, type Span } from "../../task/spans.ts";
import type { Target } from "../../task/targets.ts";
import type { Field } from "../../task/task.ts";

/** A `Target` on the pieces of its message. */
export interface Goal {
  values: number[];
  spans: Span[];
}

/** Nothing, if the target needs a span that starts or ends inside a piece. */
export function goalOf(field: Field, target: Target, pieces: readonly Piece[]): Goal | undefined {
  const spans = target.spans.map(({ range: [from, to], frame }) => ({
    first: pieces.findIndex(({ start }) => start === from),
    last: pieces.findIndex(({ end }) => end === to),
    frame,
  })).filter(({ first, last }) => first >= 0 && last >= 0);
  const isMet = field.kind === "span"
    ? spans.length + target.values.length > 0
    : spans.length === target.spans.length;
  return isMet ? { values: target.values, spans } : undefined;
}

/**
 * Gives the loss of one row, and adds `weight` times its gradient to `gradient`. A field with no
 * goal is passed over. `smoothing` is the share of a label's target that is spread over all.
 */
export function answerLoss(fields: readonly Field[], smoothing = 0) {
  const { places } = headLayout(fields);
  return (
    scores: Scores,
    { pieces, goals }: { pieces: readonly Piece[]; goals: readonly (Goal | undefined)[] },
    gradient: Scores,
    weight: number,
  ): number =>
    sum(fields.map((field, at) => {
      const goal = goals[at];
      if (!goal) return 0;
      const { logits, lattice } = fieldScores(field, places[at], scores, pieces);
      const pooled = gradient.pooled.subarray(places[at].pooled);
      const tokens = gradient.tokens.values;
      const isList = field.kind === "labels" || field.kind === "spans";
      const rights = [
        ...goal.values.map((value) => logits[value]),
        ...goal.spans.map((span) => lattice!.score(span)),
      ];
      const logRight = isList ? sum(rights) : rights.reduce(logAdd);
      const logTotal = field.kind === "labels"
        ? logTotalOfSets(field, logits)
        : logits.reduce(logAdd, lattice?.logTotal(isList) ?? -Infinity);
      const spread = field.kind === "label" ? smoothing : 0;

      // The gradient is what the model expects, less what it would if it knew the answer.
      const logSets = field.kind === "labels" && sum(logits.map((logit) => logAdd(0, logit)));
      logits.forEach((logit, value) => {
        const others = logSets === false ? 0 : logSets - logAdd(0, logit);
        pooled[value] += weight * (Math.exp(logit + others - logTotal) - spread / logits.length);
      });
      lattice?.addAll(tokens, isList, logTotal, weight);
      const shares = rights.map((right) => isList ? 1 : Math.exp(right - logRight) * (1 - spread));
      goal.values.forEach((value, at) => pooled[value] -= weight * shares[at]);
      goal.spans.forEach((span, at) =>
        lattice!.addSpan(tokens, span, -weight * shares[goal.values.length + at])
      );
      return logTotal - (1 - spread) * logRight - (spread && spread * sum(logits) / logits.length);
    }));
}
