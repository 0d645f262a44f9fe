// The page of a search with examples.
import { writeTextAtomically } from "../base/atomic.ts";
import { shellWords } from "../base/shell.ts";
import { counted, formatBytes, formatPercent } from "../base/units.ts";
import { storedPathOf } from "../optimize/choice.ts";
import { scoreName, studentName, type TrainingResult } from "../optimize/training/result.ts";
import type { Chart } from "./chart.ts";
import { type Block, command, list, tiles } from "./markup.ts";
import { type Page, renderPage } from "./page.ts";
import { scatter } from "./plots.ts";
import { facts, figure, mebibytes, percent, Table } from "./table.ts";
import { expectedText } from "./task_sections.ts";
import { frontierPoints, summaryOf, thresholdAdvice } from "./training_words.ts";

const SHOWN_ANSWERS = 50;
const SHOWN_CHARACTERS = 500;

export async function writeTrainingPage(result: TrainingResult): Promise<void> {
  await writeTextAtomically(result.report, await renderPage(trainingPage(result)));
}

export function trainingPage(result: TrainingResult): Page {
  const { choice, infeasibility, warnings, reasons, task, learning_curve: curve = [] } = result;
  const score = scoreName(result);
  const sections: { title?: string; blocks: Block[] }[] = [
    {
      blocks: [
        list(infeasibility ? [infeasibility.message] : [], "warning"),
        summaryOf(result).join(" "),
        ...choice
          ? [
            tiles([
              [formatPercent(task.accuracy), score],
              [figure(choice.measured.requests_per_s), "answers a second"],
              [formatBytes(choice.bytes), "on disk"],
            ]),
            command("To serve it:", `lathe serve ${shellWords(storedPathOf(result))}`),
          ]
          : [],
        list(warnings, "warning"),
      ],
    },
    {
      title: "The frontier",
      blocks: [
        `Every variant answered the same ${
          counted(result.examples.choice, "held-out row")
        }, which ` +
        "made the choice. The figure at the top is from other rows, so it may differ.",
        accuracyChart(result),
        studentTable(result),
        list(reasons),
      ],
    },
    { title: "What more rows would bring", blocks: curve.length > 1 ? [curveChart(result)] : [] },
    {
      title: "Where it goes wrong",
      blocks: [fieldTable(result), confusionTable(result), labelTable(result), wrongTable(result)]
        .filter(({ rows }) => rows.length),
    },
    {
      title: "Which answers to trust",
      blocks: [
        "Each answer comes with a confidence from 0 to 1. " +
        (thresholdAdvice(result) ?? "These rows show no threshold that halves the mistakes."),
        confidenceChart(result),
        confidenceTable(result),
      ],
    },
    { title: "Conditions", blocks: [conditions(result)] },
  ];
  return {
    title: choice ? `Choice: ${studentName(choice)}` : "No trained variant meets the limits",
    sections: sections.filter(({ blocks }) => blocks.length),
  };
}

function heading(result: TrainingResult): string {
  return result.teaching ? "Agreement with the teacher (%)" : "Right (%)";
}

export function accuracyChart(result: TrainingResult): Chart {
  const points = frontierPoints(result);
  const speeds = points.flatMap(({ requests_per_s }) => requests_per_s ?? []);
  const dots = points.flatMap(({ name, standing, accuracy, requests_per_s, notes }) => {
    const dot = { y: 100 * accuracy, series: standing === "no model" ? name : standing };
    // An answer that needs no model has no speed, so it stands at both ends.
    const xs = requests_per_s ? [requests_per_s] : [Math.min(...speeds), Math.max(...speeds)];
    return xs.map((x) => ({ ...dot, x, label: [name, ...notes].join(", ") }));
  });
  const axes = { x: "Answers a second", y: heading(result), log: "x", lines: true } as const;
  return scatter("Quality against speed", axes, dots);
}

