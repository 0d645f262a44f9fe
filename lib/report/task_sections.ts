// The parts of a choice's page that tell of the user's own prompts and traffic.
import type { TaskScore } from "../measure/task_score.ts";
import { shownVariants } from "../optimize/conclusion.ts";
import type { Result } from "../optimize/result.ts";
import { type Block, texts } from "./markup.ts";
import { percent, Table } from "./table.ts";
import { nameOf } from "./variants.ts";

const SHOWN_ANSWERS = 20;

export function taskBlocks({ task }: Result): Block[] {
  if (!task) return [];
  const { changed = [], wrong, prompts } = task;
  return [
    accuracyByField(task),
    `Of ${prompts} answers, ${changed.length} differ from the baseline's and ${wrong.length} are wrong.`,
    ...shownRows(task).flatMap((row) => [
      `Line ${row.line}: “${row.prompt}”`,
      texts([
        [
          "Expected",
          expectedText(row),
        ],
        [`Baseline: ${verdict(row.baseline_right)}`, row.baseline_answer ?? ""],
        [`Choice: ${verdict(row.right)}`, row.answer],
      ]),
    ]),
  ];
}

export function trafficBlocks(result: Result): Block[] {
  const table = replayTable(result);
  if (!table.rows.length) return [];
  return [
    `Each replay sent your requests to a new server, with --users ${result.workload.concurrency}. ` +
    "A limit is held against the bound, which allows for scatter and for this machine's drift.",
    table,
  ];
}

function accuracyByField(task: TaskScore): Table {
  const { fields } = task;
  return new Table("Accuracy of the choice", [
    {
      "Of": "whole answers",
      "Right (%)": percent(task.accuracy, task.accuracy_interval),
      "Points lost against the baseline": percent(task.accuracy_loss, task.accuracy_loss_interval),
    },
    ...Object.keys(fields).map((name) => ({
      "Of": name,
      "Right (%)": percent(fields[name], task.fields_interval[name]),
      "Points lost against the baseline": percent(
        task.fields_loss?.[name],
        task.fields_loss_interval?.[name],
      ),
    })),
  ]);
}

function replayTable(result: Result): Table {
  const variants = shownVariants(result);
  const rows = variants.flatMap(({ replay }, at) =>
    !replay ? [] : {
      "Variant": nameOf(variants[at], variants),
      "Slots": replay.slots,
      "Speculation": replay.speculation,
      "Replays": replay.replays_p95_ms.length,
      "Requests in each": replay.requests,
      "Errors": replay.errors,
      "Requests/s": replay.requests_per_s,
      "p50 (ms)": replay.p50_ms,
      "p95 (ms)": replay.p95_ms,
      "Bound on the p95 (ms)": replay.p95_bound_ms,
    }
  );
  return new Table("Replays", rows);
}

/** The answers that changed come first, then the wrong ones. */
function shownRows({ changed = [], wrong, sample }: TaskScore) {
  const rows = new Map([...changed, ...wrong, ...sample].map((row) => [row.line, row]));
  return [...rows.values()].slice(0, SHOWN_ANSWERS);
}

export function expectedText({ expected }: TaskScore["wrong"][number]): string {
  return Array.isArray(expected) ? expected.join(", or ") : JSON.stringify(expected);
}

function verdict(right?: boolean): string {
  return right ? "right" : "wrong";
}
