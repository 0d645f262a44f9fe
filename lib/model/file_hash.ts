import { createHash } from "node:crypto";
import { createReadStream, existsSync } from "node:fs";
import { basename, dirname } from "node:path";
import { writeTextAtomically } from "../base/atomic.ts";
import { digest } from "../base/files.ts";
import { homePath } from "../base/paths.ts";
import { progress } from "../base/progress.ts";

/** Smaller files are quicker to hash again than to remember. */
const REMEMBER_BYTES = 32 * 2 ** 20;

/** A file's SHA-256. A large file is read once, and again only when it has changed. */
export async function fileHash(path: string): Promise<string> {
  const real = await Deno.realPath(path);
  // The Hugging Face cache names large files by this hash.
  if (basename(dirname(real)) === "blobs" && /^[0-9a-f]{64}$/.test(basename(real))) {
    return basename(real);
  }
  const { size, mtime, ctime, ino } = await Deno.stat(real);
  const memo = homePath("hashes", digest(real, size, mtime, ctime, ino));
  if (existsSync(memo)) return await Deno.readTextFile(memo);
  using bar = progress(`Hashing ${basename(path)}`, size);
  const hash = createHash("sha256");
  for await (const chunk of createReadStream(real, { highWaterMark: 2 ** 22 })) {
    hash.update(chunk);
    bar.advance(chunk.length);
  }
  const hex = hash.digest("hex");
  if (size >= REMEMBER_BYTES) await writeTextAtomically(memo, hex);
  return hex;
}
