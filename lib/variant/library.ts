// Lists, removes and exports the variants in the cache.
import { existsSync, readdirSync, statSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { dirname, join, sep } from "node:path";
import { discard, requireDiskSpace, writeAtomically } from "../base/atomic.ts";
import { InputError, messageOf } from "../base/errors.ts";
import { homePath, userPath } from "../base/paths.ts";
import { checkVariant } from "./integrity.ts";
import { readManifest, type Variant, variantFolder } from "./variant.ts";

/** A folder in the cache of variants. One that cannot be read has a `fault`, and can be removed. */
export interface CachedVariant extends Partial<Omit<Variant, "layout">> {
  id: string;
  folder: string;
  disk_bytes: number;
  built: string;
  fault?: string;
}

/** The cached variants, newest first. */
export async function listVariants(): Promise<CachedVariant[]> {
  const entries = await Promise.all(
    foldersIn(homePath("variants")).map(async (id): Promise<CachedVariant> => {
      const folder = homePath("variants", id);
      const described = await readManifest(folder).then(
        ({ layout: _, ...variant }) => variant,
        (error) => ({ fault: messageOf(error) }),
      );
      const built = statSync(folder).mtime.toISOString();
      return { ...described, id, folder, disk_bytes: diskBytes(folder), built };
    }),
  );
  return entries.sort((a, b) => b.built.localeCompare(a.built));
}

/**
 * Removes variants, and gives them. If any name is unknown, nothing is removed.
 *
 * @param names Each an id, the start of one, a path that `compile` gave, or a model for all of its variants.
 */
export async function removeVariants(names: readonly string[] | "all"): Promise<CachedVariant[]> {
  const all = await listVariants();
  const doomed = names === "all" ? all : [...new Set(names.flatMap((name) => named(name, all)))];
  for (const { folder } of doomed) await discard(folder);
  return doomed;
}

export interface Verdict {
  folder: string;
  /** How the variant was found sound. */
  checked?: "checksum" | "size";
  fault?: string;
}

/** Reads every byte of the named variants or exported folders, or else of all cached variants. */
export async function verifyVariants(names: readonly string[]): Promise<Verdict[]> {
  const all = await listVariants();
  const folders = names.length
    ? names.flatMap((name) => variantFolder(name) ?? named(name, all).map(({ folder }) => folder))
    : all.map(({ folder }) => folder);
  const verdicts = [];
  for (const folder of new Set(folders)) {
    verdicts.push(
      await checkVariant(folder, { thorough: true })
        .then(
          ({ checked }) => ({ folder, checked }),
          (error) => ({ folder, fault: messageOf(error) }),
        ),
    );
  }
  return verdicts;
}

/** The one cached variant of that name, with every byte of it checked. */
export async function soundVariant(name: string): Promise<Variant> {
  const found = named(name, await listVariants());
  if (found.length > 1) {
    throw new InputError(
      `${name} has ${found.length} variants: name one by its id (${ids(found)})`,
    );
  }
  const [{ folder, fault }] = found;
  if (fault) throw new InputError(`Cannot export ${name}: ${fault}`);
  return (await checkVariant(folder, { thorough: true })).variant;
}

/** Lets `write` put about so many bytes in a new or empty folder, and gives its path. */
export async function exportTo(
  destination: string,
  bytes: number,
  write: (folder: string) => Promise<void>,
): Promise<string> {
  const target = userPath(destination);
  if (existsSync(target) && (!statSync(target).isDirectory() || readdirSync(target).length)) {
    throw new InputError(`Cannot export to ${target}: it exists; name a new or empty folder`);
  }
  await requireDiskSpace(dirname(target), bytes, "the export");
  const copy = async (into: string) => {
    await mkdir(into, { recursive: true });
    await write(into);
  };
  // A folder that exists may be a mount point or the user's working folder, so it is not replaced.
  await (existsSync(target) ? copy(target) : writeAtomically(target, copy));
  return target;
}

/** The size of the calibration statistics, which are gathered again when they are needed. */
export function calibrationBytes(): number {
  return calibrationFolders().reduce((sum, folder) => sum + diskBytes(folder), 0);
}

/** Gives the bytes that were freed. */
export async function clearCalibration(): Promise<number> {
  const bytes = calibrationBytes();
  for (const folder of calibrationFolders()) await discard(folder);
  return bytes;
}

function named(name: string, all: readonly CachedVariant[]): CachedVariant[] {
  const path = userPath(name);
  const exact = all.filter(({ id, folder, model }) =>
    name === id || (path + sep).startsWith(folder + sep) || path === model ||
    name.toLowerCase() === model?.toLowerCase()
  );
  if (exact.length) return exact;
  const starts = all.filter(({ id }) => name && id.startsWith(name.toLowerCase()));
  if (starts.length === 1) return starts;
  throw new InputError(
    starts.length
      ? `"${name}" starts several ids (${ids(starts)}): give more of it`
      : `No cached variant has the id, path or model "${name}": \`lathe models\` lists them`,
  );
}

function ids(variants: readonly CachedVariant[]): string {
  return variants.slice(0, 5).map(({ id }) => id).join(", ") + (variants.length > 5 ? ", …" : "");
}

function calibrationFolders(): string[] {
  return foldersIn(homePath("calibration")).map((name) => homePath("calibration", name));
}

/** A name that starts with a dot is still being written. */
function foldersIn(parent: string): string[] {
  return (existsSync(parent) ? readdirSync(parent, { withFileTypes: true }) : [])
    .filter((entry) => entry.isDirectory() && !entry.name.startsWith("."))
    .map(({ name }) => name).sort();
}

function diskBytes(folder: string): number {
  return readdirSync(folder).reduce((sum, file) => sum + statSync(join(folder, file)).size, 0);
}
