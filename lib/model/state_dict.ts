// A checkpoint's tensors under their modules' names, and how they meet a shape.
import { InputError } from "../base/errors.ts";
import { MAX_EXPERTS } from "./config_schemas.ts";
import { assemble, idleKeys, sourcesOf, type TensorSource } from "./layouts.ts";
import { haveSameBytes, isFloatType, readTensor, type StoredTensor } from "./safetensors.ts";
import { modelSpec, type Shape, tensorSpecs, type Transformer } from "./transformer.ts";

export interface SavedTensor {
  /** As its file spells it. */
  name: string;
  dims: number[];
  dtype: string;
  /** Returns a fresh array. */
  read(): Float32Array;
  /** Absent where the values are computed. */
  stored?: StoredTensor;
}

/** Keyed by `plainName`. */
export type StateDict = Map<string, SavedTensor>;

/** What torch.compile, FSDP, activation checkpointing and PEFT put around any module. */
const WRAPPERS = /(?<=^|\.)(_orig_mod|_(fsdp|checkpoint)_wrapped_module|base_layer)\./g;
/** What holds the whole model: Transformers' own classes, DDP, PEFT and TRL's value head. */
const HOLDERS = /^((model|transformer|language_model|module|base_model|pretrained_model)\.)+/;
/** Constants that older releases of Transformers saved with the weights. */
const BUFFERS =
  /(rotary_emb\.inv_freq|\battn\.(masked_)?bias|\bposition_ids|\b_extra_state|rotary_emb\.(cos|sin)_cached)$/;

/** A tensor's name without the modules that only hold or wrap the model. */
export function plainName(name: string): string {
  return name.replace(WRAPPERS, "").replace(HOLDERS, "");
}

export function savedTensor(stored: StoredTensor): SavedTensor {
  return { ...stored, stored, read: () => readTensor(stored) };
}

export function stateDictOf(model: string, tensors: StoredTensor[]): StateDict {
  const state: StateDict = new Map();
  for (const tensor of tensors.filter(({ name }) => !BUFFERS.test(name)).flatMap(byExpert)) {
    const twin = state.get(plainName(tensor.name))?.stored;
    if (twin && !haveSameBytes(twin, tensor)) {
      throw new InputError(
        `${model} has two values for one weight, ${twin.name} in ${twin.path} and ` +
          `${tensor.name} in ${tensor.path}: remove the one that is not meant`,
      );
    }
    state.set(plainName(tensor.name), savedTensor(tensor));
  }
  return state;
}

/**
 * Transformers 5 holds a layer's experts in two tensors, and trainers that write its state themselves
 * save them so. They are read as the separate matrices that `save_pretrained` gives.
 */
function byExpert(tensor: StoredTensor): StoredTensor[] {
  const [, holder, module] = /^(.*\.experts)\.(gate_up|down)_proj$/.exec(tensor.name) ?? [];
  const [experts, rows, columns] = tensor.dims;
  const parts = module?.split("_") ?? [];
  if (!holder || tensor.dims.length !== 3 || experts > MAX_EXPERTS || rows % parts.length) {
    return [tensor];
  }
  const bytes = tensor.bytes / experts / parts.length;
  return Array.from({ length: experts * parts.length }, (_, index) => ({
    ...tensor,
    name: `${holder}.${Math.floor(index / parts.length)}.${
      parts[index % parts.length]
    }_proj.weight`,
    dims: [rows / parts.length, columns],
    offsetBytes: tensor.offsetBytes + index * bytes,
    bytes,
  }));
}

/** The keys of the token table and of the output head. */
export function tableKeys(shape: Shape): { embedding: string; head: string } {
  const untied = { ...shape, tiedHead: false };
  const { embedding, head } = modelSpec(untied);
  return { embedding: sourcesOf(untied, embedding)[0].name, head: sourcesOf(untied, head)[0].name };
}

/** Where the config ties the two tables, either one stands in for the other, as in Transformers. */
export function shareTiedTables(shape: Shape, state: StateDict): void {
  const keys = Object.values(tableKeys(shape));
  const present = keys.map((key) => state.get(key)).find(Boolean);
  if (!shape.tiedHead || !present) return;
  for (const key of keys) state.set(key, state.get(key) ?? present);
}

/**
 * Checks every tensor against the config at once, so that no long job fails halfway. A head that
 * training has moved away from its tied table is untied. `unused` lists what the model leaves out.
 */
