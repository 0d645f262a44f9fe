import { existsSync, readdirSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { InputError } from "../../base/errors.ts";
import { userPath } from "../../base/paths.ts";
import { cachedSnapshot, downloadSnapshot, parseHubId } from "../../model/hub.ts";
import { openGguf, splitPaths } from "./file.ts";
import { canonicalPrecision } from "./format.ts";
import { startsWithMagic } from "./header.ts";

const EXTENSION = /\.gguf$/i;
/** The last part of a file's name, as in `model-Q4_K_M-00001-of-00002.gguf`. */
const QUANT =
  /(?:^|[-._])((?:UD-)?(?:[IT]?Q\d\w*|B?F(?:P)?(?:16|32)|MXFP4\w*))(?:-\d{5}-of-\d{5})?\.gguf$/i;

/** Whether a `TARGET` is a GGUF file, whatever its name, or `owner/repo:quant` on the Hub. */
export function isGgufTarget(text: string): boolean {
  const path = userPath(text);
  if (existsSync(path)) {
    return statSync(path).isFile() && (EXTENSION.test(text) || startsWithMagic(path));
  }
  return EXTENSION.test(text) || hubTarget(text) !== undefined;
}

/** The path of a target's file, or of its first split. One that is in the cache needs no network. */
export async function locateGguf(text: string): Promise<string> {
  const hub = existsSync(userPath(text)) ? undefined : hubTarget(text);
  return openGguf(hub ? await download(hub.id, hub.quant) : userPath(text)).paths[0];
}

function hubTarget(text: string): { id: string; quant: string } | undefined {
  const [, repo, quant] = /^(.+\/.+):([\w.-]+)$/.exec(text) ?? [];
  const id = repo && parseHubId(repo);
  return id ? { id, quant } : undefined;
}

async function download(id: string, quant: string): Promise<string> {
  const cached = cachedSnapshot(id);
  if (cached) {
    const [first, ...others] = matches(readdirSync(cached, { recursive: true }) as string[], quant);
    const whole = first && splitPaths(first).every((path) => existsSync(join(cached, path)));
    if (whole && !others.length) return join(cached, first);
  }
  let first = "";
  const snapshot = await downloadSnapshot(id, (paths) => {
    const found = matches(paths, quant);
    if (found.length !== 1) throw choiceError(id, quant, found, paths);
    first = found[0];
    const missing = splitPaths(first).find((path) => !paths.includes(path));
    if (missing) throw new InputError(`${id} lacks the split ${missing}`);
    return splitPaths(first);
  });
  return join(snapshot, first);
}

/** The first file of each model in a listing. Vision projectors are not models. */
function models(paths: string[]): string[] {
  const files = paths.filter((path) => EXTENSION.test(path) && !/mmproj/i.test(basename(path)));
  return [...new Set(files.map((path) => splitPaths(path)[0]))];
}

function quantOf(path: string): string {
  return QUANT.exec(basename(path))?.[1] ?? basename(path);
}

/** `quant` is a precision in either spelling, or a file's whole name. */
function matches(paths: string[], quant: string): string[] {
  const same = (name: string) => canonicalPrecision(name) === canonicalPrecision(quant);
  const found = models(paths).filter((path) => same(quantOf(path)) || same(basename(path)));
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
