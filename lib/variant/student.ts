// Keeps a trained variant in the cache, with a record of the messages that it has seen.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { InputError } from "../base/errors.ts";
import { digest } from "../base/files.ts";
import { type Example, promptId } from "../model/examples.ts";
import type { Course } from "../train/course.ts";
import { cachedVariant, findVariant } from "./cache.ts";
import { type Description, readManifest, type Variant, variantFolder } from "./variant.ts";

/** A `promptId` on each line. */
const TRAINED_ON = "trained_on.txt";

export type StudentDescription = Description & Required<Pick<Variant, "task" | "trained">>;

/** `name` is all that the student depends on besides the course: its start, stage and recipe. */
export function findStudent(course: Course, name: unknown[]): Promise<Variant | undefined> {
  return findVariant(digest(course.id, name));
}

/** As `findStudent`. If there is none, `write` fills a folder and describes what it made. */
export function cachedStudent(
  course: Course,
  name: unknown[],
  write: (folder: string) => Promise<StudentDescription>,
): Promise<Variant> {
  return cachedVariant(digest(course.id, name), async (folder) => {
    const ids = new Set(course.training.map(promptId));
    await Deno.writeTextFile(join(folder, TRAINED_ON), [...ids].sort().join("\n"));
    return await write(folder);
  });
}

/** Nothing, unless the `TARGET` was trained on examples. */
export async function taskOf(target: string): Promise<Variant["task"]> {
  const folder = variantFolder(target);
  return folder ? (await readManifest(folder)).task : undefined;
}

/** For a step that would judge a variant by perplexity, or make one that has lost the task. */
export function refuseTrained({ task, model, path }: Variant): void {
  if (!task) return;
  throw new InputError(
    `${path} was trained for a task, and is not compressed again: run this on ${model}, with --examples`,
  );
}

/** Those of the rows whose message the `TARGET` was trained on. */
export async function trainedOn<Row extends Example>(
  target: string,
  rows: readonly Row[],
): Promise<Row[]> {
  const folder = variantFolder(target);
  if (!folder || !existsSync(join(folder, TRAINED_ON))) return [];
  const ids = new Set((await Deno.readTextFile(join(folder, TRAINED_ON))).split("\n"));
  return rows.filter((row) => ids.has(promptId(row)));
}
