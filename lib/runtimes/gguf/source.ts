// Finds the GGUF file that a `TARGET` names: on disk, on the Hub, or in Ollama's store.
import { existsSync, readdirSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { InputError } from "../../base/errors.ts";
import { userPath } from "../../base/paths.ts";
import { cachedSnapshot, listRepo } from "../../model/hub.ts";
import { parseHubId, parseHubPath } from "../../model/hub_id.ts";
import { openGguf, splitPaths } from "./file.ts";
import { canonicalPrecision } from "./format.ts";
import { startsWithMagic } from "./header.ts";
import { findOllamaManifest, notInOllama, ollamaGguf } from "./ollama.ts";

const EXTENSION = /\.gguf$/i;
/** The last part of a file's name, as in `model-Q4_K_M-00001-of-00002.gguf`. */
const QUANT =
  /(?:^|[-._])((?:UD-)?(?:[IT]?Q\d\w*|B?F(?:P)?(?:16|32)|MXFP4\w*))(?:-\d{5}-of-\d{5})?\.gguf$/i;

/** `name:tag` with no owner can only be one of Ollama's names. */
const TAGGED = /^\w[\w.-]+:\w[\w.-]*$/;

/** Whether a `TARGET` is a GGUF file, whatever its name, one on the Hub, or one of Ollama's. */
export function isGgufTarget(text: string): boolean {
  const path = userPath(text);
  if (existsSync(path)) {
    return statSync(path).isFile() && (EXTENSION.test(text) || startsWithMagic(path));
  }
  return EXTENSION.test(text) || TAGGED.test(text) || Boolean(hubTarget(text) ?? inOllama(text));
}

/** The path of a target's file, or of its first split. One that is in the cache needs no network. */
export async function locateGguf(text: string): Promise<string> {
  const hub = hubTarget(text);
  const path = await localGguf(text) ?? (hub && await downloadGguf(hub.id, hub.quant));
  if (!path && TAGGED.test(text)) throw notInOllama(text);
  return openGguf(path ?? userPath(text)).paths[0];
}

/** The file of a target that is on this machine and not in the Hugging Face cache. */
export async function localGguf(text: string): Promise<string | undefined> {
  if (existsSync(userPath(text))) return userPath(text);
  const manifest = inOllama(text);
  return manifest && await ollamaGguf(manifest, text);
}

/** A name that the Hugging Face cache knows too keeps meaning the Hub's model. */
function inOllama(text: string): string | undefined {
  const manifest = findOllamaManifest(text);
  const id = manifest && (hubTarget(text)?.id ?? parseHubId(text));
  return id && cachedSnapshot(id) ? undefined : manifest;
}

/** From `owner/repo:quant`, or from the URL of a file. */
export function hubTarget(text: string): { id: string; quant: string } | undefined {
  const [, repo = text, quant] = /^(.+\/.+):([\w.-]+)$/.exec(text) ?? [];
  const { id, path = "" } = parseHubPath(repo) ?? {};
  return id && (quant || EXTENSION.test(path)) ? { id, quant: quant ?? path } : undefined;
}

/** Whether a tag is a quantization or a file, as the Hub's are, and not one like `7b`. */
export function namesFile(tag: string): boolean {
  return EXTENSION.test(tag) || QUANT.exec(`${tag}.gguf`)?.[1] === tag;
}

/** The whole models in a snapshot, each with the tag that names it. */
export function ggufsIn(snapshot: string): { tag: string; path: string }[] {
  const whole = models(readdirSync(snapshot, { recursive: true }) as string[])
    .filter((first) => splitPaths(first).every((path) => existsSync(join(snapshot, path))));
  return whole.map((path) => ({
    tag: matches(whole, quantOf(path)).length === 1 ? quantOf(path) : basename(path),
    path: join(snapshot, path),
  }));
}

export async function downloadGguf(id: string, quant: string): Promise<string> {
  const cached = cachedSnapshot(id);
  if (cached) {
    const [first, ...others] = matches(readdirSync(cached, { recursive: true }) as string[], quant);
    const whole = first && splitPaths(first).every((path) => existsSync(join(cached, path)));
    if (whole && !others.length) return join(cached, first);
  }
  const { paths, download } = await listRepo(id);
  const found = matches(paths, quant);
  if (found.length !== 1) throw choiceError(id, quant, found, paths);
  const splits = splitPaths(found[0]);
  const missing = splits.find((path) => !paths.includes(path));
  if (missing) throw new InputError(`${id} lacks the split ${missing}`);
  return join(await download(splits), found[0]);
}

/** The first file of each model in a listing. Vision projectors are not models. */
function models(paths: string[]): string[] {
  const files = paths.filter((path) => EXTENSION.test(path) && !/mmproj/i.test(basename(path)));
  return [...new Set(files.map((path) => splitPaths(path)[0]))];
}

function quantOf(path: string): string {
  return QUANT.exec(basename(path))?.[1] ?? basename(path);
}

/** `quant` is a precision in either spelling, or a file's name or path. */
function matches(paths: string[], quant: string): string[] {
  const wanted = canonicalPrecision(splitPaths(quant)[0]);
  const same = (name: string) => canonicalPrecision(name) === wanted;
  const found = models(paths).filter((path) => [quantOf(path), basename(path), path].some(same));
  // Some repositories hold one model both whole and in splits.
  const stem = (path: string) => path.replace(/(-\d{5}-of-\d{5})?\.gguf$/i, "");
  return [...Map.groupBy(found.sort(), stem).values()].map((forms) => forms.at(-1)!);
}

function choiceError(id: string, quant: string, found: string[], paths: string[]): InputError {
  if (found.length) {
    const names = found.map((path) => `${id}:${basename(path)}`);
    return new InputError(`${id} has several files in ${quant}: name one of ${names.join(", ")}`);
  }
  const quants = [...new Set(models(paths).map(quantOf))];
  return new InputError(
    quants.length
      ? `${id} has no file in ${quant}: it has ${quants.join(", ")}`
      : `${id} has no GGUF file: to compile it, leave out :${quant}`,
  );
}
