// Merges a PEFT adapter into its base. Each tensor is merged when it is read, so nothing is stored.
import { InputError } from "../base/errors.ts";
import { addLowRank } from "../math/low_rank.ts";
import {
  columnSquares,
  type Matrix,
  matrix,
  rowRange,
  scaleColumns,
  scaleRows,
  transpose,
} from "../math/matrix.ts";
import { type AdapterConfig, patternValue } from "./adapter_config.ts";
import { FAMILIES } from "./families.ts";
import type { StoredTensor } from "./safetensors.ts";
import {
  plainName,
  requireTensor,
  type SavedTensor,
  savedTensor,
  type StateDict,
  tableKeys,
} from "./state_dict.ts";
import type { Shape } from "./transformer.ts";

/** What PEFT saves for a module, by the end of each tensor's name. */
const PARTS = {
  // The module as it was under the adapter, which is saved when the vocabulary has grown.
  base: /\.((token_adapter\.)?base_layer|original_module)\.weight$/,
  tokenRows: /(\.token_adapter)?\.trainable_tokens_delta$/,
  a: /\.lora_(A\.weight|embedding_A)$/,
  b: /\.lora_(B\.weight|embedding_B)$/,
  bBias: /\.lora_B\.bias$/,
  magnitude: /\.lora_magnitude_vector(\.weight)?$/,
  // A module that was trained whole.
  weight: /(\.modules_to_save)?\.weight$/,
  bias: /(\.base_layer|\.modules_to_save)?\.bias$/,
};

const COMPARED_TENSORS = 4;

type Parts = Partial<Record<keyof typeof PARTS, SavedTensor>>;

export interface Adapter {
  /** For messages. */
  name: string;
  config: AdapterConfig;
  tensors: StoredTensor[];
}

/** Changes `state` into that of the merged model, and gives its shape. */
export function mergeAdapter(adapter: Adapter, shape: Shape, state: StateDict): Shape {
  const modules = modulesOf(adapter, state);
  const { embedding, head } = tableKeys(shape);
  const tables = [embedding, head];
  const tied = state.get(embedding) === state.get(head);
  /** What PEFT loads into a tied table changes the head too, and the other way round. */
  const setShared = (key: string, tensor: SavedTensor) => {
    for (const each of tied && tables.includes(key) ? tables : [key]) state.set(each, tensor);
  };
  const fitted = (key: string, tensor: SavedTensor) => {
    const [rows, ...rest] = state.get(key)!.dims;
    const dims = [tables.includes(key) ? tensor.dims[0] : rows, ...rest];
    requireTensor(adapter.name, tensor, dims, "its base");
    return tensor;
  };

  for (const { key, parts: { base } } of modules) if (base) setShared(key, fitted(key, base));
  for (const { key, module, parts: { tokenRows } } of modules) {
    // Those of a tied head are a copy of the table's.
    if (!tokenRows || (tied && key === head)) continue;
    setShared(key, withTokenRows(adapter, module, state.get(key)!, tokenRows));
  }
  const { transposed } = FAMILIES[shape.family].checkpoint;
  const inputsFirst = (key: string) => key === embedding || Boolean(transposed && key !== head);
  for (const { key, module, parts } of modules) {
    const biasKey = key.replace(/weight$/, "bias");
    if (parts.weight) state.set(key, fitted(key, parts.weight));
    if (parts.bias) state.set(biasKey, fitted(biasKey, parts.bias));
    if (!parts.a && !parts.b && !parts.magnitude) continue;
    const update = lowRankUpdate(adapter, module, parts);
    state.set(key, withUpdate(adapter, state.get(key)!, update, inputsFirst(key)));
    if (parts.bBias) {
      state.set(biasKey, withBias(adapter, state.get(biasKey)!, parts.bBias, update.scale));
    }
  }
  return { ...shape, vocabSize: state.get(embedding)?.dims[0] ?? shape.vocabSize };
}

/** Whether `weights` are the merged model's or the base's, but for rounding. Undefined if neither. */
export function includesAdapter(
  weights: StateDict,
  base: StateDict,
  merged: StateDict,
): boolean | undefined {
  let [toBase, toMerged, compared] = [0, 0, 0];
  for (const [key, after] of merged) {
    const [own, before] = [weights.get(key), base.get(key)];
    if (after === before || ![own, before].every((t) => `${t?.dims}` === `${after.dims}`)) continue;
    const [values, plain, adapted] = [own!.read(), before!.read(), after.read()];
    for (let i = 0; i < values.length; i++) {
      toBase += (values[i] - plain[i]) ** 2;
      toMerged += (values[i] - adapted[i]) ** 2;
    }
    if (++compared === COMPARED_TENSORS) break;
  }
  // Weights that include it twice are four times as far from the base as from the merged model.
  const isClear = compared && 8 * Math.min(toBase, toMerged) <= Math.max(toBase, toMerged);
  return isClear ? toMerged < toBase : undefined;
}

