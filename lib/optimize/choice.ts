// Stores the results of `optimize`, and the last choice among them.
import { existsSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { basename, join } from "node:path";
import { writeTextAtomically } from "../base/atomic.ts";
import { DamageError, InputError, refuseNewer } from "../base/errors.ts";
import { readStoredJson } from "../base/files.ts";
import { homePath } from "../base/paths.ts";
import { warnOnce } from "../base/progress.ts";
import { type Result, RESULT_FORMAT } from "./result.ts";
import { TRAINING_RESULT_FORMAT, type TrainingResult } from "./training/result.ts";

export type StoredResult = Result | TrainingResult;

/** The result of the last `optimize` that made a choice. */
export function lastChoice(): Promise<StoredResult | undefined> {
  return readResult(choicePath());
}

/** The models among which the last choice was made. */
export async function lastModels(): Promise<string[] | undefined> {
  const last = await lastChoice();
  if (last?.format === TRAINING_RESULT_FORMAT) {
    throw new InputError(
      "The last choice was trained on examples, and only `optimize --examples` can hold it to " +
        "another budget: run that, or name a model",
    );
  }
  return last && [...new Set([last.baseline, ...last.variants].map(({ model }) => model))];
}

export function choicePath(): string {
  return homePath("choice.json");
}

/** As `lastChoice`, for a command that cannot go on without its variant. */
export async function requireChoice(path = choicePath()): Promise<StoredResult> {
  const result = await readResult(path);
  if (!result) {
    throw new InputError("There is no last choice: name a target, or run optimize first");
  }
  if (!result.choice) throw new InputError(`${path} holds no choice: its budget was not met`);
  if (existsSync(result.choice.path!)) return result;
  throw new InputError(`The choice is gone from ${result.choice.path}: run optimize again`);
}

export async function readResult(path: string): Promise<StoredResult | undefined> {
  if (!existsSync(path)) return undefined;
  const remedy = "Run `lathe optimize` again";
  const result = await readStoredJson(path, remedy) as unknown as StoredResult;
  refuseNewer(`${path} has result format`, result, TRAINING_RESULT_FORMAT);
  const isKnown = [RESULT_FORMAT, TRAINING_RESULT_FORMAT].includes(result.format);
  if (!isKnown || !Array.isArray(result.variants) || !result.baseline) {
    throw new DamageError(path, "it is not a result of optimize", remedy);
  }
  return result;
}

/** As `readResult`, for a caller that can do without it. */
export function soundResult(path: string): Promise<StoredResult | undefined> {
  return readResult(path).catch((error) => {
    if (!(error instanceof DamageError)) throw error;
    warnOnce(`${error.finding}. Going on without it`);
    return undefined;
  });
}

/** Every result that is kept of a search without examples, oldest first. */
export async function storedResults(): Promise<Result[]> {
  const names = await readdir(homePath("results")).catch(() => []);
  const results = await Promise.all(
    names.filter((name) => name.endsWith(".json")).map((name) =>
      soundResult(homePath("results", name))
    ),
  );
  return results.filter((result) => result?.format === RESULT_FORMAT).sort((a, b) =>
    a.time.localeCompare(b.time)
  );
}

export function resultPath(key: string): string {
  return homePath("results", `${key}.json`);
}

/** Where a result lies, on the machine that made it. As a `TARGET`, that is its choice. */
export function storedPathOf({ report }: Pick<Result, "report">): string {
  return join(report!, "..", "..", "results", `${basename(report!, ".html")}.json`);
}

/** A run that found nothing leaves the last choice as it is. */
export async function saveResult(key: string, result: StoredResult, chooses = true): Promise<void> {
  const text = JSON.stringify(result) + "\n";
  await writeTextAtomically(resultPath(key), text);
  if (result.choice && chooses) await writeTextAtomically(choicePath(), text);
}