export function studentTable(result: TrainingResult): Table {
  return new Table(
    "Variants",
    frontierPoints(result).map(({ student, ...point }) => ({
      "Variant": point.name,
      "Standing": [point.standing, ...point.notes].join("; "),
      [heading(result)]: percent(point.accuracy, point.accuracy_interval),
      "Answers a second": point.requests_per_s,
      "ms for one": student?.measured.answer_ms,
      "ms over HTTP": student?.served?.answer_ms,
      "p95 over HTTP (ms)": student?.served?.p95_ms,
      "Server's memory (MiB)": mebibytes(student?.capacity?.memory_bytes),
      "File (MiB)": mebibytes(student?.bytes),
      "Minutes of training": student?.trained.minutes,
    })),
  );
}

export function fieldTable(result: TrainingResult): Table {
  const { fields, fields_interval: intervals } = result.task;
  return new Table(
    "By field",
    Object.entries(fields).map(([name, share]) => (
      { "Field": name, [heading(result)]: percent(share, intervals[name]) }
    )),
  );
}

export function labelTable(result: TrainingResult): Table {
  return new Table(
    "By label, the worst first",
    result.task.labels.map(({ label, rows, accuracy, accuracy_interval }) => (
      { "Label": label, "Rows": rows, [heading(result)]: percent(accuracy, accuracy_interval) }
    )),
  );
}

export function confusionTable({ task }: TrainingResult): Table {
  return new Table(
    "Commonest confusions",
    task.confusions.map(({ expected, answer, rows, lines }) => (
      {
        "Expected": expected,
        "Given": answer,
        "Rows": rows,
        "Lines": lines.slice(0, 10).join(", "),
      }
    )),
  );
}

function wrongTable({ task: { wrong }, teaching }: TrainingResult): Table {
  const title = teaching ? "Answers that differ from the teacher's" : "Wrong answers";
  const short = (text: string) =>
    text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS)}…` : text;
  return new Table(
    wrong.length > SHOWN_ANSWERS ? `${title}: ${SHOWN_ANSWERS} of ${wrong.length}` : title,
    wrong.slice(0, SHOWN_ANSWERS).map((row) => ({
      "Line": row.line,
      "Message": short(row.prompt),
      "Expected": short(expectedText(row)),
      "Given": short(row.answer),
    })),
  );
}

export function confidenceChart(result: TrainingResult): Chart {
  return scatter(
    "The surer answers alone",
    { x: "Answers kept (%)", y: heading(result), lines: true, zoom: true },
    result.task.by_confidence.map(({ threshold, kept, accuracy }) => (
      { x: 100 * kept, y: 100 * accuracy, series: "thresholds", label: `${threshold} or more` }
    )),
  );
}

function confidenceTable(result: TrainingResult): Table {
  return new Table(
    "By threshold",
    result.task.by_confidence.map(({ threshold, kept, accuracy, accuracy_interval }) => ({
      "Confidence of at least": threshold,
      "Answers kept (%)": percent(kept),
      [heading(result)]: percent(accuracy, accuracy_interval),
    })),
  );
}

function curveChart(result: TrainingResult): Chart {
  return scatter(
    "The learning curve",
    { x: "Training rows", y: heading(result), log: "x", lines: true },
    result.learning_curve!.map(({ training_rows: x, accuracy }) => (
      { x, y: 100 * accuracy, series: "unpruned" }
    )),
  );
}

function conditions(
  { examples, teaching, host, baseline, workload, minutes, time }: TrainingResult,
) {
  return facts("Conditions", {
    "Rows in the file": examples.rows,
    "Rows to train on": examples.training,
    "Rows to choose by": examples.choice,
    "Rows to report on": examples.report,
    "Repeats of held-out rows, not used": examples.held_out_repeats || null,
    "Teacher": teaching && [teaching.teacher, teaching.model ?? []].flat().join(", "),
    "Rows that the teacher answered": teaching?.rows,
    "Processor": host.cpu,
    "Timed with": `${counted(baseline.threads, "thread")}, ${
      counted(workload.concurrency, "client")
    }`,
    "Minutes in all": minutes,
    "Time": time,
  });
}
