// Trains through the command line, and asks what it made over HTTP.
import { existsSync } from "node:fs";
import { writeTextAtomically } from "../../../lib/base/atomic.ts";
import { InputError } from "../../../lib/base/errors.ts";
import { homePath } from "../../../lib/base/paths.ts";
import { type Answer, answersFrom } from "../../../lib/measure/answering.ts";
import { endpointOf } from "../../../lib/measure/chat_client.ts";
import { rounded } from "../../../lib/measure/footprint.ts";
import type { Question } from "../../../lib/measure/grading.ts";
import { studentName, type TrainingResult } from "../../../lib/optimize/training/result.ts";
import type { RunCost, TrainingRun } from "../../../lib/site/benchmarks.ts";
import { readManifest, variantFolder } from "../../../lib/variant/variant.ts";
import { startServer } from "../shared/serving_client.ts";
import { timedRun } from "../shared/timed_run.ts";

export async function costOf<Result>(command: string, args: string[]) {
  const { stdout, seconds, cpuSeconds, peakBytes, load } = await timedRun(command, args);
  const cost: RunCost = {
    wall_minutes: rounded(seconds / 60),
    cpu_minutes: rounded(cpuSeconds / 60),
    peak_memory_bytes: peakBytes,
    mean_load: rounded(load),
  };
  return { cost, result: JSON.parse(stdout) as Result };
}

/** A target that serves the choice of the run of that name, with its settings. */
export function choiceOf(name: string): string {
  const path = resultPath(name);
  if (!existsSync(path)) throw new InputError(`${path} is missing: run the stage optimize first`);
  return path;
}

export async function optimizeRun(name: string, args: string[]): Promise<TrainingRun> {
  const { cost, result } = await costOf<TrainingResult>("optimize", args);
  await writeTextAtomically(resultPath(name), JSON.stringify(result));
  const { choice, variants, frontier, examples, task, commonest } = result;
  return {
    ...cost,
    training_rows: examples.training,
    reported_accuracy: task.accuracy,
    commonest_accuracy: commonest.accuracy,
    students: await Promise.all(variants.map(async (student) => ({
      id: (await readManifest(variantFolder(student.path)!)).id,
      name: studentName(student),
      kind: student.kind,
      prune: student.prune,
      bytes: student.bytes,
      parameters: student.parameters,
      chosen: student.path === choice!.path,
      on_frontier: frontier.some(({ path }) => path === student.path),
      held_out_accuracy: student.measured.accuracy,
      requests_per_s: student.measured.requests_per_s,
    }))),
  };
}

/** Only the user's message is sent. */
export async function servedAnswers(target: string, rows: readonly Question[]): Promise<Answer[]> {
  await using server = await startServer([target]);
  return await answersFrom(await endpointOf(server.url, {}), rows);
}

function resultPath(name: string): string {
  return homePath("bench", `${name}.json`);
}
