import type { Chart } from "../report/chart.ts";
import { type Block, notMeasured, tiles } from "../report/markup.ts";
import { bars, scatter } from "../report/plots.ts";
import { figure, mebibytes, percent, Table } from "../report/table.ts";
import type { RunCost, TaskSpeed, TasksResult, TaskStudent, TestScore } from "./benchmarks.ts";
import { benchmarkSection, type Topic } from "./topic.ts";

type Task = TasksResult["tasks"][number];

const ABOUT: Record<string, string> = {
  banking77: "Banking77 sorts the messages of a bank's customers into 77 intents (Casanueva et " +
    "al. 2020).",
  bookings: "Bookings copies five fields from what callers say to a restaurant (Restaurants-8k, " +
    "Coope et al. 2020).",
  dictation:
    "Dictation rewrites a spoken question without its slips (Disfl-QA, Gupta et al. 2021).",
};

const titleOf = (name: string) => name[0].toUpperCase() + name.slice(1);
const right = (score?: TestScore) => percent(score?.accuracy, score?.accuracy_interval);

function choiceOf({ optimize }: Task): TaskStudent | undefined {
  return optimize?.students.find(({ chosen }) => chosen);
}

/** On its fastest engine. */
function rivalRequestsPerS({ servers: [, ...rivals] }: TaskSpeed): number {
  return Math.max(...rivals.map(({ requests_per_s }) => requests_per_s));
}

function speedup({ speed }: Task): number | undefined {
  return speed && speed.servers[0].requests_per_s / rivalRequestsPerS(speed);
}

function costCells(cost?: RunCost) {
  return {
    "Minutes": cost?.wall_minutes,
    "CPU minutes": cost?.cpu_minutes,
    "Peak memory (MiB)": mebibytes(cost?.peak_memory_bytes || null),
    "Load on the host": cost?.mean_load,
  };
}

export function taskTiles({ tasks }: TasksResult): Block[] {
  const items = tasks.flatMap((task) => {
    const [test, times] = [choiceOf(task)?.test, speedup(task)];
    if (!test || !times || !task.rival) return [];
    const text = `a prompted model's best speed on ${titleOf(task.name)}, and right in ` +
      `${figure(100 * test.accuracy)}% of cases against its ${figure(100 * task.rival.accuracy)}%`;
    return [[`${figure(times)}×`, text] as const];
  });
  return [items.length ? tiles(items) : notMeasured("lathe bench tasks")];
}

function rivalTable({ tasks }: TasksResult): Table {
  return new Table(
    "Trained against prompted",
    tasks.map((task) => ({
      "Task": titleOf(task.name),
      "Choice": choiceOf(task)?.name,
      "Right (%)": right(choiceOf(task)?.test),
      "The rival (%)": right(task.rival),
      "Requests/s": task.speed?.servers[0].requests_per_s,
      "The rival's on llama-server": task.speed?.servers[1].requests_per_s,
      "On Lathe's engine": task.speed?.servers[2]?.requests_per_s,
      "Times the faster of those": speedup(task),
    })),
  );
}

function runTable({ tasks }: TasksResult): Table {
  return new Table(
    "What training took",
    tasks.filter(({ optimize }) => optimize).map((task) => ({
      "Task": titleOf(task.name),
      "Training rows": task.optimize!.training_rows,
      ...costCells(task.optimize),
      "Reported by optimize (%)": percent(task.optimize!.reported_accuracy),
      "On the test file (%)": right(choiceOf(task)?.test),
      "Test rows": choiceOf(task)?.test?.rows,
      "Calibration error (points)": percent(choiceOf(task)?.test?.calibration_error),
    })),
  );
}

function studentTable({ name, optimize }: Task): Table {
  return new Table(
    `Students for ${titleOf(name)}`,
    (optimize?.students ?? []).map((student) => ({
      "Student": student.name,
      "Chosen": student.chosen,
      "Size (MiB)": mebibytes(student.bytes),
      "Requests/s without HTTP": student.requests_per_s,
      "Right, of held-out rows (%)": percent(student.held_out_accuracy),
      "Of the test file (%)": right(student.test),
    })),
  );
}

function teachingTable({ teacher, student }: TasksResult): Table {
  return new Table("Teacher and student", [
    ...teacher ? [{ "Model": teacher.model, "Right (%)": right(teacher) }] : [],
    ...student
      ? [{
        "Model": student.optimize.students.find(({ chosen }) => chosen)!.name,
        "Right (%)": right(student),
        "Points below the teacher": teacher &&
          percent(teacher.accuracy - student.accuracy, student.loss_interval),
        "Agreement with it (%)": percent(student.optimize.reported_accuracy),
      }]
      : [],
  ]);
}

function adapterTable({ adapter }: TasksResult): Table {
  return new Table(
    "Training an adapter",
    adapter
      ? [{
        "Model": adapter.model,
        "Rows": adapter.rows,
        "Tokens": adapter.tokens,
        ...costCells(adapter),
      }]
      : [],
  );
}

