// HTTP for files of many gigabytes: it waits out a busy server, and resumes after a cut or a stall.
import { AsyncLocalStorage } from "node:async_hooks";
import type { Hash } from "node:crypto";
import { createReadStream, statSync } from "node:fs";
import { mkdir, rename, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { requireDiskSpace } from "../base/atomic.ts";
import { InputError, messageOf } from "../base/errors.ts";
import { writeAll } from "../base/files.ts";
import { note, progress } from "../base/progress.ts";
import { formatDuration } from "../base/units.ts";

// As in huggingface_hub.
const MAX_RETRIES = 5;
const MAX_BACKOFF_SECONDS = 8;
const TRANSIENT_STATUSES = [408, 429, 500, 502, 503, 504];
/** The Hub's rate limits last five minutes. A server that asks for more is not waited for. */
const MAX_WAIT_SECONDS = 360;

export class HttpError extends Error {
  readonly status: number;
  readonly headers: Headers;

  constructor({ status, headers }: Response) {
    super(`the server answered ${status}`);
    this.status = status;
    this.headers = headers;
  }
}

/** Throws an `HttpError` for any answer but a success. */
export async function fetchOk(url: RequestInfo | URL, init: RequestInit): Promise<Response> {
  const response = await fetch(url, init);
  if (response.ok) return response;
  await response.body?.cancel();
  throw new HttpError(response);
}

/** Repeats `request` while the server says that it is busy. */
export async function withRetries<T>(label: string, request: () => Promise<T>): Promise<T> {
  for (let retries = 0;; retries++) {
    try {
      return await request();
    } catch (error) {
      if (!(error instanceof HttpError)) throw error;
      await backOff(label, error, retries);
    }
  }
}

export interface PullProgress {
  file: string;
  /** The file's checksum, as its source gives it. */
  digest: string;
  doneBytes: number;
  totalBytes: number;
}

export interface PullOptions {
  /** What has arrived stays, and the next pull goes on from it. */
  signal?: AbortSignal;
  onProgress?: (progress: PullProgress) => void;
}

const watcher = new AsyncLocalStorage<PullOptions>();

/** Applies the options to every download that `run` starts, however deep in its calls. */
export function watchDownloads<T>(options: PullOptions, run: () => Promise<T>): Promise<T> {
  return watcher.run(options, run);
}

export interface Download {
  url: string;
  headers: Record<string, string>;
  file: string;
  /** The model that the file is of. */
  source: string;
  bytes: number;
  stallMs: number;
  /** What `newHash` must give for the file, in hexadecimal. */
  digest: string;
  newHash(): Hash;
  /** Held meanwhile, so that one process at a time writes the file. */
  lockPath: string;
  /** Words a fault of the network or the server. */
  explain(error: unknown): Error;
}

/** The file gets its name only once it matches its digest. One that is there already is kept. */
export async function downloadChecked(download: Download, path: string): Promise<void> {
  const { file, source, bytes, digest, lockPath } = download;
  await mkdir(dirname(lockPath), { recursive: true });
  using lock = await Deno.open(lockPath, { create: true, write: true });
  await lock.lock(true);
  const incomplete = `${path}.incomplete`;
  while (sizeOf(path) !== bytes) {
    const earlierBytes = sizeOf(incomplete) ?? 0;
    await requireDiskSpace(dirname(path), bytes - earlierBytes, `${file} of ${source}`);
    await resumeDownload(download, incomplete).catch((error) => {
      watcher.getStore()?.signal?.throwIfAborted();
      throw download.explain(error);
    });
    const hash = download.newHash();
    for await (const chunk of createReadStream(incomplete, { highWaterMark: 2 ** 22 })) {
      hash.update(chunk);
    }
    if (hash.digest("hex") === digest) return await rename(incomplete, path);
    await rm(incomplete);
    // The fault may lie in what an earlier run left.
    if (earlierBytes) continue;
    throw new InputError(
      `The download of ${file} from ${source} does not match its checksum: try again`,
    );
  }
}

export function sizeOf(path: string): number | undefined {
  return statSync(path, { throwIfNoEntry: false })?.size;
}

/** Continues the file at `path` until it has all its bytes. What has arrived stays on a failure. */
async function resumeDownload(download: Download, path: string): Promise<void> {
  using file = await Deno.open(path, { create: true, write: true });
  let furthest = file.statSync().size;
  const label = `Downloading ${download.file}`;
  using bar = progress(label, download.bytes - furthest);
  const { onProgress, signal } = watcher.getStore() ?? {};
  const about = { file: download.file, digest: download.digest, totalBytes: download.bytes };
  for (let retries = 0; file.statSync().size < download.bytes;) {
    const before = furthest;
    // A full disk is thrown from here, and is not retried.
    const failure = await appendRest(download, file, (reached) => {
      bar.advance(Math.max(0, reached - furthest));
      furthest = Math.max(furthest, reached);
      onProgress?.({ ...about, doneBytes: furthest });
    }).catch((error) => Promise.reject(new Error(`cannot write ${path}: ${messageOf(error)}`)));
    signal?.throwIfAborted();
    if (furthest > before) retries = 0;
    else if (failure) await backOff(label, failure, retries++);
  }
}

/** One request for what `file` lacks. Gives the fault of the network or the server, if any. */
async function appendRest(
  { url, headers, bytes, stallMs }: Download,
  file: Deno.FsFile,
  onProgress: (reachedBytes: number) => void,
): Promise<unknown> {
  const connection = new AbortController();
  const stalled = () => connection.abort(new Error(`no data came for ${stallMs / 1000} s`));
  const timed = async <T>(step: Promise<T>): Promise<{ value?: T; failure?: unknown }> => {
    const timer = setTimeout(stalled, stallMs);
    return await step.then((value) => ({ value }), (failure) => ({ failure }))
      .finally(() => clearTimeout(timer));
  };
  let reached = file.seekSync(0, Deno.SeekMode.End);
  const { value: response, failure } = await timed(fetchOk(url, {
    headers: reached ? { ...headers, range: `bytes=${reached}-` } : headers,
    signal: AbortSignal.any([connection.signal, watcher.getStore()?.signal ?? connection.signal]),
  }));
  if (!response) return failure;
  const body = (response.body ?? new Blob().stream()).getReader();
  try {
    // A server may ignore the range, and send the file from its start.
    if (response.status !== 206) file.truncateSync(reached = file.seekSync(0, Deno.SeekMode.Start));
    while (reached < bytes) {
      const { value: chunk, failure } = await timed(body.read());
      if (!chunk?.value) return failure ?? new Error(`it ended at ${reached} of ${bytes} bytes`);
      writeAll(file, chunk.value);
      onProgress(reached += chunk.value.length);
    }
  } finally {
    await body.cancel().catch(() => {});
  }
}

/** Waits until the next try is due. Throws `error` if no other try is worth making. */
async function backOff(label: string, error: unknown, retries: number): Promise<void> {
  const answer = error instanceof HttpError ? error : undefined;
  const seconds = (answer && requestedWaitSeconds(answer.headers)) ??
    Math.min(2 ** retries, MAX_BACKOFF_SECONDS);
  const permanent = answer && !TRANSIENT_STATUSES.includes(answer.status);
  if (permanent || retries >= MAX_RETRIES || seconds > MAX_WAIT_SECONDS) throw error;
  note(`${label}: ${causeOf(error)}; trying again in ${formatDuration(seconds)}`);
  await sleep(1000 * seconds, null, { signal: watcher.getStore()?.signal });
}

/** From `RateLimit: "api";r=0;t=55` once nothing remains, or from `Retry-After`. */
function requestedWaitSeconds(headers: Headers): number | undefined {
  const wait = /\br=0;\s*t=(\d+)/.exec(headers.get("ratelimit") ?? "")?.[1] ??
    /^\d+$/.exec(headers.get("retry-after") ?? "")?.[0];
  return wait === undefined ? undefined : Number(wait);
}

/** One line on why a request failed. `fetch` keeps that in the error's cause. */
export function causeOf(error: unknown): string {
  return messageOf((error as Error).cause ?? error).split("\n")[0];
}
