// Which files make a checkpoint or an adapter, and the folder that has them, fetched if need be.
import { existsSync, readdirSync, realpathSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { readJson } from "../base/files.ts";
import { userPath } from "../base/paths.ts";
import { note } from "../base/progress.ts";
import { cachedSnapshot, completeSnapshot, listRepo } from "./hub.ts";
import { parseHubId } from "./hub_id.ts";
import { isOffline } from "./hub_settings.ts";
import { listTensors } from "./safetensors.ts";
import { TOKENIZER_FILES } from "./tokenizer.ts";

export const CONFIG = "config.json";
export const ADAPTER_CONFIG = "adapter_config.json";
export const ADAPTER_WEIGHTS = "adapter_model.safetensors";
const SINGLE = "model.safetensors";
const INDEX = "model.safetensors.index.json";
/** Without tokenizer.json, this is the only sign that training added tokens. */
export const ADDED_TOKENS = "added_tokens.json";
const ADAPTER_FILES = [ADAPTER_CONFIG, ADDED_TOKENS, ...TOKENIZER_FILES];

/** What a `MODEL` argument names. */
export interface Location {
  /** The Hub id, or the folder's absolute path. */
  name: string;
  /** Absent for a model on the Hub. */
  folder?: string;
}

export function locate(model: string): Location {
  const path = userPath(model);
  const info = model ? statSync(path, { throwIfNoEntry: false }) : undefined;
  if (info?.isDirectory()) return { name: realpathSync(path), folder: path };
  if (info) throw new InputError(`${model} is a file: name the folder that holds ${CONFIG}`);
  const name = parseHubId(model);
  if (!name) throw new InputError(`"${model}" is neither a folder nor a Hub id like owner/name`);
  return { name };
}

/** Whether a file of this name can be part of a model, unlike a trainer's other files. */
export function isModelFile(file: string): boolean {
  return [...TOKENIZER_FILES, ADAPTER_CONFIG, INDEX].includes(file) ||
    file.endsWith(".safetensors");
}

/** A folder with the model's config, or its adapter's. Downloads nothing else. */
export async function folderWithConfig({ name, folder }: Location): Promise<string> {
  const configs = [ADAPTER_CONFIG, CONFIG];
  const hasConfig = (folder?: string) => folder && configs.some((file) => has(folder, file));
  folder ??= [cachedSnapshot(name)].find(hasConfig) ??
    await (await listRepo(name)).download(configs);
  if (!hasConfig(folder)) {
    throw new InputError(`${name} is not a checkpoint: it has no ${CONFIG} or ${ADAPTER_CONFIG}`);
  }
  return folder;
}

/** A folder with all of the model's files. One that is whole in the cache needs no network. */
export async function wholeFolder({ name, folder }: Location): Promise<string> {
  if (folder) return folder;
  const cached = cachedSnapshot(name);
  if (cached && await hasSoundWeights(cached)) {
    if (has(cached, ADAPTER_CONFIG)) return await completeSnapshot(name, cached, ADAPTER_FILES, "");
    return await completeSnapshot(name, cached, TOKENIZER_FILES, "tokenizer_config.json");
  }
  const { paths, download } = await listRepo(name);
  if (paths.includes(ADAPTER_CONFIG)) {
    if (!paths.includes(ADAPTER_WEIGHTS)) throw noWeights(name, paths, ADAPTER_WEIGHTS);
    return await download([...ADAPTER_FILES, ADAPTER_WEIGHTS]);
  }
  if (!paths.includes(SINGLE) && !paths.includes(INDEX)) throw noWeights(name, paths);
  if (!paths.includes("tokenizer.json")) throw noTokenizer(name);
  const snapshot = await download([INDEX, ...TOKENIZER_FILES]);
  return await download(paths.includes(SINGLE) ? [SINGLE] : await weightFiles(snapshot));
}

async function hasSoundWeights(snapshot: string): Promise<boolean> {
  const isAdapter = has(snapshot, ADAPTER_CONFIG);
  const weights = isAdapter ? [ADAPTER_WEIGHTS] : await weightFiles(snapshot);
  const needed = isAdapter ? weights : [...weights, "tokenizer.json"];
  if (!weights.length || !needed.every((file) => has(snapshot, file))) return false;
  try {
    for (const file of weights) listTensors(join(snapshot, file));
    return true;
  } catch (error) {
    if (!(error instanceof InputError) || isOffline()) throw error;
    note(`${error.message}. Asking the Hub for it again`);
    return false;
  }
}

export function hasWeights(folder: string): boolean {
  return has(folder, CONFIG) && (has(folder, SINGLE) || has(folder, INDEX));
}

/** The paths of a checkpoint's safetensors files, all of which exist. */
export async function weightPaths(folder: string, name: string): Promise<string[]> {
  const shards = await weightFiles(folder);
  if (!shards.length) throw noWeights(name, readdirSync(folder));
  const missing = shards.find((file) => !has(folder, file));
  if (missing) throw new InputError(`${name} lacks ${missing}`);
  return shards.map((file) => join(folder, file));
}

async function weightFiles(folder: string): Promise<string[]> {
  if (has(folder, SINGLE)) return [SINGLE];
  if (!has(folder, INDEX)) return [];
  const index = z.object({
    weight_map: z.record(z.string(), z.string().refine((file) => file === basename(file))),
  }).safeParse(await readJson(join(folder, INDEX)));
  if (!index.success) {
    throw new InputError(`${join(folder, INDEX)} has no weight_map of files in its own folder`);
  }
  return [...new Set(Object.values(index.data.weight_map))].sort();
}

export function has(folder: string, file: string): boolean {
  return existsSync(join(folder, file));
}

export function noWeights(
  name: string,
  files: string[],
  needed = `${SINGLE}, or shards with ${INDEX}`,
): InputError {
  const others = files.filter((file) => file.endsWith(".safetensors"));
  // A trainer leaves its arguments and its optimizer's state in pickles too.
  const pickled = files.some((file) => /(model|consolidated).*\.(bin|pt|pth|ckpt)$/.test(file));
  return new InputError(
    pickled && !others.length
      ? `${name} has only pickle weights, which can run code when read: convert them to safetensors`
      : `${name} has no weights that can be read: it needs ${needed}` +
        (others.length ? `, and has ${others.slice(0, 3).join(", ")}` : ""),
  );
}

export function noTokenizer(name: string): InputError {
  return new InputError(
    `${name} lacks tokenizer.json: write it there with the tokenizer's \`save_pretrained\``,
  );
}
