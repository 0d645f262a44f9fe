// Pulls from Ollama's registry into a store of Lathe's own, which is laid out like Ollama's.
import { createHash } from "node:crypto";
import { existsSync, readdirSync } from "node:fs";
import { mkdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { writeTextAtomically } from "../base/atomic.ts";
import { InputError } from "../base/errors.ts";
import { causeOf, downloadChecked, fetchOk, HttpError, withRetries } from "../model/download.ts";
import {
  MANIFEST,
  ollamaGguf,
  ollamaModels,
  ollamaNameParts,
  pulledStore,
  REGISTRY_HOST,
} from "../runtimes/gguf/ollama.ts";

const MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json";
const TIMEOUT_MS = 30_000;
/** Lathe reads no images, and a projector can be gigabytes. */
const UNUSED_LAYERS = ["projector"];

/** Gives the GGUF file. The name appears only once every blob has matched its digest. */
export async function pullFromRegistry(name: string): Promise<string> {
  const parts = ollamaNameParts(name.replace(/^https?:\/\//, ""));
  if (!parts) throw new InputError(`"${name}" is no name of a model, like llama3.2:1b`);
  const [host, namespace, model, tag] = parts;
  const root = `${urlOf(host)}/v2/${namespace}/${model}`;
  const refuse = (error: unknown) => Promise.reject(registryError(name, host, error));
  const text = await withRetries(`Listing ${name}`, async () => {
    const init = { headers: { accept: MANIFEST_TYPE }, signal: AbortSignal.timeout(TIMEOUT_MS) };
    return await (await fetchOk(`${root}/manifests/${tag}`, init)).text();
  }).catch(refuse);
  const { config, layers } = await Promise.try(() => MANIFEST.parse(JSON.parse(text)))
    .catch(() => refuse(new Error("its answer is no manifest")));
  if (layers.filter(({ mediaType }) => mediaType === "model").length !== 1) {
    throw new InputError(`${name} is not one GGUF file: cloud and safetensors models have none`);
  }

  using _lock = await lockStore({ exclusive: false });
  const wanted = layers.filter(({ mediaType }) => !UNUSED_LAYERS.includes(mediaType));
  for (const blob of [...wanted, ...config ? [{ ...config, mediaType: "config" }] : []]) {
    const hash = blob.digest.slice("sha256:".length);
    await downloadChecked({
      url: `${root}/blobs/sha256:${hash}`,
      headers: {},
      file: blob.mediaType,
      source: name,
      bytes: blob.size ?? 0,
      stallMs: TIMEOUT_MS,
      digest: hash,
      newHash: () => createHash("sha256"),
      lockPath: join(pulledStore(), "locks", hash),
      explain: (error) => registryError(name, host, error),
    }, join(pulledStore(), "blobs", `sha256-${hash}`));
  }
  const manifest = join(pulledStore(), "manifests", host, namespace, model, tag);
  await writeTextAtomically(manifest, text);
  return await ollamaGguf(manifest, name).catch(async (error) => {
    await rm(manifest);
    throw error;
  });
}

/** Removes a name, and every whole blob that no name is left for. */
export async function removeFromRegistryStore(name: string): Promise<void> {
  using _lock = await lockStore({ exclusive: true });
  const pulled = () => ollamaModels().filter(({ isPulled }) => isPulled);
  for (const each of pulled()) if (each.name === name) await rm(each.manifest);
  const manifests = pulled().map(({ manifest }) => Deno.readTextFileSync(manifest)).join();
  const blobs = join(pulledStore(), "blobs");
  for (const file of existsSync(blobs) ? readdirSync(blobs) : []) {
    const hash = /^sha256-(\w+)$/.exec(file)?.[1];
    if (hash && !manifests.includes(hash)) await rm(join(blobs, file));
  }
}

/** A pull has blobs that no manifest names yet, which a removal must not take. */
async function lockStore({ exclusive }: { exclusive: boolean }): Promise<Disposable> {
  await mkdir(pulledStore(), { recursive: true });
  const file = await Deno.open(join(pulledStore(), "lock"), { create: true, write: true });
  await file.lock(exclusive);
  return file;
}

function urlOf(host: string): string {
  const mirror = host === REGISTRY_HOST && Deno.env.get("LATHE_OLLAMA_REGISTRY");
  if (mirror) return mirror.replace(/\/+$/, "");
  return `${/^(localhost|127\.0\.0\.1)(:|$)/.test(host) ? "http" : "https"}://${host}`;
}

function registryError(name: string, host: string, error: unknown): InputError {
  const status = error instanceof HttpError ? error.status : undefined;
  const cause = status === 404
    ? "it has no such model or tag"
    : status === 401 || status === 403
    ? "it asks for a sign-in, so use `ollama pull`"
    : causeOf(error);
  const hint = name.includes("/") ? "" : ". A model on the Hugging Face Hub is named owner/name";
  return new InputError(`Cannot pull ${name} from ${urlOf(host)}: ${cause}${hint}`);
}
