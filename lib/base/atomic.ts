import { existsSync } from "node:fs";
import { mkdir, readdir, rename, rm, statfs } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import process from "node:process";
import { withPath } from "./errors.ts";
import { formatBytesApart } from "./units.ts";

const PARTIAL = /\.(\d+)-[0-9a-f]{8}\.partial$/;

/**
 * Lets `write` make a file or folder at a scratch path, then moves it to `path` in one step.
 * A folder that another process finished first is kept.
 */
export async function writeAtomically(
  path: string,
  write: (scratch: string) => Promise<void>,
): Promise<void> {
  const folder = dirname(path);
  await mkdir(folder, { recursive: true });
  await removeAbandoned(folder);
  const scratch = scratchPath(path);
  try {
    await write(scratch);
    await rename(scratch, path).catch((error: NodeJS.ErrnoException) => {
      const lostRace = (error.code === "ENOTEMPTY" || error.code === "EEXIST") && existsSync(path);
      if (!lostRace) throw error;
    });
  } catch (error) {
    throw withPath(error, path);
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

export function writeTextAtomically(path: string, text: string): Promise<void> {
  return writeAtomically(path, (scratch) => Deno.writeTextFile(scratch, text));
}

/** Moves a folder aside first, so that a kill cannot leave part of it under its name. */
export async function discard(folder: string): Promise<void> {
  const aside = scratchPath(folder);
  // Another process may have been quicker.
  await rename(folder, aside).catch((error) => existsSync(folder) && Promise.reject(error));
  await rm(aside, { recursive: true, force: true });
}

/** Fails before a long job rather than near its end. */
export async function requireDiskSpace(folder: string, bytes: number, what: string): Promise<void> {
  await mkdir(folder, { recursive: true });
  const { bavail, bsize } = await statfs(folder);
  if (bavail * bsize < bytes) {
    const [needed, free] = formatBytesApart(bytes, bavail * bsize);
    throw new Error(
      `Not enough disk space for ${what}: it needs ${needed} and ${folder} has ${free} free`,
    );
  }
}

function scratchPath(path: string): string {
  const suffix = `${Deno.pid}-${crypto.randomUUID().slice(0, 8)}.partial`;
  return join(dirname(path), `.${basename(path)}.${suffix}`);
}

/** A killed process cannot clean up, so the next writer does it. */
async function removeAbandoned(folder: string): Promise<void> {
  for (const name of await readdir(folder)) {
    const pid = PARTIAL.exec(name)?.[1];
    if (pid && !isRunning(Number(pid))) {
      await rm(join(folder, name), { recursive: true, force: true });
    }
  }
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "EPERM";
  }
}
