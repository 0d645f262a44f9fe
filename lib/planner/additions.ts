// Stores the user's imported GPUs, prices and results.
import { existsSync, mkdirSync } from "node:fs";
import { z } from "zod";
import { writeTextAtomically } from "../base/atomic.ts";
import { InputError, messageOf } from "../base/errors.ts";
import { homePath } from "../base/paths.ts";
import { GPU, PRICE, RESULT } from "./catalog.ts";

const FORMAT = 1;

/** What the user has imported. It lies over the shipped tables, which never change. */
const ADDITIONS = z.object({
  format: z.literal(FORMAT),
  gpus: z.array(GPU),
  prices: z.array(PRICE),
  results: z.array(RESULT),
});
export type Additions = z.infer<typeof ADDITIONS>;

export function additionsPath(): string {
  return homePath("planner", "additions.json");
}

export function readAdditions(): Additions {
  const path = additionsPath();
  if (!existsSync(path)) return { format: FORMAT, gpus: [], prices: [], results: [] };
  const damaged = (cause: string) =>
    new InputError(`${path} is damaged (${cause}): remove it and import your files again`);
  let stored;
  try {
    stored = JSON.parse(Deno.readTextFileSync(path));
  } catch (error) {
    throw damaged(messageOf(error));
  }
  if (stored?.format > FORMAT) {
    throw new InputError(
      `${path} has format ${stored.format}, and this Lathe reads up to ${FORMAT}: upgrade Lathe`,
    );
  }
  const { data, error } = ADDITIONS.safeParse(stored);
  if (error) throw damaged(`at ${error.issues[0].path.join(".") || "its top"}`);
  return data;
}

/** Lets `change` edit the additions, and stores them unless it throws. Imports take turns. */
export async function changeAdditions<T>(
  change: (additions: Additions) => T | Promise<T>,
): Promise<T> {
  mkdirSync(homePath("planner"), { recursive: true });
  using lock = await Deno.open(homePath("planner", "lock"), { create: true, write: true });
  await lock.lock(true);
  const additions = readAdditions();
  const result = await change(additions);
  await writeTextAtomically(additionsPath(), JSON.stringify(additions));
  return result;
}
