// From the heads' scores to the likeliest answer that fits the schema.
import { sum } from "../math/stats.ts";
import { spell } from "./copying.ts";
import { fieldScores, headLayout, type Scores } from "./heads.ts";
import type { Reading } from "./reading.ts";
import { validator } from "./schema.ts";
import { logAdd, type Span } from "./spans.ts";
import { OPEN } from "./targets.ts";
import type { Field, Task } from "./task.ts";
import { assemble, listOf, parentsOf } from "./values.ts";

/** So many of a field's values are tried against the schema. */
const MAX_CHOICES = 32;

interface Choice {
  json: string;
  logProbability: number;
}

type FieldScores = ReturnType<typeof fieldScores>;

export function answerDecoder(
  { fields = [], fallback = [], schema }: Task,
): (scores: Scores, reading: Reading) => { value: unknown; logProbability: number } {
  const [{ places }, parents, fits] = [headLayout(fields), parentsOf(fields), validator(schema)];
  const valueOf = (choices: Choice[]) => assemble(fields, choices.map(({ json }) => json));
  const isValid = (choices: Choice[]) => fits(JSON.stringify(valueOf(choices)));
  return (scores, reading) => {
    if (!Number.isFinite(scores.pooled[0] ?? scores.tokens.values[0])) {
      throw new Error("The model gave NaN or infinity");
    }
    const last = fallback.map((json) => ({ json, logProbability: -Infinity }));
    const ranked = fields.map((field, at) => [
      ...choicesOf(field, fieldScores(field, places[at], scores, reading.pieces), reading),
      last[at],
    ]);
    let chosen = ranked.map(([best]) => best);
    if (!isValid(chosen)) {
      // From an answer that fits, each field goes to its best value that keeps it so.
      chosen = ranked.reduce(
        (valid, choices, at) => valid.with(at, choices.find((it) => isValid(valid.with(at, it)))!),
        last,
      );
    }
    const isWritten = (at: number): boolean =>
      at === 0 || chosen[parents[at]].json === OPEN && isWritten(parents[at]);
    const logProbability = sum(chosen.map((each, at) => isWritten(at) ? each.logProbability : 0));
    return { value: valueOf(chosen), logProbability };
  };
}

/** The likeliest first. */
function choicesOf(field: Field, scores: FieldScores, { text, pieces }: Reading): Choice[] {
  const { logits, lattice } = scores;
  const copy = ({ first, last }: Span) =>
    spell(text.slice(pieces[first].start, pieces[last].end), field.spelling);
  if (field.kind === "labels") return labelSets(field, logits);
  if (field.kind === "spans") {
    const logTotal = lattice!.logTotal(true);
    const best = lattice!.bestList().filter(copy)
      .sort((a, b) => lattice!.score(b) - lattice!.score(a));
    // A schema may allow only so many.
    const lengths = [...best.keys()].map((at) => best.length - at).slice(0, MAX_CHOICES);
    return [...lengths, 0].map((length) => {
      const spans = best.slice(0, length).sort((a, b) => a.first - b.first);
      return {
        json: listOf(field, spans.map((span) => field.frames![span.frame].join(copy(span)))),
        logProbability: sum(spans.map((span) => lattice!.score(span))) - logTotal,
      };
    });
  }
  const logTotal = logits.reduce(logAdd, lattice?.logTotal(false) ?? -Infinity);
  const weights = new Map(field.values.map((json, at) => [json, logits[at]]));
  const spans = lattice?.candidates().sort((a, b) => lattice.score(b) - lattice.score(a)) ?? [];
  for (const span of spans.slice(0, MAX_CHOICES)) {
    const json = copy(span);
    // The same text at two places is one answer.
    if (json) weights.set(json, logAdd(weights.get(json) ?? -Infinity, lattice!.score(span)));
  }
  return [...weights].sort((a, b) => b[1] - a[1]).slice(0, MAX_CHOICES)
    .map(([json, weight]) => ({ json, logProbability: weight - logTotal }));
}

/** The sets of the best so many labels. Each label is a yes or a no of its own. */
function labelSets(field: Field, logits: number[]): Choice[] {
  const order = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
  const logTotal = logTotalOfSets(field, logits);
  const most = Math.min(logits.length, logits.filter((logit) => logit > 0).length + 3);
  const sets = Array.from({ length: most + 1 }, (_, size) => order.slice(0, size))
    .filter(({ length }) => length || field.empty !== undefined);
  return sets.map((set) => ({
    json: listOf(field, set.toSorted((a, b) => a - b).map((at) => field.values[at])),
    logProbability: sum(set.map((at) => logits[at])) - logTotal,
  })).sort((a, b) => b.logProbability - a.logProbability);
}

/** The log of the summed weights of all sets of labels. The empty one counts if it is an answer. */
export function logTotalOfSets({ empty }: Field, logits: readonly number[]): number {
  const all = sum(logits.map((logit) => logAdd(0, logit)));
  return empty === undefined ? all + Math.log(-Math.expm1(-all)) : all;
}
