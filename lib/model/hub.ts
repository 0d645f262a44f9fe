// Brings files from the Hugging Face Hub into its standard cache, which other tools share.
import { createHash } from "node:crypto";
import { createReadStream, existsSync, statSync } from "node:fs";
import { link, mkdir, rename, rm, symlink } from "node:fs/promises";
import { basename, dirname, isAbsolute, join, relative } from "node:path";
import * as hub from "@huggingface/hub";
import { requireDiskSpace, writeAtomically, writeTextAtomically } from "../base/atomic.ts";
import { InputError } from "../base/errors.ts";
import { causeOf, fetchOk, HttpError, resumeDownload, withRetries } from "./download.ts";
import { splitRevision } from "./hub_id.ts";
import * as settings from "./hub_settings.ts";

/** A repository as it is at one commit. */
export interface Listing {
  paths: string[];
  /** Fetches those of `paths` that exist, in their order, and gives the snapshot's folder. */
  download(paths: string[]): Promise<string>;
}

/** The snapshot that the cache has for an id's revision. It may lack files. */
export function cachedSnapshot(id: string): string | undefined {
  const { revision } = splitRevision(id);
  const ref = join(repoFolder(id), "refs", revision);
  const isRef = statSync(ref, { throwIfNoEntry: false })?.isFile();
  const commit = isRef ? Deno.readTextFileSync(ref).trim() : revision;
  const folder = join(repoFolder(id), "snapshots", commit);
  return commit && existsSync(folder) ? folder : undefined;
}

export async function listRepo(id: string): Promise<Listing> {
  if (settings.isOffline()) {
    throw new InputError(`${id} is not in the cache, and HF_HUB_OFFLINE forbids a download`);
  }
  const { commit, files } = await withRetries(`Listing ${id}`, () => fetchListing(id))
    .catch((error) => Promise.reject(hubError(id, error)));
  const snapshot = join(repoFolder(id), "snapshots", commit);
  const { revision } = splitRevision(id);
  return {
    paths: [...files.keys()],
    async download(paths) {
      for (const file of paths.flatMap((path) => files.get(path) ?? [])) {
        await linkFile(id, commit, file, snapshot);
      }
      if (revision !== commit) {
        await writeTextAtomically(join(repoFolder(id), "refs", revision), commit);
      }
      return snapshot;
    },
  };
}

async function fetchListing(id: string) {
  const { repo: name, revision } = splitRevision(id);
  const signal = AbortSignal.timeout(settings.listingTimeoutMs());
  const options = {
    hubUrl: settings.hubUrl(),
    // The library would refuse a mirror's token, which need not start with hf_.
    fetch: ((url) => fetchOk(url, { headers: authorization(), signal })) as typeof fetch,
  };
  const { sha } = await hub.modelInfo({ ...options, name, revision, additionalFields: ["sha"] });
  if (!hub.REGEX_COMMIT_HASH.test(sha)) throw new Error("its answer names no commit");
  const entries = await Array.fromAsync(
    hub.listFiles({ ...options, repo: { type: "model", name }, revision: sha, recursive: true }),
  );
  const files = entries.filter(({ type }) => type === "file");
  return { commit: sha, files: new Map(files.map((file) => [file.path, file])) };
}

/** A snapshot holds links to blobs, which are named by their hashes. */
async function linkFile(
  id: string,
  commit: string,
  file: hub.ListFileEntry,
  snapshot: string,
): Promise<void> {
  const hash = hashOf(file);
  // The listing of a gated repository hides its hashes from those who have no access.
  if (/^\*+$/.test(hash)) throw accessError(id, `The Hub hides ${file.path} of ${id}: it is gated`);
  if (isAbsolute(file.path) || file.path.split(/[\\/]/).includes("..") || !/^\w+$/.test(hash)) {
    throw new InputError(`The Hub lists a file of ${id} with an unsafe name: ${file.path}`);
  }
  const pointer = join(snapshot, file.path);
  if (sizeOf(pointer) === file.size) return;
  const blob = join(repoFolder(id), "blobs", hash);
  {
    using _lock = await lockBlob(id, hash);
    if (sizeOf(blob) !== file.size) await downloadBlob(id, commit, file, blob);
  }
  await writeAtomically(pointer, (scratch) =>
    // Windows allows symbolic links only in developer mode.
    Deno.build.os === "windows"
      ? link(blob, scratch)
      : symlink(relative(dirname(pointer), blob), scratch));
}

