// Brings files from the Hugging Face Hub into its standard cache, which other tools share.
import { createHash } from "node:crypto";
import { existsSync, statSync } from "node:fs";
import { link, symlink } from "node:fs/promises";
import { basename, dirname, isAbsolute, join, relative } from "node:path";
import * as hub from "@huggingface/hub";
import { writeAtomically, writeTextAtomically } from "../base/atomic.ts";
import { InputError, messageOf } from "../base/errors.ts";
import { causeOf, downloadChecked, fetchOk, HttpError, sizeOf, withRetries } from "./download.ts";
import { splitRevision } from "./hub_id.ts";
import * as settings from "./hub_settings.ts";

const MAX_REDIRECTS = 5;

interface HubFile {
  path: string;
  size: number;
  hash: string;
}

/** A repository as it is at one commit. */
export interface Listing {
  snapshot: string;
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

function absenceMark(snapshot: string, path: string): string {
  return join(snapshot, "../../.no_exist", basename(snapshot), path);
}

/**
 * Adds to a cached snapshot those of `paths` that the tool which made it left out. Without the Hub
 * it is used as it is, as in Transformers, unless it may lack the file `vital`, or is known to lack its template.
 */
export async function completeSnapshot(
  id: string,
  snapshot: string,
  paths: string[],
  vital: string,
): Promise<string> {
  // huggingface_hub keeps a commit's listing, or else a mark for each file that it did not find.
  const tree = join(snapshot, "../../trees", `${basename(snapshot)}.json`);
  const listed = existsSync(tree) && Deno.readTextFileSync(tree);
  const missing = paths.filter((path) =>
    !existsSync(join(snapshot, path)) && !existsSync(absenceMark(snapshot, path)) &&
    (!listed || listed.includes(JSON.stringify(path)))
  );
  if (!missing.length) return snapshot;
  const pinned = `${splitRevision(id).repo}@${basename(snapshot)}`;
  const listing = await listRepo(id)
    .then((latest) => latest.snapshot === snapshot ? latest : listRepo(pinned))
    .catch((error) => {
      const lacked = missing.find((path) => path === vital || (listed && path.endsWith(".jinja")));
      if (!lacked) return undefined;
      throw new InputError(
        `The cached copy of ${id} lacks ${lacked}, which cannot be fetched: ${messageOf(error)}. ` +
          `To do without it, name the folder ${snapshot}`,
      );
    });
  return await listing?.download(missing) ?? snapshot;
}

export async function listRepo(id: string): Promise<Listing> {
  if (settings.isOffline()) {
    throw new InputError(`${id} is not in the cache, and HF_HUB_OFFLINE forbids a download`);
  }
  const { listed, commit, files } = await withRetries(`Listing ${id}`, () => fetchListing(id))
    .catch((error) => Promise.reject(hubError(id, error)));
  const snapshot = join(repoFolder(id), "snapshots", commit);
  const { revision } = splitRevision(id);
  return {
    snapshot,
    paths: [...files.keys()],
    async download(paths) {
      for (const path of paths) {
        let file = files.get(path);
        if (commit !== listed) {
          file = await withRetries(`Finding ${path}`, () => servedFile(id, path))
            .catch((error) => Promise.reject(hubError(id, error, path)));
        }
        if (file) await linkFile(id, commit === listed ? commit : revision, file, snapshot);
        else await writeTextAtomically(absenceMark(snapshot, path), "");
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
  const list = (revision: string) =>
    Array.fromAsync(
      hub.listFiles({ ...options, repo: { type: "model", name }, revision, recursive: true }),
    );
  const entries = await list(sha).catch((error) =>
    error.status === 404 ? list(revision) : Promise.reject(error)
  );
  const files = new Map<string, HubFile>();
  for (const { type, path, size, lfs, oid } of entries) {
    if (type === "file") files.set(path, { path, size, hash: lfs?.oid ?? oid ?? "" });
  }
  // A mirror may serve another commit than it lists. As in huggingface_hub, a file's own reply counts.
  const sample = [...files.keys()].find((path) => /config\.json$|\.gguf$/.test(path));
  const served = sample && await servedFile(id, sample).catch(() => undefined);
  const commit = served && hub.REGEX_COMMIT_HASH.test(served.commit) ? served.commit : sha;
  return { listed: sha, commit, files };
}

/** What the Hub says of a file when it is asked for that file. Undefined if it has none. */
async function servedFile(
  id: string,
  path: string,
  url = fileUrl(id, splitRevision(id).revision, path),
  redirects = 0,
): Promise<HubFile & { commit: string } | undefined> {
  const response = await fetch(url, {
    method: "HEAD",
    headers: { ...authorization(), "accept-encoding": "identity" },
    redirect: "manual",
    signal: AbortSignal.timeout(settings.listingTimeoutMs()),
  });
  await response.body?.cancel();
  if (response.status === 404) return undefined;
  if (response.status >= 400) throw new HttpError(response);
  const header = (...names: string[]) =>
    names.map((n) => response.headers.get(n)).find(Boolean) ?? "";
  const next = new URL(header("location"), url);
  // The storage that a large file is sent on to knows neither its commit nor its hash.
  if (next.href !== url && next.origin === new URL(url).origin && redirects < MAX_REDIRECTS) {
    if (!header("x-linked-size")) return await servedFile(id, path, next.href, redirects + 1);
  }
  return {
    path,
    size: Number(header("x-linked-size", "content-length")),
    hash: header("x-linked-etag", "etag").replace(/^W\/|"/g, ""),
    commit: header("x-repo-commit"),
  };
}

function fileUrl(id: string, revision: string, path: string): string {
  const parts = [revision, ...path.split("/")].map(encodeURIComponent).join("/");
  return `${settings.hubUrl()}/${splitRevision(id).repo}/resolve/${parts}`;
}

/** A snapshot holds links to blobs, which are named by their hashes. */
async function linkFile(
  id: string,
  revision: string,
  file: HubFile,
  snapshot: string,
): Promise<void> {
  const { hash } = file;
  // The listing of a gated repository hides its hashes from those who have no access.
  if (/^\*+$/.test(hash)) throw accessError(id, `The Hub hides ${file.path} of ${id}: it is gated`);
  if (isAbsolute(file.path) || file.path.split(/[\\/]/).includes("..") || !/^\w+$/.test(hash)) {
    throw new InputError(`The Hub lists a file of ${id} with an unsafe name: ${file.path}`);
  }
  const pointer = join(snapshot, file.path);
  if (sizeOf(pointer) === file.size) return;
  const blob = join(repoFolder(id), "blobs", hash);
  await downloadChecked({
    url: fileUrl(id, revision, file.path),
    headers: authorization(),
    file: file.path,
    source: id,
    bytes: file.size,
    stallMs: settings.stallTimeoutMs(),
    digest: hash,
    // Large files are named by their SHA-256, and the others as git names a blob.
    newHash: () =>
      hash.length === 64 ? createHash("sha256") : createHash("sha1").update(`blob ${file.size}\0`),
    // huggingface_hub takes the same lock.
    lockPath: join(settings.cacheFolder(), ".locks", basename(repoFolder(id)), `${hash}.lock`),
    explain: (error) => hubError(id, error, file.path),
  }, blob);
  await writeAtomically(pointer, (scratch) =>
    // Windows allows symbolic links only in developer mode.
    Deno.build.os === "windows"
      ? link(blob, scratch)
      : symlink(relative(dirname(pointer), blob), scratch));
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
