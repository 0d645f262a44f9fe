import { existsSync, readdirSync, statSync } from "node:fs";
import { rm, utimes } from "node:fs/promises";
import { join } from "node:path";
import { requireDiskSpace, writeAtomically } from "../../base/atomic.ts";
import { bytesOf, readExactly } from "../../base/files.ts";
import { homePath } from "../../base/paths.ts";

/** Statistics can always be gathered again, so the least recently used go once they pass this. */
const KEEP_BYTES = 4 * 2 ** 30;
/** Another process may still be reading what it opened this recently. */
const IN_USE_MS = 3600_000;

/** A folder of named f32 arrays. It is a cache, keyed by all that went into it, not a format. */
export class ArrayStore {
  constructor(readonly folder: string) {}

  has(name: string): boolean {
    return existsSync(join(this.folder, name));
  }

  names(): string[] {
    return readdirSync(this.folder);
  }

  save(name: string, values: Float32Array): void {
    Deno.writeFileSync(join(this.folder, name), bytesOf(values));
  }

  load(name: string): Float32Array {
    using file = Deno.openSync(join(this.folder, name));
    const values = new Float32Array(file.statSync().size / 4);
    readExactly(file, 0, values);
    return values;
  }
}

/** The store named `key`. `fill` runs only if no earlier run has finished it. */
export async function cachedStore(
  key: string,
  expectedBytes: number,
  fill: (store: ArrayStore) => Promise<void>,
): Promise<ArrayStore> {
  const parent = homePath("calibration");
  const folder = join(parent, key);
  if (!existsSync(folder)) {
    await evict(parent);
    await requireDiskSpace(parent, expectedBytes, "calibration statistics");
    await writeAtomically(folder, async (scratch) => {
      await Deno.mkdir(scratch);
      await fill(new ArrayStore(scratch));
    });
  }
  await utimes(folder, new Date(), new Date());
  return new ArrayStore(folder);
}

async function evict(parent: string): Promise<void> {
  if (!existsSync(parent)) return;
  const stores = readdirSync(parent).filter((name) => !name.startsWith("."))
    .map((name) => ({ path: join(parent, name), usedMs: statSync(join(parent, name)).mtimeMs }))
    .sort((a, b) => b.usedMs - a.usedMs);
  let bytes = 0;
  for (const { path, usedMs } of stores) {
    for (const name of readdirSync(path)) bytes += statSync(join(path, name)).size;
    if (bytes > KEEP_BYTES && Date.now() - usedMs > IN_USE_MS) {
      // Moved aside first, so that a kill cannot leave part of a store under its name.
      const doomed = join(parent, `.evicted.${Deno.pid}-00000000.partial`);
      await Deno.rename(path, doomed);
      await rm(doomed, { recursive: true });
    }
  }
}
