import { createHash } from "node:crypto";
import { createWriteStream, existsSync } from "node:fs";
import { link, mkdir, symlink } from "node:fs/promises";
import { dirname, isAbsolute, join, relative } from "node:path";
import { pipeline } from "node:stream/promises";
import * as hub from "@huggingface/hub";
import { requireDiskSpace, writeAtomically, writeTextAtomically } from "../base/atomic.ts";
import { InputError, messageOf } from "../base/errors.ts";
import { progress } from "../base/progress.ts";

const LISTING_TIMEOUT_MS = 30_000;

/** `owner/name` from a Hub id or a model page's URL, or nothing if the text is neither. */
export function parseHubId(text: string): string | undefined {
  const page = /^(?:https?:\/\/)?(?:www\.)?(?:huggingface\.co|hf\.co)\/([^/?#]+(?:\/[^/?#]+)?)/i;
  const id = page.exec(text)?.[1] ?? text;
  return /^\w[\w.-]*(\/\w[\w.-]*)?$/.test(id) && !id.includes("..") ? id : undefined;
}

/** The snapshot of a model's main branch in the Hugging Face cache. It may lack files. */
export function cachedSnapshot(id: string): string | undefined {
  const ref = join(repoFolder(id), "refs", "main");
  if (!existsSync(ref)) return undefined;
  const folder = join(repoFolder(id), "snapshots", Deno.readTextFileSync(ref).trim());
  return existsSync(folder) ? folder : undefined;
}

/**
 * Brings the files that `choose` picks from a model's listing into the Hugging Face cache, and
 * returns the snapshot folder. Every file is checked against the Hub's hash before it gets its name.
 */
export async function downloadSnapshot(
  id: string,
  choose: (paths: string[]) => string[],
): Promise<string> {
  const { revision, files } = await listRepo(id);
  const chosen = new Set(choose(files.map((file) => file.path)));
  const snapshot = join(repoFolder(id), "snapshots", revision);
  for (const file of files.filter(({ path }) => chosen.has(path))) {
    const pointer = join(snapshot, file.path);
    const hash = file.lfs?.oid ?? file.oid ?? "";
    if (isAbsolute(file.path) || file.path.split(/[\\/]/).includes("..") || !/^\w+$/.test(hash)) {
      throw new InputError(`The Hub lists a file of ${id} with an unsafe name: ${file.path}`);
    }
    if (existsSync(pointer)) continue;
    const blob = join(repoFolder(id), "blobs", hash);
    if (!existsSync(blob)) await downloadBlob(id, revision, file, blob);
    await mkdir(dirname(pointer), { recursive: true });
    await writeAtomically(pointer, (scratch) =>
      // Windows allows symbolic links only in developer mode.
      Deno.build.os === "windows"
        ? link(blob, scratch)
        : symlink(relative(dirname(pointer), blob), scratch));
  }
  await writeTextAtomically(join(repoFolder(id), "refs", "main"), revision);
  return snapshot;
}

function repoFolder(id: string): string {
  return join(hub.getHFHubCachePath(), hub.getRepoFolderName({ type: "model", name: id }));
}

function connection(): { hubUrl: string; accessToken?: string } {
  return {
    hubUrl: (Deno.env.get("HF_ENDPOINT") || hub.HUB_URL).replace(/\/+$/, ""),
    accessToken: Deno.env.get("HF_TOKEN") || savedToken(),
  };
}

/** What `hf auth login` left beside the cache. */
function savedToken(): string | undefined {
  const path = join(Deno.env.get("HF_HOME") || dirname(hub.getHFHubCachePath()), "token");
  return existsSync(path) ? Deno.readTextFileSync(path).trim() : undefined;
}

async function listRepo(id: string): Promise<{ revision: string; files: hub.ListFileEntry[] }> {
  if (/^(1|true|yes|on)$/i.test(Deno.env.get("HF_HUB_OFFLINE") ?? "")) {
    throw new InputError(`${id} is not in the cache, and HF_HUB_OFFLINE forbids a download`);
  }
  const signal = AbortSignal.timeout(LISTING_TIMEOUT_MS);
  const options = {
    ...connection(),
    fetch: ((url, init) => fetch(url, { ...init, signal })) as typeof fetch,
  };
  try {
    // Left alone it asks for HEAD, which mirrors do not know.
    const { sha } = await hub.modelInfo({
      ...options,
      name: id,
      revision: "main",
      additionalFields: ["sha"],
    });
    if (!hub.REGEX_COMMIT_HASH.test(sha)) throw new Error("its answer names no commit");
    const entries = await Array.fromAsync(
      hub.listFiles({
        ...options,
        repo: { type: "model", name: id },
        revision: sha,
        recursive: true,
      }),
    );
    return { revision: sha, files: entries.filter((entry) => entry.type === "file") };
  } catch (error) {
    throw hubError(id, error);
  }
}

async function downloadBlob(
  id: string,
  revision: string,
  { path, size, lfs, oid }: hub.ListFileEntry,
  blobPath: string,
): Promise<void> {
  await requireDiskSpace(dirname(blobPath), size, `${path} of ${id}`);
  using bar = progress(`Downloading ${path}`, size);
  // Large files are named by their SHA-256, and the others as git names a blob.
  const hash = lfs ? createHash("sha256") : createHash("sha1").update(`blob ${size}\0`);
  async function* chunks(): AsyncGenerator<Uint8Array> {
    const { hubUrl, accessToken } = connection();
    const url = `${hubUrl}/${id}/resolve/${revision}/${
      path.split("/").map(encodeURIComponent).join("/")
    }`;
    try {
      const blob = await hub.downloadFile({
        hubUrl,
        accessToken,
        repo: { type: "model", name: id },
        path,
        // The listing has told us this already, and mirrors omit headers that asking again needs.
        downloadInfo: { url, size, etag: lfs?.oid ?? oid! },
      });
      for await (const chunk of blob!.stream()) {
        hash.update(chunk);
        bar.advance(chunk.length);
        yield chunk;
      }
    } catch (error) {
      throw hubError(id, error);
    }
  }
  await writeAtomically(blobPath, async (scratch) => {
    await pipeline(chunks(), createWriteStream(scratch));
    if (hash.digest("hex") !== (lfs?.oid ?? oid)) {
      throw new InputError(
        `The download of ${path} from ${id} does not match the Hub's checksum: try again, and if ` +
          `the model is gated, accept its terms and set HF_TOKEN`,
      );
    }
  });
}

function hubError(id: string, error: unknown): InputError {
  const status = error instanceof hub.HubApiError ? error.statusCode : undefined;
  if (status === 404) return new InputError(`${id} is neither a folder nor a model on the Hub`);
  if (status === 401 || status === 403) {
    return new InputError(
      `The Hub refuses ${id} (${status}): it is unknown, private or gated. Check the name, or ` +
        `accept its terms and set HF_TOKEN`,
    );
  }
  const cause = messageOf((error as Error).cause ?? error).split("\n")[0];
  return new InputError(`Cannot download ${id} from ${connection().hubUrl}: ${cause}`);
}
