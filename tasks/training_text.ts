import { counted, formatBytes, formatDuration, formatPercent } from "../lib/base/units.ts";
import type { CompiledStudent } from "../lib/jobs/compile.ts";
import { storedPathOf } from "../lib/optimize/choice.ts";
import { scoreName, type TrainingResult } from "../lib/optimize/training/result.ts";
import {
  describeInterval,
  frontierPoints,
  summaryOf,
  thresholdAdvice,
} from "../lib/report/training_words.ts";
import { recordTable, table } from "./cli.ts";

const SHOWN = 5;

export function trainingText(result: TrainingResult): string {
  const { choice, task, reasons, report, teaching } = result;
  const score = teaching ? "agreement" : "right";
  const points = frontierPoints(result).map(({ student, ...point }) => ({
    "": point.standing === "trained" ? "" : point.standing,
    variant: point.name,
    [score]: formatPercent(point.accuracy),
    "of rows": point.rows,
    "answers/s": point.requests_per_s?.toFixed(point.requests_per_s < 10 ? 1 : 0) ?? "",
    size: student ? formatBytes(student.bytes) : "",
  }));
  const fields = Object.entries(task.fields).map(([field, share]) => ({
    field,
    [score]: formatPercent(share),
    "95% interval": describeInterval(task.fields_interval[field]),
  }));
  const labels = task.labels.filter(({ accuracy }) => accuracy < 1).slice(0, SHOWN)
    .map(({ label, accuracy, rows }) => (
      { "weakest labels": plain(label), [score]: formatPercent(accuracy), "of rows": rows }
    ));
  const confusions = task.confusions.slice(0, SHOWN).map(({ expected, answer, rows }) => (
    { expected: plain(expected), "but given": plain(answer), rows }
  ));
  const paths = choice ? [["model", choice.path], ["result", storedPathOf(result)]] : [];
  return [
    recordTable(points, 2),
    reasons.join("\n"),
    [...summaryOf(result), thresholdAdvice(result) ?? []].flat().join("\n"),
    fields.length && recordTable(fields),
    labels.length && recordTable(labels),
    confusions.length && recordTable(confusions, 2),
    table([...paths, ["report", report]], 2),
  ].filter(Boolean).join("\n\n");
}

export function trainedRows(student: CompiledStudent): string[][] {
  const { rows, minutes, accuracy, accuracy_interval: interval } = student.trained;
  return [
    ["trained", `on ${counted(rows, "row")} in ${formatDuration(60 * minutes)}`],
    [
      scoreName(student),
      `${formatPercent(accuracy)} (${describeInterval(interval)}) on ${
        counted(student.score.prompts, "held-out row")
      }`,
    ],
  ];
}

/** A label is the user's text, which must not steer the terminal. */
function plain(label: string): string {
  return label.replace(/\p{Cc}+/gu, " ").slice(0, 60) || "nothing";
}
