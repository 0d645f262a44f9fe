// Where a trained model goes wrong: by label, by pair of labels, and by its own confidence.
import { mean } from "../math/stats.ts";
import type { LabelReader } from "../task/split.ts";
import { wilson } from "./accuracy.ts";
import type { Answer } from "./answering.ts";
import type { Question } from "./grading.ts";

const THRESHOLDS = [0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99];
const CONFUSIONS = 20;
/** A threshold is suggested if it leaves this share of the error rate, and keeps enough answers. */
const SUGGESTED = { errorShare: 0.5, leastKept: 0.25 };

export type TaskBreakdown = ReturnType<typeof breakDown>;

/** `otherAnswers` are to other rows. They set the suggested threshold, so that these can test it. */
export function breakDown(
  rows: readonly Question[],
  answers: readonly Answer[],
  labelsOf: LabelReader,
  otherAnswers: readonly Answer[] = [],
) {
  const pairs = rows.map((row, at) => {
    const expected = labelsOf(row);
    const given = answers[at].right ? expected : labelsOf({ ...row, answer: answers[at].output });
    return { line: row.line, expected, given };
  });
  const found = pairs.flatMap(({ expected, given }) =>
    expected.map((label) => ({ label, right: given.includes(label) }))
  );
  const labels = [...Map.groupBy(found, ({ label }) => label)]
    .map(([label, own]) => ({ label, ...shareRight(own) }))
    .sort((a, b) => a.accuracy - b.accuracy || b.rows - a.rows);

  const without = (own: string[], other: string[]) =>
    own.filter((label) => !other.includes(label)).join(", ");
  const slips = pairs.map(({ line, expected, given }) => (
    { line, expected: without(expected, given), answer: without(given, expected) }
  )).filter(({ expected, answer }) => expected || answer);
  const confusions = [...Map.groupBy(slips, (slip) => `${slip.expected}\n${slip.answer}`).values()]
    .map((own) => ({
      expected: own[0].expected,
      answer: own[0].answer,
      rows: own.length,
      lines: own.map(({ line }) => line).sort((a, b) => a - b),
    })).sort((a, b) => b.rows - a.rows).slice(0, CONFUSIONS);

  const [all, ...stricter] = byConfidence(otherAnswers);
  const suggested = stricter.find(({ accuracy, kept }) =>
    all.accuracy < 1 && kept >= SUGGESTED.leastKept &&
    1 - accuracy <= SUGGESTED.errorShare * (1 - all.accuracy)
  );
  return {
    /** How often each was given where it was right. The worst come first. */
    labels,
    confusions,
    by_confidence: byConfidence(answers),
    suggested_threshold: suggested?.threshold ?? null,
  };
}

/** The answers whose confidence is at least each threshold. One that would keep none is left out. */
function byConfidence(answers: readonly Answer[]) {
  return THRESHOLDS.flatMap((threshold) => {
    const kept = answers.filter(({ confidence = 0 }) => confidence >= threshold);
    return kept.length
      ? { threshold, kept: kept.length / answers.length, ...shareRight(kept) }
      : [];
  });
}

function shareRight(answers: readonly { right: boolean }[]) {
  const [rows, accuracy] = [answers.length, mean(answers.map(({ right }) => Number(right)))];
  return { rows, accuracy, accuracy_interval: wilson(accuracy, rows) };
}
