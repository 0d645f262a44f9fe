// A student learns a task from a teacher alone, and both are held to the true labels.
import { basename } from "node:path";
import { writeTextAtomically } from "../../../lib/base/atomic.ts";
import { homePath } from "../../../lib/base/paths.ts";
import { accuracyOf } from "../../../lib/measure/accuracy.ts";
import { grader } from "../../../lib/measure/grading.ts";
import { readExamples } from "../../../lib/model/examples.ts";
import type { TasksResult } from "../../../lib/site/benchmarks.ts";
import { answerWithTeacher } from "../../../lib/teach/teacher.ts";
import { prompted, sampleOf, type TaskData } from "./data.ts";
import { exactMatches, testScore } from "./scores.ts";
import { choiceOf, optimizeRun, servedAnswers } from "./training.ts";

const NAME = "student";

interface Lesson {
  teacher: string;
  unlabelledRows: number;
  testRows: number;
  threads?: number;
}

/** Its answers are kept, so `optimize` will not ask it again. */
export async function askTeacher(data: TaskData, lesson: Lesson): Promise<TasksResult["teacher"]> {
  const { system, schema, examples } = await writeLesson(data, lesson);
  await answerWithTeacher(await readExamples(examples, { system }), { ...lesson, schema });
  const { rows, answers } = await teachersTest(data, lesson);
  return {
    task: data.name,
    model: basename(lesson.teacher),
    unlabelled_rows: lesson.unlabelledRows,
    ...testScore(rows, answers),
  };
}

export async function teachStudent(
  data: TaskData,
  lesson: Lesson,
): Promise<TasksResult["student"]> {
  const { system, schemaPath, examples } = await writeLesson(data, lesson);
  const optimize = await optimizeRun(NAME, [
    ...["--examples", examples, "--teacher", lesson.teacher],
    ...["--system", system, "--schema", schemaPath],
  ]);
  const { rows, answers: teachers } = await teachersTest(data, lesson);
  const own = await servedAnswers(choiceOf(NAME), rows);
  const paired = accuracyOf(exactMatches(rows, own), exactMatches(rows, teachers));
  return { ...testScore(rows, own), optimize, loss_interval: paired.accuracy_loss_interval };
}

async function writeLesson(data: TaskData, { unlabelledRows }: Lesson) {
  const { system, schema } = await data.prompt();
  const [examples, schemaPath] = ["unlabelled.jsonl", "schema.json"]
    .map((name) => homePath("bench", NAME, name));
  const lines = sampleOf(await data.training(), unlabelledRows)
    .map(({ messages }) => JSON.stringify({ text: messages[0].content }) + "\n");
  await writeTextAtomically(examples, lines.join(""));
  await writeTextAtomically(schemaPath, JSON.stringify(schema));
  return { system, schema, examples, schemaPath };
}

/** The teacher is shown no labelled row. */
async function teachersTest(data: TaskData, lesson: Lesson) {
  const { system, schema } = await data.prompt();
  const rows = sampleOf(await data.test(), lesson.testRows);
  const open = rows.map((row) => {
    const { expected: _e, answer: _a, ...question } = prompted(row, { system, shown: [] });
    return question;
  });
  const { examples } = await answerWithTeacher(open, { ...lesson, schema });
  const grade = grader(rows);
  const answers = rows.map((row) => {
    const output = examples.find(({ line }) => line === row.line)?.answer ?? "";
    return { output, ...grade(row, output) };
  });
  return { rows, answers };
}
