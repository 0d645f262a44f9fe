// Scores and times trained variants as they will be served.
import { progress } from "../../base/progress.ts";
import { availableMemoryBytes } from "../../host/limits.ts";
import { median, sum } from "../../math/stats.ts";
import type { Answer } from "../../measure/answering.ts";
import { type Asker, inSlots, type Unanswered, variantAsker } from "../../measure/asking.ts";
import { rounded } from "../../measure/footprint.ts";
import { grader, type Question } from "../../measure/grading.ts";
import type { EngineSettings } from "../../runtimes/engine.ts";
import type { Variant } from "../../variant/variant.ts";
import type { AnswerSpeed } from "./result.ts";

/** These are answered even when the time is up. */
const LEAST_ROWS = 16;
const ROUNDS = 5;
/** What the slowest student's turn in a round should take. */
const TURN_MS = 300;

export interface Graded {
  /** To the first rows, which are a random sample. To all of them, if there was time. */
  answers: Answer[];
  msPerRow: number;
}

/** A row that the model refuses, as one that is too long for it, is wrong. */
export async function gradeUntil(
  asker: Asker,
  rows: readonly Question[],
  { schema, deadlineMs }: { schema?: unknown; deadlineMs: number },
): Promise<Graded> {
  const grade = grader(rows, schema);
  using bar = progress("Scoring", rows.length);
  const answers: Answer[] = [];
  const startMs = performance.now();
  const due = rows.entries().filter(([at]) => at < LEAST_ROWS || Date.now() < deadlineMs);
  await inSlots(due, asker.slots, async ([at, row]) => {
    const { text: output, cut, confidence } = await replyTo(asker, row);
    answers[at] = { output, ...grade(row, cut ? "" : output), ...cut && { cut }, confidence };
    bar.advance();
  });
  return { answers, msPerRow: (performance.now() - startMs) / answers.length };
}

export async function scoreStudent(
  variant: Variant,
  settings: EngineSettings,
  rows: readonly Question[],
  options: Parameters<typeof gradeUntil>[2],
): Promise<Graded> {
  await using asker = await variantAsker(variant, settings, rows);
  return await gradeUntil(asker, rows, options);
}

/** The students take turns on the same rows, so that a busy moment slows them all alike. */
export async function timeStudents(
  students: readonly { variant: Variant; settings: EngineSettings; msPerRow: number }[],
  rows: readonly Question[],
  { concurrency, deadlineMs }: { concurrency: number; deadlineMs: number },
): Promise<AnswerSpeed[]> {
  const bytes = sum(students.map(({ variant }) => variant.bytes));
  if (students.length > 1 && 2 * bytes > availableMemoryBytes()) {
    const speeds = [];
    for (const each of students) {
      speeds.push(...await timeStudents([each], rows, { concurrency, deadlineMs }));
    }
    return speeds;
  }
  await using loaded = new AsyncDisposableStack();
  const askers = [];
  for (const { variant, settings } of students) {
    askers.push(loaded.use(await variantAsker(variant, settings, rows, { slots: concurrency })));
    await replyTo(askers.at(-1)!, rows.at(-1)!);
  }
  const slowestMs = Math.max(...students.map(({ msPerRow }) => msPerRow));
  const count = Math.max(2 * concurrency, Math.min(rows.length, Math.round(TURN_MS / slowestMs)));
  // Rows are not asked twice in a row, since a decoder would find them in its cache.
  let next = 0;
  const take = (length: number) => Array.from({ length }, () => rows[next++ % rows.length]);
  const times = students.map(() => ({ together: [] as number[], alone: [] as number[] }));
  for (let round = 0; round < ROUNDS && (!round || Date.now() < deadlineMs); round++) {
    const [together, alone] = [take(count), take(Math.ceil(count / 8))];
    for (const [at, asker] of askers.entries()) {
      times[at].together.push(await msPerRow(asker, together, concurrency));
      times[at].alone.push(await msPerRow(asker, alone, 1));
    }
  }
  return times.map(({ together, alone }) => ({
    requests_per_s: rounded(1000 / median(together)),
    answer_ms: rounded(median(alone)),
  }));
}

async function msPerRow(asker: Asker, rows: readonly Question[], clients: number) {
  const startMs = performance.now();
  await inSlots(rows, clients, async (row) => void await replyTo(asker, row));
  return (performance.now() - startMs) / rows.length;
}

function replyTo(asker: Asker, row: Question): ReturnType<Asker["ask"]> {
  return asker.ask(row).catch((error: Unanswered) => {
    if (error.status !== 400) throw error;
    return { text: "", cut: true, confidence: 0 };
  });
}
