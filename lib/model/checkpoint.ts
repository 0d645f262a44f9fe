import { existsSync, readdirSync, realpathSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { digest, readJson } from "../base/files.ts";
import { userPath } from "../base/paths.ts";
import { shapeFromConfig } from "./config.ts";
import { fileHash } from "./file_hash.ts";
import { cachedSnapshot, downloadSnapshot, parseHubId } from "./hub.ts";
import { basePrefix, sourceOf } from "./layouts.ts";
import { isFloatType, listTensors, readTensor, type StoredTensor } from "./safetensors.ts";
import { TOKENIZER_FILES } from "./tokenizer.ts";
import { type Shape, tensorSpecs, type Transformer } from "./transformer.ts";

const SINGLE = "model.safetensors";
const INDEX = "model.safetensors.index.json";

export interface Checkpoint extends Transformer {
  /** The Hub id, or the folder's absolute path. */
  model: string;
  /** Holds config.json and the tokenizer's files. */
  folder: string;
  /** Follows the contents of the files, not their place. */
  fingerprint: string;
}

/** The name that results carry for a `MODEL` argument: its Hub id or its absolute path. */
export function modelName(model: string): string {
  return locate(model).name;
}

/** A model's shape from its config.json, which is all that this downloads. */
export async function readShape(model: string): Promise<Shape> {
  const { name, folder } = locate(model);
  if (folder) return await shapeIn(folder, name);
  const cached = cachedSnapshot(name);
  if (cached && existsSync(join(cached, "config.json"))) return await shapeIn(cached, name);
  return await shapeIn(await downloadSnapshot(name, () => ["config.json"]), name);
}

/** Opens a folder or a Hub model. A model that is whole in the cache needs no network. */
export async function openCheckpoint(model: string): Promise<Checkpoint> {
  // The config comes first, so that an unsupported model is refused before its download.
  await readShape(model);
  const { name, folder: local } = locate(model);
  const folder = local ?? await wholeSnapshot(name);
  const shape = await shapeIn(folder, name);
  const shards = await weightFiles(folder);
  if (!shards.length) throw noWeights(name, readdirSync(folder));
  for (const file of [...shards, "tokenizer.json"]) {
    if (!existsSync(join(folder, file))) throw new InputError(`${name} lacks ${file}`);
  }
  const read = tensorReader(name, shape, shards.flatMap((file) => listTensors(join(folder, file))));
  const files = [...shards, ...TOKENIZER_FILES].map((file) => join(folder, file)).filter(
    existsSync,
  );
  const hashes = [];
  for (const file of files) hashes.push(await fileHash(file));
  return { model: name, folder, shape, read, fingerprint: digest(shape, hashes) };
}

function locate(model: string): { name: string; folder?: string } {
  const path = userPath(model);
  const info = model ? statSync(path, { throwIfNoEntry: false }) : undefined;
  if (info?.isDirectory()) return { name: realpathSync(path), folder: path };
  if (info) throw new InputError(`${model} is a file: name the folder that holds config.json`);
  const name = parseHubId(model);
  if (!name) throw new InputError(`"${model}" is neither a folder nor a Hub id like owner/name`);
  return { name };
}

async function shapeIn(folder: string, name: string): Promise<Shape> {
  const path = join(folder, "config.json");
  if (!existsSync(path)) throw new InputError(`${name} is not a checkpoint: it has no config.json`);
  return shapeFromConfig(await readJson(path), name);
}

async function wholeSnapshot(id: string): Promise<string> {
  const cached = cachedSnapshot(id);
  const shards = cached ? await weightFiles(cached) : [];
  const present = (file: string) => existsSync(join(cached!, file));
  if (shards.length && [...shards, "tokenizer.json"].every(present)) return cached!;
  // The small files come first: once the weights are there, the snapshot counts as whole.
  let listing: string[] = [];
  const folder = await downloadSnapshot(id, (paths) => {
    listing = paths;
    return [INDEX, ...TOKENIZER_FILES];
  });
  if (!listing.includes(SINGLE) && !listing.includes(INDEX)) throw noWeights(id, listing);
  if (!listing.includes("tokenizer.json")) throw new InputError(`${id} lacks tokenizer.json`);
  const weights = listing.includes(SINGLE) ? [SINGLE] : await weightFiles(folder);
  return await downloadSnapshot(id, () => weights);
}

async function weightFiles(folder: string): Promise<string[]> {
  if (existsSync(join(folder, SINGLE))) return [SINGLE];
  if (!existsSync(join(folder, INDEX))) return [];
  const index = z.object({
    weight_map: z.record(z.string(), z.string().refine((file) => file === basename(file))),
  }).safeParse(await readJson(join(folder, INDEX)));
  if (!index.success) {
    throw new InputError(`${join(folder, INDEX)} has no weight_map of files in its own folder`);
  }
  return [...new Set(Object.values(index.data.weight_map))].sort();
}

function noWeights(name: string, files: string[]): InputError {
  return new InputError(
    files.some((file) => /\.(bin|pt|pth|ckpt)$/.test(file))
      ? `${name} has only pickle weights, which can run code when read: convert them to safetensors`
      : `${name} has no weights: it needs ${SINGLE}, or shards with ${INDEX}`,
  );
}

/** Checks every tensor against the config at once, so that no long job fails halfway. */
function tensorReader(name: string, shape: Shape, tensors: StoredTensor[]): Transformer["read"] {
  const stored = new Map(tensors.map((tensor) => [tensor.name, tensor]));
  const prefix = basePrefix(shape);
  const readers = new Map(
    tensorSpecs(shape).map((spec) => {
      const source = sourceOf(shape, spec);
      const tensor = stored.get(source.name) ?? stored.get(prefix + source.name);
      if (!tensor) throw new InputError(`${name} lacks ${source.name}, which its config calls for`);
      if (!isFloatType(tensor.dtype)) {
        throw new InputError(
          `${name} stores ${tensor.name} as ${tensor.dtype}, not F32, F16 or BF16`,
        );
      }
      if (`${tensor.dims}` !== `${source.dims}`) {
        throw new InputError(
          `${name} stores ${tensor.name} as [${tensor.dims}], but its config calls for [${source.dims}]`,
        );
      }
      return [spec.name, () => source.extract(finite(name, tensor))];
    }),
  );
  const beyond = new RegExp(`(^|\\.)(h|layers)\\.${shape.layers.length}\\.`);
  const extra = tensors.find((tensor) => beyond.test(tensor.name));
  if (extra) {
    throw new InputError(
      `${name} has ${extra.name}, beyond its config's ${shape.layers.length} layers`,
    );
  }
  return (tensorName) => {
    const read = readers.get(tensorName);
    if (!read) throw new RangeError(`${name} has no tensor ${tensorName}`);
    return read();
  };
}

function finite(name: string, tensor: StoredTensor): Float32Array {
  const values = readTensor(tensor);
  let sum = 0;
  for (let i = 0; i < values.length; i++) sum += values[i];
  if (!Number.isFinite(sum)) throw new InputError(`${name} has NaN or infinity in ${tensor.name}`);
  return values;
}
