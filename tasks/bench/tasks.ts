import { Option } from "commander";
import { basename } from "node:path";
import { writeTextAtomically } from "../../lib/base/atomic.ts";
import { InputError } from "../../lib/base/errors.ts";
import { homePath, userPath } from "../../lib/base/paths.ts";
import { note } from "../../lib/base/progress.ts";
import { usableThreads } from "../../lib/host/limits.ts";
import { answersFrom } from "../../lib/measure/answering.ts";
import { endpointOf } from "../../lib/measure/chat_client.ts";
import type { TasksResult } from "../../lib/site/benchmarks.ts";
import { taskTables } from "../../lib/site/tasks_page.ts";
import type { Trained } from "../../lib/train/course.ts";
import { benchCommand, keptParts, publish, saveResult, wholeNumber } from "../cli.ts";
import { prompted, sampleOf, TASK_NAMES, type TaskData, taskData } from "./tasks/data.ts";
import { OUTPUT_TOKENS, startRival } from "./tasks/rival.ts";
import { testScore } from "./tasks/scores.ts";
import { timeServers } from "./tasks/speed.ts";
import { askTeacher, teachStudent } from "./tasks/teaching.ts";
import { choiceOf, costOf, optimizeRun, servedAnswers } from "./tasks/training.ts";

const STAGES = ["optimize", "test", "frontier", "speed", "rival", "teacher", "student", "adapter"];

export default benchCommand(
  "tasks",
  "train for three public tasks, beside a prompted model; it skips what --out holds already",
  "bench tasks ./tasks --rival 1.7B-Q4_K_M.gguf --only banking77 --out tasks.json",
)
  .argument("<folder>", "with NAME-train and NAME-test files, and bookings-schema.json")
  .option("--rival <file>", "the general model, as a GGUF file; it is the teacher too")
  .addOption(new Option("--only <tasks...>", "the tasks to run").choices(TASK_NAMES))
  .addOption(new Option("--stages <stages...>", "the stages to run").choices(STAGES))
  .option("--again", "repeat those stages, although they have a result")
  .option("--rounds <n>", "turns of each server, for speed", wholeNumber(), 2)
  .option("--own-engine", "also time the rival on Lathe's engine")
  .option("--rival-rows <n>", "test rows that the rival answers", wholeNumber(), 100)
  .option("--unlabelled-rows <n>", "training rows that the teacher answers", wholeNumber(), 1000)
  .option("--teacher-rows <n>", "test rows for teacher and student", wholeNumber(), 300)
  .option("--threads <n>", "for the stages rival and teacher, which are not timed", wholeNumber())
  .option("--adapter-model <model>", "to adapt", "HuggingFaceTB/SmolLM2-1.7B-Instruct")
  .option("--adapter-rows <n>", "to train the adapter on", wholeNumber(), 50)
  .action(async (folder: string, flags) => {
    const kept = async (): Promise<TasksResult> => (
      { tasks: [], ...await keptParts({ ...flags, only: "all" }) }
    );
    let result = await kept();
    /** Another run may have added to the file meanwhile. */
    const stage = async <Part>(
      name: string,
      held: unknown,
      run: () => Promise<Part>,
      store: (part: Part) => void,
    ) => {
      if (!(flags.stages ?? STAGES).includes(name) || held && !flags.again) return;
      note(`Stage ${name}`);
      const part = await run();
      if (flags.out) result = await kept();
      store(part);
      result.tasks.sort((a, b) => a.name.localeCompare(b.name));
      await saveResult(flags, result);
    };
    const rival = () => {
      if (!flags.rival) throw new InputError("This stage needs --rival");
      return userPath(flags.rival);
    };

    for (const name of flags.only ?? TASK_NAMES) {
      const data = taskData(userPath(folder), name);
      const entry = () => result.tasks.find((task) => task.name === name);
      const put = (key: string) => (part: unknown) => {
        if (!entry()) result.tasks.push({ name });
        Object.assign(entry()!, { [key]: part });
      };
      const train = () => optimizeRun(name, ["--examples", data.trainingPath]);
      await stage("optimize", entry()?.optimize, train, put("optimize"));

      const students = () => entry()?.optimize?.students ?? [];
      const largest = Math.max(...students().map(({ parameters }) => parameters));
      for (const { id, chosen, on_frontier, parameters, test } of students()) {
        if (!chosen && !on_frontier && parameters < largest) continue;
        await stage(chosen ? "test" : "frontier", test, async () => {
          const rows = await data.test();
          return testScore(rows, await servedAnswers(chosen ? choiceOf(name) : id, rows));
        }, (score) => students().find((each) => each.id === id)!.test = score);
      }
      const time = () => timeServers(data, { ...flags, rival: rival() });
      await stage("speed", entry()?.speed, time, put("speed"));
      await stage("rival", entry()?.rival, () => scoreRival(data, rival(), flags), put("rival"));

      if (name === "banking77") {
        const lesson = () => ({
          teacher: rival(),
          unlabelledRows: flags.unlabelledRows,
          testRows: flags.teacherRows,
          threads: flags.threads,
        });
        const ask = () => askTeacher(data, lesson());
        await stage("teacher", result.teacher, ask, (part) => result.teacher = part);
        const teach = () => teachStudent(data, lesson());
        await stage("student", result.student, teach, (part) => result.student = part);
      }
      if (name === "dictation") {
        const adapt = () => trainAdapter(data, flags.adapterModel, flags.adapterRows);
        await stage("adapter", result.adapter, adapt, (part) => result.adapter = part);
      }
    }
    await publish(flags, result, () => taskTables(result).join("\n\n"));
  });

async function scoreRival(
  data: TaskData,
  path: string,
  { rivalRows, threads = usableThreads() }: { rivalRows: number; threads?: number },
) {
  const [prompt, rows] = [await data.prompt(), sampleOf(await data.test(), rivalRows)];
  await using server = await startRival(path, prompt, threads);
  const answers = await answersFrom(
    await endpointOf(server.url, { timeout_s: 3600 }),
    rows.map((row) => prompted(row, prompt)),
    { schema: prompt.schema, outputTokens: OUTPUT_TOKENS },
  );
  return {
    model: basename(path),
    shown_examples: prompt.shown.length,
    ...testScore(rows, answers),
  };
}

async function trainAdapter(data: TaskData, model: string, count: number) {
  const path = homePath("bench", "adapter.jsonl");
  const lines = sampleOf(await data.training(), count).map(({ messages, answer }) =>
    JSON.stringify({ prompt: messages[0].content, expected: answer }) + "\n"
  );
  await writeTextAtomically(path, lines.join(""));
  const { cost, result } = await costOf<{ trained: Trained }>("compile", [
    model,
    "--examples",
    path,
  ]);
  const { rows, tokens } = result.trained;
  return { task: data.name, model, rows, tokens, ...cost };
}
