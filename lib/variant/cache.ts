// Gives every variant its id and its manifest. An id starts with a hash of all that was asked for,
// which finds it again, and ends in one of its files, since another CPU may round otherwise.
import { existsSync, readdirSync } from "node:fs";
import { writeAtomically } from "../base/atomic.ts";
import { homePath } from "../base/paths.ts";
import { isCached } from "./integrity.ts";
import { type Description, readManifest, type Variant, writeManifest } from "./variant.ts";

/** Of the sixteen that an id has. */
const KEY_DIGITS = 10;

export function idPrefix(key: string): string {
  return key.slice(0, KEY_DIGITS);
}

export async function findVariant(key: string): Promise<Variant | undefined> {
  const ids = existsSync(homePath("variants")) ? readdirSync(homePath("variants")).sort() : [];
  for (const id of ids.filter((id) => id.startsWith(idPrefix(key)))) {
    if (await isCached(homePath("variants", id))) {
      return await readManifest(homePath("variants", id));
    }
  }
}

/** The variant of this key. If there is none, `write` fills a folder and describes what it made. */
export async function cachedVariant(
  key: string,
  write: (folder: string) => Promise<Description>,
): Promise<Variant> {
  const found = await findVariant(key);
  if (found) return found;
  let id = idPrefix(key);
  await writeAtomically(homePath("variants", id), async (folder) => {
    await Deno.mkdir(folder);
    id = await writeManifest(folder, { ...await write(folder), id });
  }, () => homePath("variants", id));
  return await readManifest(homePath("variants", id));
}
