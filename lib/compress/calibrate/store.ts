// The cache of calibration statistics on disk.
import { existsSync, readdirSync, statSync } from "node:fs";
import { mkdir, readFile, rm, utimes } from "node:fs/promises";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { z } from "zod";
import { requireDiskSpace, writeTextAtomically } from "../../base/atomic.ts";
import { bytesOf, digest, readExactly } from "../../base/files.ts";
import { homePath } from "../../base/paths.ts";
import { note } from "../../base/progress.ts";

/** Statistics can always be gathered again, so the least recently used go once they pass this. */
const KEEP_BYTES = 4 * 2 ** 30;
/** Another process may still be reading what it opened this recently. */
const IN_USE_MS = 3600_000;
/** Of the coarsest file system. A newer file could change again and keep its time. */
const CLOCK_TICK_MS = 2000;

const INDEX_FILE = "index.json";
const INDEX = z.object({ finished: z.boolean(), checksums: z.record(z.string(), z.number()) });

/** A folder of named arrays. It is a cache, keyed by all that went into it, not a format. */
export class ArrayStore {
  #discarded: string[] = [];

  constructor(readonly folder: string, private checksums: Record<string, number> = {}) {}

  /** Follows the contents, which another CPU may have gathered a little differently. */
  get fingerprint(): string {
    return digest(Object.entries(this.checksums).sort());
  }

  has(name: string): boolean {
    return Object.hasOwn(this.checksums, name);
  }

  save(name: string, values: Float32Array | Int16Array | Uint8Array): void {
    Deno.writeFileSync(join(this.folder, name), bytesOf(values));
    this.checksums[name] = crc32(bytesOf(values));
  }

  load(name: string): Float32Array {
    return new Float32Array(this.bytes(name));
  }

  bytes(name: string): ArrayBuffer {
    using file = Deno.openSync(join(this.folder, name));
    const bytes = new Uint8Array(file.statSync().size);
    readExactly(file, 0, bytes);
    return bytes.buffer;
  }

  /** The file stays until the next commit, since a resumed run may need it until then. */
  discard(name: string): void {
    delete this.checksums[name];
    this.#discarded.push(name);
  }

  /** What has been saved so far will survive a kill. */
  async commit(finished = false): Promise<void> {
    const index = JSON.stringify({ finished, checksums: this.checksums });
    await writeTextAtomically(join(this.folder, INDEX_FILE), index);
    for (const name of this.#discarded.splice(0)) {
      await rm(join(this.folder, name), { force: true });
    }
  }
}

/** By path, the files that this process has read through or written, and when they last changed. */
const verified = new Map<string, number>();

/**
 * The store named `key`. `fill` runs unless an earlier run has finished it, and finds what an
 * interrupted one committed. A store with a damaged file starts afresh.
 *
 * @param finishes False if `fill` does only the first part of the work.
 */
export async function cachedStore(
  key: string,
  expectedBytes: number,
  fill: (store: ArrayStore) => Promise<void>,
  finishes = true,
): Promise<ArrayStore> {
  const parent = homePath("calibration");
  const folder = join(parent, key);
  await mkdir(folder, { recursive: true });
  await utimes(folder, new Date(), new Date());
  // A second process waits here for the first, and then finds the work done.
  using lock = await Deno.open(join(folder, ".lock"), { write: true, create: true });
  await lock.lock(true);
  const { finished, checksums } = await soundIndex(folder) ?? { finished: false, checksums: {} };
  const store = new ArrayStore(folder, checksums);
  if (!finished) {
    await evict(parent);
    await requireDiskSpace(parent, expectedBytes - folderBytes(folder), "calibration statistics");
    await fill(store);
    await store.commit(finishes);
  }
  for (const name of readdirSync(folder)) {
    const { mtimeMs } = statSync(join(folder, name));
    if (Date.now() - mtimeMs > CLOCK_TICK_MS) verified.set(join(folder, name), mtimeMs);
  }
  return store;
}

/** A result that is made once, and kept with the statistics. */
export async function cachedJson<T>(key: string, make: () => Promise<T>): Promise<T> {
  const store = await cachedStore(key, 0, async (store) => {
    store.save("json", new TextEncoder().encode(JSON.stringify(await make())));
  });
  return JSON.parse(new TextDecoder().decode(store.bytes("json")));
}

async function soundIndex(folder: string): Promise<z.infer<typeof INDEX> | undefined> {
  if (!existsSync(join(folder, INDEX_FILE))) return undefined;
  try {
    const index = INDEX.parse(JSON.parse(await readFile(join(folder, INDEX_FILE), "utf8")));
    const intact = (path: string, checksum: number) =>
      verified.get(path) === statSync(path).mtimeMs || crc32(Deno.readFileSync(path)) === checksum;
    const files = Object.entries(index.checksums);
    if (files.every(([name, checksum]) => intact(join(folder, name), checksum))) return index;
  } catch {
    // A missing file or a broken index is damage too.
  }
  note(`The statistics in ${folder} are damaged, and will be gathered again`);
}

/** Another process may be removing files meanwhile. */
function folderBytes(folder: string): number {
  return readdirSync(folder)
    .reduce(
      (sum, name) => sum + (statSync(join(folder, name), { throwIfNoEntry: false })?.size ?? 0),
      0,
    );
}

async function evict(parent: string): Promise<void> {
  const stores = readdirSync(parent).filter((name) => !name.startsWith("."))
    .map((name) => ({ path: join(parent, name), usedMs: statSync(join(parent, name)).mtimeMs }))
    .sort((a, b) => b.usedMs - a.usedMs);
  let bytes = 0;
  for (const { path, usedMs } of stores) {
    bytes += folderBytes(path);
    if (bytes > KEEP_BYTES && Date.now() - usedMs > IN_USE_MS) await rm(path, { recursive: true });
  }
}