/** Groups the adapter's tensors by module, having checked that the base has a place for each. */
function modulesOf(
  { name, tensors }: Adapter,
  state: StateDict,
): { key: string; module: string; parts: Parts }[] {
  if (!tensors.length) throw new InputError(`${name} has an adapter with no tensors`);
  const modules = new Map<string, Parts>();
  for (const tensor of tensors) {
    const [part, ending] = Object.entries(PARTS).find(([, ending]) => ending.test(tensor.name)) ??
      [];
    const module = tensor.name.replace(ending ?? "", "").replace(/^base_model\.model\./, "");
    const place = `${plainName(module)}.${/bias/i.test(part ?? "") ? "bias" : "weight"}`;
    if (!part || !state.has(place)) {
      throw new InputError(`${name} has ${tensor.name}, for which its base has no weight`);
    }
    modules.set(module, { ...modules.get(module), [part]: savedTensor(tensor) });
  }
  return [...modules].map(([module, parts]) => (
    { key: `${plainName(module)}.weight`, module, parts }
  ));
}

interface LowRankUpdate {
  /** `[rank, inputs]`. */
  a: SavedTensor;
  /** `[outputs, rank]`. */
  b: SavedTensor;
  scale: number;
  /** DoRA's length for each output's weights. */
  magnitude?: SavedTensor;
}

function lowRankUpdate({ name, config }: Adapter, module: string, parts: Parts): LowRankUpdate {
  const { a, b, magnitude } = parts;
  if (!a || !b) throw new InputError(`${name} lacks lora_${a ? "B" : "A"} of ${module}`);
  if (config.use_dora !== Boolean(magnitude)) {
    throw new InputError(
      `${name} has use_dora ${config.use_dora}, but ${magnitude ? "a" : "no"} ` +
        `lora_magnitude_vector for ${module}`,
    );
  }
  const alpha = patternValue(config.alpha_pattern ?? {}, module) ?? config.lora_alpha;
  const [rank] = a.dims;
  return { a, b, magnitude, scale: alpha / (config.use_rslora ? Math.sqrt(rank) : rank) };
}

/** `W + scale · B · A`. With `inputsFirst`, the weight is stored as `[inputs, outputs]`. */
function withUpdate(
  { name }: Adapter,
  weight: SavedTensor,
  { a, b, scale, magnitude }: LowRankUpdate,
  inputsFirst: boolean,
): SavedTensor {
  const [outputs, inputs] = inputsFirst ? weight.dims.toReversed() : weight.dims;
  const rank = a.dims[0] || 1;
  requireTensor(name, a, [rank, inputs], "its base");
  requireTensor(name, b, [outputs, rank], "its base");
  if (magnitude) requireTensor(name, magnitude, [outputs], "its base");
  return computed(weight, () => {
    const merged = matrixOf(weight);
    if (inputsFirst) addLowRank(merged, transposeOf(a), transposeOf(b), scale);
    else addLowRank(merged, matrixOf(b), matrixOf(a), scale);
    if (!magnitude) return merged.values;
    const squares = inputsFirst ? columnSquares([merged]) : rowSquares(merged);
    const factors = magnitude.read().map((length, i) => length / Math.sqrt(squares[i]));
    return (inputsFirst ? scaleColumns : scaleRows)(merged, factors).values;
  });
}

function withBias(
  { name }: Adapter,
  bias: SavedTensor,
  added: SavedTensor,
  scale: number,
): SavedTensor {
  requireTensor(name, added, bias.dims, "its base");
  return computed(bias, () => {
    const values = added.read();
    return bias.read().map((value, i) => value + scale * values[i]);
  });
}

/** Despite their name in PEFT, the trained rows replace the table's. */
function withTokenRows(
  { name, config }: Adapter,
  module: string,
  table: SavedTensor,
  rows: SavedTensor,
): SavedTensor {
  const given = config.trainable_token_indices ?? [];
  const tokens = Array.isArray(given) ? given : patternValue(given, module) ?? [];
  const [vocabSize, width] = table.dims;
  requireTensor(name, rows, [tokens.length, width], "its trainable_token_indices");
  const beyond = tokens.find((token) => token >= vocabSize);
  if (beyond) throw new InputError(`${name} trains token ${beyond}, and its base has ${vocabSize}`);
  return computed(table, () => {
    const [values, trained] = [table.read(), matrixOf(rows)];
    tokens.forEach((token, i) => values.set(rowRange(trained, i, i + 1).values, token * width));
    return values;
  });
}

function computed({ name, dims, dtype }: SavedTensor, read: () => Float32Array): SavedTensor {
  return { name, dims, dtype, read };
}

function matrixOf({ dims: [rows, columns], read }: SavedTensor): Matrix {
  return matrix(rows, columns, read());
}

function transposeOf({ dims: [rows, columns], read }: SavedTensor): Matrix {
  return matrix(columns, rows, transpose(read(), rows, columns));
}

function rowSquares(x: Matrix): Float32Array {
  return Float32Array.from(
    { length: x.rows },
    (_, row) => rowRange(x, row, row + 1).values.reduce((sum, value) => sum + value * value, 0),
  );
}