/** The lock that huggingface_hub takes too, so that one process at a time writes a blob. */
async function lockBlob(id: string, hash: string): Promise<Disposable> {
  const folder = join(settings.cacheFolder(), ".locks", basename(repoFolder(id)));
  await mkdir(folder, { recursive: true });
  const file = await Deno.open(join(folder, `${hash}.lock`), { create: true, write: true });
  await file.lock(true);
  return file;
}

/** A blob gets its name only once it matches the Hub's hash. */
async function downloadBlob(
  id: string,
  commit: string,
  file: hub.ListFileEntry,
  blob: string,
): Promise<void> {
  const { path, size } = file;
  const incomplete = `${blob}.incomplete`;
  const earlierBytes = sizeOf(incomplete) ?? 0;
  await requireDiskSpace(dirname(blob), size - earlierBytes, `${path} of ${id}`);
  const encoded = path.split("/").map(encodeURIComponent).join("/");
  await resumeDownload({
    url: `${settings.hubUrl()}/${splitRevision(id).repo}/resolve/${commit}/${encoded}`,
    headers: authorization(),
    label: `Downloading ${path}`,
    bytes: size,
    stallMs: settings.stallTimeoutMs(),
  }, incomplete).catch((error) => Promise.reject(hubError(id, error, path)));

  // Large files are named by their SHA-256, and the others as git names a blob.
  const hash = file.lfs ? createHash("sha256") : createHash("sha1").update(`blob ${size}\0`);
  for await (const chunk of createReadStream(incomplete, { highWaterMark: 2 ** 22 })) {
    hash.update(chunk);
  }
  if (hash.digest("hex") === hashOf(file)) return await rename(incomplete, blob);
  await rm(incomplete);
  // The fault may lie in what an earlier run left.
  if (earlierBytes) return await downloadBlob(id, commit, file, blob);
  throw new InputError(
    `The download of ${path} from ${id} does not match the Hub's checksum: try again`,
  );
}

function hashOf({ lfs, oid }: hub.ListFileEntry): string {
  return lfs?.oid ?? oid ?? "";
}

function sizeOf(path: string): number | undefined {
  return statSync(path, { throwIfNoEntry: false })?.size;
}

function repoFolder(id: string): string {
  const name = splitRevision(id).repo;
  return join(settings.cacheFolder(), hub.getRepoFolderName({ type: "model", name }));
}

/** `fetch` leaves it out when it follows a redirect to another host. */
function authorization(): Record<string, string> {
  const token = settings.accessToken();
  return token ? { authorization: `Bearer ${token}` } : {};
}

/** @param path The file that was being fetched, if the listing had come already. */
function hubError(id: string, error: unknown, path?: string): InputError {
  const { repo, revision } = splitRevision(id);
  const { status, headers } = error instanceof HttpError ? error : {} as Partial<HttpError>;
  if (status === 401 || status === 403) {
    return accessError(
      id,
      path
        ? `The Hub refuses ${path} of ${id} (${status}): it is gated`
        : `The Hub refuses ${id} (${status}): it is unknown, private or gated. Check the name`,
    );
  }
  if (headers?.get("x-error-code") === "RevisionNotFound") {
    return new InputError(`${repo} has no branch, tag or commit ${revision}`);
  }
  if (status === 404 && !path) {
    return new InputError(`${id} is neither a folder nor a model on the Hub`);
  }
  return new InputError(
    `Cannot download ${path ? `${path} of ${id}` : id} from ${settings.hubUrl()}: ` +
      `${causeOf(error)}${path ? ". The next run resumes where this one stopped" : ""}`,
  );
}

function accessError(id: string, fault: string): InputError {
  const page = `${settings.hubUrl()}/${splitRevision(id).repo}`;
  return new InputError(
    `${fault}. For access, accept its terms at ${page}, and ` +
      (settings.accessToken()
        ? "check that your token (HF_TOKEN, or that of `hf auth login`) is valid and may read it"
        : "set HF_TOKEN or run `hf auth login`"),
  );
}