export function transformerOf(
  model: string,
  configured: Shape,
  state: StateDict,
): Transformer & { unused: string[] } {
  const keys = tableKeys(configured);
  const [embedding, head] = [state.get(keys.embedding), state.get(keys.head)];
  const tiedHead = configured.tiedHead && (!embedding || haveSameValues(embedding, head!));
  const shape = { ...configured, tiedHead };
  // Transformers does not save a draft head, and leaves it in the config.
  const { draftHead } = modelSpec(configured);
  if (draftHead && !state.has(sourcesOf(configured, draftHead.projection)[0].name)) {
    delete shape.draftHead;
  }
  const sources = new Map(tensorSpecs(shape).map((spec) => [spec.name, sourcesOf(shape, spec)]));
  const all = [...sources.values()].flat();
  const used = new Set([keys.head, ...idleKeys(shape), ...all.map(({ name }) => name)]);
  const unused = [...state].filter(([key]) => !used.has(key)).map(([, { name }]) => name);
  refuseMeaningful(model, shape, unused);

  for (const source of all) {
    const tensor = state.get(source.name);
    if (!tensor) throw missingTensor(model, source.name, source.name === keys.head, unused);
    requireTensor(model, tensor, source.dims, "its config");
  }
  // A head or a tower beside the model may go. A weight inside one of its modules was computed with.
  const modules = new Set([...used].map((key) => key.split(".")[0]));
  const inner = unused.filter((name) => modules.has(plainName(name).split(".")[0]));
  if (inner.length) {
    throw new InputError(
      `${model} has ${someNames(inner)}, which its config has no use for: mend config.json, or ` +
        `save the model without them`,
    );
  }
  return {
    shape,
    unused,
    read(name) {
      const own = sources.get(name);
      if (!own) throw new RangeError(`${model} has no tensor ${name}`);
      return assemble(own, (key, rows) => finite(model, rowsOf(state.get(key)!, rows)));
    },
  };
}

/** @param by What calls for these dimensions. */
export function requireTensor(
  model: string,
  tensor: SavedTensor,
  dims: number[],
  by: string,
): void {
  if (!isFloatType(tensor.dtype)) {
    throw new InputError(`${model} stores ${tensor.name} as ${tensor.dtype}, not F32, F16 or BF16`);
  }
  if (`${tensor.dims}` !== `${dims}`) {
    throw new InputError(
      `${model} stores ${tensor.name} as [${tensor.dims}], but ${by} calls for [${dims}]`,
    );
  }
}

export function someNames(names: string[]): string {
  return names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");
}

/** Without these tensors, the result would plainly be another model. */
function refuseMeaningful(model: string, { layers }: Shape, unused: string[]): void {
  const beyond = new RegExp(`^(h|layers)\\.${layers.length}\\.`);
  const extra = unused.find((name) => beyond.test(plainName(name)));
  if (extra) {
    throw new InputError(`${model} has ${extra}, beyond its config's ${layers.length} layers`);
  }
  const unmerged = unused.find((name) => /\.(lora_\w+|modules_to_save)\./.test(name));
  if (unmerged) {
    throw new InputError(
      `${model} has an unmerged adapter among its weights (${unmerged}): save it with the PEFT ` +
        `model's \`save_pretrained\`, or call \`merge_and_unload\` first`,
    );
  }
}

function missingTensor(model: string, key: string, isHead: boolean, unused: string[]): InputError {
  const renamed = unused.find((name) => name.endsWith(`.${key}`));
  const cause = renamed
    ? `: its names start with "${renamed.slice(0, -key.length)}", so save the inner model`
    : unused.length
    ? `; it has ${someNames(unused)} instead`
    : isHead
    ? ": it was saved without its output head, or tie_word_embeddings should be true"
    : "";
  return new InputError(`${model} lacks ${key}, which its config calls for${cause}`);
}

function haveSameValues(a: SavedTensor, b: SavedTensor): boolean {
  if (a === b) return true;
  if (a.stored && a.dtype === b.stored?.dtype) return haveSameBytes(a.stored, b.stored);
  if (`${a.dims}` !== `${b.dims}` || !isFloatType(a.dtype) || !isFloatType(b.dtype)) return false;
  const others = b.read();
  return a.read().every((value, index) => value === others[index]);
}

function rowsOf(tensor: SavedTensor, rows: TensorSource["rows"]): SavedTensor {
  if (!rows) return tensor;
  const [[from, to], { stored, dims: [allRows, columns] }] = [rows, tensor];
  if (!stored) return { ...tensor, read: () => tensor.read().slice(from * columns, to * columns) };
  const rowBytes = stored.bytes / allRows;
  const offsetBytes = stored.offsetBytes + from * rowBytes;
  return savedTensor({ ...stored, dims: [to - from, columns], offsetBytes });
}

/** Calibration reads a tensor many times. */
const knownFinite = new WeakSet<SavedTensor>();

function finite(model: string, tensor: SavedTensor): Float32Array {
  const values = tensor.read();
  if (knownFinite.has(tensor)) return values;
  let sum = 0;
  for (let i = 0; i < values.length; i++) sum += values[i];
  if (!Number.isFinite(sum)) throw new InputError(`${model} has NaN or infinity in ${tensor.name}`);
  knownFinite.add(tensor);
  return values;
}
