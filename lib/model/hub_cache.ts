// What the Hugging Face cache holds, whichever tool put it there.
import { existsSync, readdirSync, realpathSync, statSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join, relative, sep } from "node:path";
import { cacheFolder } from "./hub_settings.ts";

/** Under the id that finds each: by its branch or tag if it has one, and else by its commit. */
export function cachedSnapshots(): { id: string; folder: string }[] {
  return namesIn(cacheFolder()).filter((name) => name.startsWith("models--")).flatMap((name) => {
    const repo = name.split("--").slice(1).join("/");
    const [refs, snapshots] = ["refs", "snapshots"].map((part) => join(cacheFolder(), name, part));
    const named = filesUnder(refs).map((path) => ({
      revision: relative(refs, path).replaceAll(sep, "/"),
      commit: Deno.readTextFileSync(path).trim(),
    }));
    return namesIn(snapshots).flatMap((commit) => {
      const revisions = named.filter((each) => each.commit === commit).map((each) => each.revision);
      return (revisions.length ? revisions : [commit]).map((revision) => ({
        id: revision === "main" ? repo : `${repo}@${revision}`,
        folder: join(snapshots, commit),
      }));
    }).sort((a, b) => a.id.length - b.id.length);
  });
}

/** Removes files of a snapshot, and their blobs unless another snapshot has them too. */
export async function removeFromCache(paths: readonly string[]): Promise<void> {
  for (const path of paths) {
    const repo = join(cacheFolder(), relative(cacheFolder(), path).split(sep)[0]);
    const blob = realpathSync(path);
    await rm(path);
    const others = filesUnder(join(repo, "snapshots")).map((each) => realpathSync(each));
    const isBlob = blob.startsWith(join(realpathSync(repo), "blobs", sep));
    if (isBlob && !others.includes(blob)) await rm(blob);
  }
}

function namesIn(folder: string, recursive = false): string[] {
  const isFolder = existsSync(folder) && statSync(folder).isDirectory();
  return isFolder ? (readdirSync(folder, { recursive }) as string[]).sort() : [];
}

function filesUnder(folder: string): string[] {
  return namesIn(folder, true).map((name) => join(folder, name))
    .filter((path) => statSync(path, { throwIfNoEntry: false })?.isFile());
}
