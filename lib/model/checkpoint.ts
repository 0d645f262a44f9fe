// Opens a `MODEL`: a checkpoint as Transformers saves it, or a PEFT adapter over one.
import { existsSync, readdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { writeAtomically } from "../base/atomic.ts";
import { InputError } from "../base/errors.ts";
import { digest, readJson } from "../base/files.ts";
import { homePath, userPath } from "../base/paths.ts";
import { warnOnce } from "../base/progress.ts";
import { includesAdapter, mergeAdapter } from "./adapter.ts";
import { type AdapterConfig, readAdapterConfig } from "./adapter_config.ts";
import { shapeFromConfig } from "./config.ts";
import { fileHash } from "./file_hash.ts";
import { cachedSnapshot } from "./hub.ts";
import { parseHubId } from "./hub_id.ts";
import {
  ADAPTER_CONFIG,
  ADAPTER_WEIGHTS,
  ADDED_TOKENS,
  CONFIG,
  folderWithConfig,
  has,
  hasWeights,
  locate,
  type Location,
  noTokenizer,
  noWeights,
  weightPaths,
  wholeFolder,
} from "./model_folder.ts";
import { type FloatType, wholeTensors } from "./safetensors.ts";
import {
  shareTiedTables,
  someNames,
  type StateDict,
  stateDictOf,
  transformerOf,
} from "./state_dict.ts";
import { TOKENIZER_FILES } from "./tokenizer.ts";
import type { Shape, Transformer } from "./transformer.ts";

export interface Checkpoint extends Transformer {
  /** The Hub id, or the folder's absolute path. */
  model: string;
  /** Holds config.json and the tokenizer's files. */
  folder: string;
  /** Follows the contents of the files, not their place. */
  fingerprint: string;
  /** Holds every matrix exactly. */
  floatType: FloatType;
  /** What was merged, untied or left out. Each has been printed. */
  warnings: string[];
}

/** The parts of a multimodal model that see or hear. */
const SENSES = /\b(visual|(vision|audio)_tower|embed_(vision|audio)|multi_modal_projector)\./;

/** A model's files as they have been read so far, from its base through each adapter. */
interface Loaded {
  shape: Shape;
  state: StateDict;
  weightPaths: string[];
  /** Keyed by the names in `TOKENIZER_FILES`. */
  tokenizerPaths: Map<string, string>;
  warnings: string[];
}

/** The name that results carry for a `MODEL` argument: its Hub id or its absolute path. */
export function modelName(model: string): string {
  return locate(model).name;
}

/** A model's config.json, or that of an adapter's base. Downloads only configs. */
export async function findConfig(
  model: string,
  adapters: string[] = [],
): Promise<{ path: string; name: string }> {
  const location = locate(model);
  const folder = await folderWithConfig(location);
  return needsBase(location, folder)
    ? await withBase(location, folder, adapters, findConfig)
    : { path: join(folder, CONFIG), name: location.name };
}

/** A model's shape from its config.json, which is all that this downloads. */
export async function readShape(model: string): Promise<Shape> {
  const { path, name } = await findConfig(model);
  const own = modelName(model);
  return shapeFromConfig(
    await readJson(path),
    name === own ? name : `${name}, the base of ${own},`,
  );
}

/** Opens a folder or a Hub model. A model that is whole in the cache needs no network. */
export async function openCheckpoint(model: string): Promise<Checkpoint> {
  // The config comes first, so that an unsupported model is refused before its download.
  await readShape(model);
  const name = modelName(model);
  const { state, weightPaths, tokenizerPaths, warnings, ...loaded } = await load(model);
  if (!tokenizerPaths.has("tokenizer.json")) throw noTokenizer(name);
  const { shape, read, unused } = transformerOf(name, loaded.shape, state);
  if (loaded.shape.tiedHead && !shape.tiedHead) {
    warnings.push(
      `${name} has an output head that differs from its token table, so both are kept, though ` +
        `its config ties them`,
    );
  }
  const { senses = [], others } = Object.groupBy(
    unused,
    (tensor) => SENSES.test(tensor) ? "senses" : "others",
  );
  if (senses.length) {
    warnings.push(
      `Only the text model of ${name} is taken: images and sound are not served. Left out: ` +
        someNames(senses),
    );
  }
  if (others) {
    warnings.push(`${name} has weights that its config has no use for: ${someNames(others)}`);
  }
  warnings.forEach(warnOnce);
  const hashes = [];
  for (const path of [...weightPaths, ...tokenizerPaths.values()]) {
    hashes.push(await fileHash(path));
  }
  const fingerprint = digest(shape, hashes);
  const folder = await tokenizerFolder(tokenizerPaths, fingerprint);
  const matrices = [...state.values()].filter(({ dims, name }) =>
    dims[1] && !unused.includes(name)
  );
  const [type, other] = new Set(matrices.map(({ stored }) => stored?.dtype ?? "F32"));
  const floatType = other ? "F32" : type as FloatType;
  return { model: name, folder, shape, read, fingerprint, floatType, warnings };
}

async function load(model: string, adapters: string[] = []): Promise<Loaded> {
  const location = locate(model);
  const { name } = location;
  const folder = await wholeFolder(location);
  if (needsBase(location, folder)) {
    return await adapt(await withBase(location, folder, adapters, load), folder, name);
  }
  const own = await loadWeights(folder, name);
  if (!has(folder, ADAPTER_CONFIG) && !has(folder, ADAPTER_WEIGHTS)) return own;
  const included = has(folder, ADAPTER_CONFIG)
    ? await withBase(location, folder, adapters, (base) => includedIn(own, folder, base))
      .catch((error) => error instanceof InputError ? undefined : Promise.reject(error))
    : undefined;
  if (included === undefined) {
    throw new InputError(
      `Cannot tell whether the weights in ${name} include the adapter beside them. If they do, ` +
        `remove ${ADAPTER_CONFIG} and ${ADAPTER_WEIGHTS}. If they do not, move both to a folder ` +
        `of their own, set base_model_name_or_path to ${name}, and name that folder`,
    );
  }
  return included
    ? { ...own, warnings: [`The weights in ${name} include the adapter beside them already`] }
    : await adapt({ ...own, warnings: [`Merging the adapter in ${name}`] }, folder, name);
}

async function loadWeights(folder: string, name: string): Promise<Loaded> {
  const shape = shapeFromConfig(await readJson(join(folder, CONFIG)), name);
  const paths = await weightPaths(folder, name);
  const state = stateDictOf(name, await wholeTensors(paths));
  shareTiedTables(shape, state);
  return {
    shape,
    state,
    weightPaths: paths,
    tokenizerPaths: tokenizerPathsIn(folder),
    warnings: [],
  };
}

/** Only another copy of the adapter's base can tell. None is downloaded for that. */
async function includedIn(own: Loaded, folder: string, base: string): Promise<boolean | undefined> {
  const { name, folder: copy = cachedSnapshot(name) } = locate(base);
  if (!copy || name === modelName(folder)) return undefined;
  const plain = await loadWeights(copy, name);
  const merged = await adapt({ ...plain, state: new Map(plain.state) }, folder, name);
  return includesAdapter(own.state, plain.state, merged.state);
}

/** As in Transformers, only in a local folder are the weights beside an adapter read. */
function needsBase(location: Location, folder: string): boolean {
  return has(folder, ADAPTER_CONFIG) && !(location.folder && hasWeights(folder));
}

/** Calls `open` on an adapter's base. `adapters` are those that led to this one. */
async function withBase<T>(
  location: Location,
  folder: string,
  adapters: string[],
  open: (base: string, adapters: string[]) => Promise<T>,
): Promise<T> {
  const config = await readAdapterConfig(join(folder, ADAPTER_CONFIG));
  try {
    if (adapters.includes(location.name)) throw new InputError("it is its own base");
    return await open(baseOf(config, location), [...adapters, location.name]);
  } catch (error) {
    if (!(error instanceof InputError) || adapters.length) throw error;
    throw new InputError(
      `Cannot open the base of the adapter ${location.name}, which base_model_name_or_path in ` +
        `its ${ADAPTER_CONFIG} names: ${error.message}`,
    );
  }
}

function baseOf(
  { base_model_name_or_path: base, revision }: AdapterConfig,
  adapter: Location,
): string {
  if (!base) throw new InputError("it is empty");
  // An adapter from the Hub has no say over which local folders are read.
  const local = adapter.folder && [userPath(base), resolve(adapter.folder, base)].find(existsSync);
  const id = local || parseHubId(revision ? `${base}@${revision}` : base);
  if (!id) throw new InputError(`"${base}" is neither a Hub id nor a folder on this machine`);
  return id;
}

async function adapt(base: Loaded, folder: string, name: string): Promise<Loaded> {
  const paths = [ADAPTER_CONFIG, ADAPTER_WEIGHTS].map((file) => join(folder, file));
  const config = await readAdapterConfig(paths[0]);
  if (!existsSync(paths[1])) {
    const files = readdirSync(folder).filter((file) => file.startsWith("adapter_"));
    throw noWeights(`The adapter in ${name}`, files, ADAPTER_WEIGHTS);
  }
  const shape = mergeAdapter(
    { name, config, tensors: await wholeTensors([paths[1]]) },
    base.shape,
    base.state,
  );
  const own = tokenizerPathsIn(folder);
  if (has(folder, ADDED_TOKENS) && !own.has("tokenizer.json")) throw noTokenizer(name);
  // The base's template file would win over a template in the adapter's tokenizer_config.json.
  const inherited = [...base.tokenizerPaths].filter(([file]) =>
    !(file === "chat_template.jinja" && own.has("tokenizer_config.json"))
  );
  const tokenizerPaths = new Map([...inherited, ...own]);
  return { ...base, shape, weightPaths: [...base.weightPaths, ...paths], tokenizerPaths };
}

function tokenizerPathsIn(folder: string): Map<string, string> {
  return new Map(
    TOKENIZER_FILES.filter((file) => has(folder, file)).map((file) => [file, join(folder, file)]),
  );
}

/** One folder with all these files: where they are, or else a copy that is made anew each time. */
async function tokenizerFolder(paths: Map<string, string>, fingerprint: string): Promise<string> {
  const folders = new Set(paths.values().map((path) => resolve(path, "..")));
  if (folders.size === 1) return [...folders][0];
  const folder = homePath("tokenizers", fingerprint);
  for (const [file, path] of paths) {
    const bytes = await Deno.readFile(path);
    await writeAtomically(join(folder, file), (scratch) => Deno.writeFile(scratch, bytes));
  }
  return folder;
}
