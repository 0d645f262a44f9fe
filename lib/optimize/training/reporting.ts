// The figures that a user is told, from rows that neither training nor the choice has seen.
import { formatPercent } from "../../base/units.ts";
import type { Answer } from "../../measure/answering.ts";
import { breakDown } from "../../measure/task_breakdown.ts";
import { summarizeAnswers } from "../../measure/task_score.ts";
import type { EngineSettings } from "../../runtimes/engine.ts";
import type { Variant } from "../../variant/variant.ts";
import { describeRows, type Material } from "./material.ts";
import type { TrainingResult } from "./result.ts";
import { scoreStudent } from "./scoring.ts";

const WIDE_INTERVAL = 0.1;

/** `choiceAnswers` set the threshold of confidence that is suggested. */
export async function reportOn(
  variant: Variant,
  settings: EngineSettings,
  { report, schema, labelsOf }: Material,
  deadlineMs: number,
  choiceAnswers: readonly Answer[] = [],
): Promise<TrainingResult["task"]> {
  const { answers } = await scoreStudent(variant, settings, report, { schema, deadlineMs });
  const rows = report.slice(0, answers.length);
  const score = summarizeAnswers(rows, answers);
  const [low, high] = score.accuracy_interval;
  const cut = rows.filter((_, at) => answers[at].cut).map(({ line }) => line);
  return {
    ...score,
    ...breakDown(rows, answers, labelsOf, choiceAnswers),
    warnings: [
      ...describeRows(cut, "Counted as wrong, since the message or the answer was too long"),
      ...rows.length < report.length
        ? [`There was time to score only ${rows.length} of the ${report.length} report rows`]
        : [],
      ...high - low > WIDE_INTERVAL
        ? [
          `With ${rows.length} rows to report on, the true figure may be anywhere from ` +
          `${formatPercent(low)} to ${formatPercent(high)}`,
        ]
        : [],
    ],
  };
}
