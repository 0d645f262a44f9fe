// Every command takes the same kinds of target. Here those that name something stored become paths.
import { existsSync, statSync } from "node:fs";
import { InputError } from "../base/errors.ts";
import { userPath } from "../base/paths.ts";
import { warnOnce } from "../base/progress.ts";
import { listVariants } from "../variant/library.ts";
import { requireChoice, type StoredResult } from "./choice.ts";
import { type Result, RESULT_FORMAT } from "./result.ts";
import { readServing, type Serving, servingOf } from "./serving.ts";

export const CHOICE = "choice";

/** For the help of a command that takes a `TARGET`. */
export const TARGET_HELP = `a model, a GGUF file, a variant's id or path, or ${CHOICE}`;

const VARIANT_ID = /^[0-9a-f]{4,}$/i;

export interface Target {
  /** What `resolveTarget` takes: a path, or a model's name. */
  name: string;
  /** How a choice is to be run, be it the last one or one that was exported. */
  serving?: Serving;
  /** For the last choice, and for the file of a stored result, unless it was trained on examples. */
  result?: Result;
}

/** A file or folder that exists wins over any other meaning of its name. */
export async function findTarget(name: string): Promise<Target> {
  const path = userPath(name);
  const stored = statSync(path, { throwIfNoEntry: false });
  if (stored?.isFile() && path.endsWith(".json")) return targetOf(await requireChoice(path));
  if (stored) return { name, serving: await readServing(name) };
  if (name === CHOICE) return targetOf(await requireChoice());
  return { name: VARIANT_ID.test(name) ? await pathOfVariant(name) : name };
}

/** As `findTarget`, for a command that has no use for a choice's settings. */
export async function targetName(name: string): Promise<string> {
  return (await findTarget(name)).name;
}

export function targetOf(result: StoredResult): Target {
  if (result.format !== RESULT_FORMAT) {
    return { name: result.choice!.path, serving: servingOf(result) };
  }
  if (result.draft && !existsSync(result.draft.path)) {
    warnOnce(
      `The choice's draft is gone from ${result.draft.path}: run optimize again to have one`,
    );
    return targetOf({ ...result, draft: undefined });
  }
  return { name: result.choice!.path!, serving: servingOf(result), result };
}

async function pathOfVariant(start: string): Promise<string> {
  const found = (await listVariants()).filter(({ id }) => id.startsWith(start.toLowerCase()));
  if (found.length === 1) return found[0].path ?? found[0].folder;
  throw new InputError(
    found.length
      ? `"${start}" starts ${found.length} variants' ids: give more of it`
      : `No cached variant has the id "${start}": \`lathe models\` lists them`,
  );
}