/** Those that have a row. */
export function taskTables(result: TasksResult): Table[] {
  return [
    rivalTable(result),
    runTable(result),
    ...result.tasks.map(studentTable),
    teachingTable(result),
    adapterTable(result),
  ].filter(({ rows }) => rows.length);
}

function accuracyChart({ tasks }: TasksResult): Chart {
  return bars(
    "Whole answers that are right",
    "% of test rows",
    tasks.flatMap((task) =>
      Object.entries({ "Trained": choiceOf(task)?.test, "Prompted": task.rival })
        .flatMap(([series, score]) =>
          !score ? [] : {
            label: titleOf(task.name),
            series,
            value: 100 * score.accuracy,
            interval: score.accuracy_interval.map((end) => 100 * end),
          }
        )
    ),
  );
}

function frontierChart({ name, optimize, rival, speed }: Task): Chart {
  const prompted = rival && speed &&
    { x: rivalRequestsPerS(speed), y: 100 * rival.accuracy, label: rival.model };
  return scatter(`Accuracy against speed on ${titleOf(name)}`, {
    x: "Requests a second",
    y: "Right (%)",
    log: "x",
  }, [
    ...optimize!.students.map(({ name, chosen, on_frontier, ...figures }) => ({
      x: figures.requests_per_s,
      y: 100 * figures.held_out_accuracy,
      series: chosen ? "The choice" : on_frontier ? "On the frontier" : "Another student",
      label: name,
    })),
    ...prompted ? [{ ...prompted, series: "Prompted" }] : [],
  ]);
}

function keptBlocks({ tasks }: TasksResult): Block[] {
  const dots = tasks.flatMap((task) =>
    choiceOf(task)?.test?.by_share_kept?.map(({ kept, accuracy, threshold }) => ({
      x: 100 * kept,
      y: 100 * accuracy,
      series: titleOf(task.name),
      label: `Confidence from ${figure(threshold)}`,
    })) ?? []
  );
  if (!dots.length) return [notMeasured("lathe bench tasks --stages test")];
  const axes = { x: "Answers kept (%)", y: "Right, of those kept (%)", lines: true };
  return [
    "Each answer comes with a confidence. Keep the most confident, send the others to a person, " +
    "and those that you keep are right more often.",
    scatter("Accuracy against the share kept, on the test files", axes, dots),
  ];
}

function rivalBlocks(result: TasksResult): Block[] {
  const { rival } = result.tasks.find((task) => task.rival) ?? {};
  const { speed } = result.tasks.find((task) => task.speed) ?? {};
  return [
    [
      "Each model was made by lathe optimize from a task's training file, with default settings.",
      ...result.tasks.map(({ name }) => ABOUT[name]),
      "An answer is right only if all of it is the same as the test file's.",
    ].join(" "),
    ...rival
      ? [
        `The rival is ${rival.model}. It is told the task, shown some examples, ` +
        "and held to a schema where the task has one. Its prompt is in its cache. It is slow, so " +
        `it answered a sample of ${rival.rows} test rows, on llama-server.`,
        accuracyChart(result),
      ]
      : [],
    rivalTable(result),
    ...speed ? [`Speeds are over HTTP for ${speed.clients} clients. The servers took turns.`] : [],
    runTable(result),
  ];
}

function frontierBlocks({ tasks }: TasksResult): Block[] {
  const trained = tasks.filter(({ optimize }) => optimize);
  if (!trained.length) return [notMeasured("lathe bench tasks --stages optimize")];
  return [
    "Lathe trains several students, and takes the fastest that is within a point of the best. " +
    "The charts show them as it measured them: without HTTP, on rows of the training file that " +
    "it held out. The prompted model has its figures from above.",
    ...trained.flatMap((task) => [frontierChart(task), studentTable(task)]),
  ];
}

function teachingBlocks(result: TasksResult): Block[] {
  if (!result.teacher) return [notMeasured("lathe bench tasks --stages teacher student")];
  const { task, unlabelled_rows, rows } = result.teacher;
  return [
    `The teacher answered ${figure(unlabelled_rows)} messages of ${titleOf(task)}, with only the ` +
    "list of intents to go by, and the student learnt from those answers. Both are scored " +
    `against the true labels of ${rows} test rows.`,
    teachingTable(result),
  ];
}

function adapterBlocks(result: TasksResult): Block[] {
  if (!result.adapter) return [notMeasured("lathe bench tasks --stages adapter")];
  return [
    "A large model's weights stay frozen and quantized, and only a low-rank adapter learns. This " +
    "short run shows the memory of the whole command, and is too short to teach the task.",
    adapterTable(result),
  ];
}

export const TASKS_PAGE: Topic = {
  name: "tasks",
  label: "Tasks",
  question: "What does training for a task gain?",
  shippedOnly: true,
  sections: (evidence) =>
    Object.entries({
      "Beside a prompted model": rivalBlocks,
      "The frontiers": frontierBlocks,
      "Sending doubtful answers to a person": keptBlocks,
      "With no labels": teachingBlocks,
      "An adapter on a large model": adapterBlocks,
    }).flatMap(([title, blocks]) => benchmarkSection(evidence, "tasks", title, blocks)),
};
