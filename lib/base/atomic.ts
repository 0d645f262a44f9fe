import { existsSync, statSync } from "node:fs";
import { mkdir, readdir, rename, rm, statfs } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { withPath } from "./errors.ts";
import { formatBytesApart } from "./units.ts";

const SCRATCH = /^\..+\.[0-9a-f-]{10,}\.partial(\.lock)?$/;
/** For what no lock speaks for, as on a file system that has no locks. */
const ABANDONED_MS = 24 * 3600 * 1000;

/**
 * Lets `write` make a file or folder at a scratch path, then moves it to `path` in one step.
 * A folder that another process finished first is kept.
 *
 * @param finalPath For a name in the same folder that is known only after the write.
 */
export async function writeAtomically(
  path: string,
  write: (scratch: string) => Promise<void>,
  finalPath: () => string = () => path,
): Promise<void> {
  const folder = dirname(path);
  await mkdir(folder, { recursive: true });
  await removeAbandoned(folder);
  try {
    await using scratch = await scratchBeside(path);
    await write(scratch.path);
    path = finalPath();
    await rename(scratch.path, path).catch((error: NodeJS.ErrnoException) => {
      const lostRace = (error.code === "ENOTEMPTY" || error.code === "EEXIST") && existsSync(path);
      if (!lostRace) throw error;
    });
  } catch (error) {
    throw withPath(error, path);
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
  await remove(aside);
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

const remove = (path: string) => rm(path, { recursive: true, force: true });

function scratchPath(path: string): string {
  return join(dirname(path), `.${basename(path)}.${crypto.randomUUID().slice(-12)}.partial`);
}

/** A lock shows that its writer lives. Unlike a process id, it means the same in every container. */
async function scratchBeside(target: string): Promise<{ path: string } & AsyncDisposable> {
  const path = scratchPath(target);
  const lock = await Deno.create(`${path}.lock`);
  await lock.lock(true).catch(() => {});
  return {
    path,
    async [Symbol.asyncDispose]() {
      using _held = lock;
      await remove(path);
      await remove(`${path}.lock`);
    },
  };
}

/** A killed process cannot clean up, so the next writer does it. */
async function removeAbandoned(folder: string): Promise<void> {
  for (const name of (await readdir(folder)).filter((name) => SCRATCH.test(name))) {
    const path = join(folder, name.replace(/\.lock$/, ""));
    const changedMs = statSync(join(folder, name), { throwIfNoEntry: false })?.mtimeMs ?? Infinity;
    using lock = await Deno.open(`${path}.lock`, { write: true }).catch(() => undefined);
    // A writer takes its lock before it makes its scratch file, and not at once with the lock's file.
    const isFree = existsSync(path) ? await lock?.tryLock(true).catch(() => undefined) : undefined;
    if (!(isFree ?? Date.now() - changedMs > ABANDONED_MS)) continue;
    // It may be another user's.
    await remove(path).then(() => remove(`${path}.lock`)).catch(() => {});
  }
}
