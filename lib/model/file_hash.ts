import { createHash } from "node:crypto";
import { createReadStream, existsSync, statSync } from "node:fs";
import { basename, dirname } from "node:path";
import { writeTextAtomically } from "../base/atomic.ts";
import { digest } from "../base/files.ts";
import { homePath } from "../base/paths.ts";
import { progress } from "../base/progress.ts";

/** Smaller files are quicker to hash again than to remember. */
const REMEMBER_BYTES = 32 * 2 ** 20;
const SHA256 = /^[0-9a-f]{64}$/;

/** A file's SHA-256. A large file is read once, and again only when it has changed or if `fresh`. */
export async function fileHash(path: string, { fresh = false } = {}): Promise<string> {
  const real = await Deno.realPath(path);
  // The Hugging Face cache names large files by this hash.
  const named = basename(dirname(real)) === "blobs" ? basename(real) : "";
  const { size, mtime, ctime, dev, ino } = await Deno.stat(real);
  // Without the path, so that a hash outlives the renaming of its folder.
  const memo = homePath("hashes", digest(ino ? [dev, ino] : real, size, mtime, ctime));
  const known = SHA256.test(named) ? named : await Deno.readTextFile(memo).catch(() => "");
  if (!fresh && SHA256.test(known)) return known;
  using bar = progress(`Hashing ${basename(path)}`, size);
  const hash = createHash("sha256");
  for await (const chunk of createReadStream(real, { highWaterMark: 2 ** 22 })) {
    hash.update(chunk);
    bar.advance(chunk.length);
  }
  const hex = hash.digest("hex");
  // A home that cannot be written only costs the reading again.
  if (size >= REMEMBER_BYTES) await writeTextAtomically(memo, hex).catch(() => {});
  return hex;
}

const passed = new Set<string>();

/** Runs a slow check of some files, unless they have passed it and have not changed since. */
export async function checkOnce(
  name: string,
  paths: readonly string[],
  check: () => void | Promise<void>,
): Promise<void> {
  const stats = paths.map((path) => statSync(path));
  const key = digest(name, stats.map((s) => [s.dev, s.ino, s.size, s.mtimeMs, s.ctimeMs]));
  const memo = homePath("tried", key);
  if (passed.has(key) || existsSync(memo)) return;
  await check();
  passed.add(key);
  if (stats.some(({ size }) => size >= REMEMBER_BYTES)) {
    await writeTextAtomically(memo, "").catch(() => {});
  }
}
