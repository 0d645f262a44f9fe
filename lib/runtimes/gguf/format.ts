import { InputError } from "../../base/errors.ts";
import type { TensorSpec } from "../../model/block.ts";
import { FAMILIES } from "../../model/families.ts";
import type { Shape } from "../../model/transformer.ts";
import type { FileFormat, Grid, WeightType } from "../../model/weights.ts";
import { stateShape } from "./shape_metadata.ts";
import { storedAs } from "./storage.ts";
import { ggmlType } from "./types.ts";

/** The type of most matrices, and the value in `enum llama_ftype`. Most precise first. */
const PRECISIONS: Record<string, { type: string; fileType: number }> = {
  f32: { type: "F32", fileType: 0 },
  bf16: { type: "BF16", fileType: 32 },
  f16: { type: "F16", fileType: 1 },
  q8: { type: "Q8_0", fileType: 7 },
  q6: { type: "Q6_K", fileType: 18 },
  q5_k_m: { type: "Q5_K", fileType: 17 },
  q5_k_s: { type: "Q5_K", fileType: 16 },
  q5: { type: "Q5_0", fileType: 8 },
  q4_k_m: { type: "Q4_K", fileType: 15 },
  q4_k_s: { type: "Q4_K", fileType: 14 },
  q4: { type: "Q4_0", fileType: 2 },
  q3_k_l: { type: "Q3_K", fileType: 13 },
  q3_k_m: { type: "Q3_K", fileType: 12 },
  q3_k_s: { type: "Q3_K", fileType: 11 },
  q2_k: { type: "Q2_K", fileType: 10 },
};

const ALIASES = new Map(Object.entries({
  q8_0: "q8",
  q6_k: "q6",
  q5_0: "q5",
  q4_0: "q4",
  q5_k: "q5_k_m",
  q4_k: "q4_k_m",
  q3_k: "q3_k_m",
}));

/** What stands in for a K-quant when rows are not a multiple of 256 long. */
const NARROW_ROW_TYPES: Record<string, string> = {
  Q2_K: "Q4_0",
  Q3_K: "Q4_0",
  Q4_K: "Q5_0",
  Q5_K: "Q5_1",
  Q6_K: "Q8_0",
};

const GRIDS: Record<string, Grid | undefined> = {
  Q2_K: { bits: 2, blockSize: 16, hasMin: true, scaleBits: 4 },
  Q3_K: { bits: 3, blockSize: 16, scaleBits: 6 },
  IQ4_XS: { bits: 4, blockSize: 32, nonlinear: true, scaleBits: 6 },
  IQ4_NL: { bits: 4, blockSize: 32, nonlinear: true },
  Q4_0: { bits: 4, blockSize: 32 },
  Q4_K: { bits: 4, blockSize: 32, hasMin: true, scaleBits: 6 },
  Q4_1: { bits: 4, blockSize: 32, hasMin: true },
  Q5_0: { bits: 5, blockSize: 32 },
  Q5_K: { bits: 5, blockSize: 32, hasMin: true, scaleBits: 6 },
  Q5_1: { bits: 5, blockSize: 32, hasMin: true },
  Q6_K: { bits: 6, blockSize: 16, scaleBits: 8 },
  Q8_0: { bits: 8, blockSize: 32 },
};

/** Holds the name of a precision that `general.file_type` has no value for, such as a mix. */
export const PRECISION_KEY = "lathe.precision";

export const GGUF_FORMAT: FileFormat = {
  precisions: Object.keys(PRECISIONS),
  typeOf(shape, precision, spec) {
    const wanted = wantedType(shape, precision, spec);
    const fits = (name?: string) => name && spec.dims.at(-1)! % ggmlType(name).blockSize === 0;
    return weightType([wanted, NARROW_ROW_TYPES[wanted]].find(fits) ?? "F16");
  },
  whyNot(shape) {
    try {
      stateShape(shape);
    } catch (error) {
      if (error instanceof InputError) return error.message;
      throw error;
    }
  },
  choices(shape, spec) {
    const precise = this.typeOf(shape, "q8", spec);
    // It costs no quality, so a solver would leave it too few bits to guess well.
    if (spec.kind === "draft") return [this.typeOf(shape, "q4_k_m", spec)];
    return precise.grid ? gridTypes(spec.dims.at(-1)!) : [precise];
  },
  groupOf: (shape, spec) => storedAs(shape, spec).name,
  unevenLayers: false,
  prunesHeads: ({ family, recurrence, layers }) =>
    !!FAMILIES[family].gguf.anyHeadCount && !recurrence &&
    layers.every(({ cacheOf }) => cacheOf === undefined),
};

/** The types that Lathe's own rounding can fill, for rows of this length. */
export function gridTypes(columns: number): WeightType[] {
  return Object.keys(GRIDS).filter((name) => columns % ggmlType(name).blockSize === 0).map(
    weightType,
  );
}

/** Lathe's name for a precision that may be spelled as llama.cpp does: `Q4_0` is `q4`. */
export function canonicalPrecision(text: string): string {
  const name = text.toLowerCase();
  return ALIASES.get(name) ?? name;
}

/** The value of `general.file_type`, or nothing for a precision that llama.cpp has no name for. */
export function fileTypeOf(precision: string): number | undefined {
  return Object.hasOwn(PRECISIONS, precision) ? PRECISIONS[precision].fileType : undefined;
}

export function precisionNamed(precision: string): { type: string; fileType: number } {
  if (Object.hasOwn(PRECISIONS, precision)) return PRECISIONS[precision];
  throw new InputError(
    `GGUF has no precision "${precision}": use ${GGUF_FORMAT.precisions.join(", ")}`,
  );
}

export function weightType(name: string): WeightType {
  const { blockSize, blockBytes } = ggmlType(name);
  const grid = GRIDS[name];
  const bitsPerWeight = 8 * blockBytes / blockSize;
  return { name, bitsPerWeight, ...grid && { grid } };
}

/** Makes llama-quantize's choices, so that a precision means here what it means everywhere. */
function wantedType(shape: Shape, precision: string, spec: TensorSpec): string {
  const { type } = precisionNamed(precision);
  if (["vector", "positions", "router", "filter"].includes(spec.kind)) return "F32";
  if (["F32", "BF16", "F16"].includes(type)) return type;
  // llama-quantize leaves it as the converter wrote it.
  if (spec.kind === "layer_projection") return "BF16";
  if (type === "Q8_0") return type;
  const isTable = spec.kind === "embedding" || spec.kind === "layer_table";
  if (spec.kind === "head" || (isTable && shape.tiedHead)) return "Q6_K";
  if (isTable) return type;

  const { role, layer = 0 } = spec;
  const module = FAMILIES[shape.family].gguf.modules?.[role];
  // With Mixtral's count of experts, attention is so small a share that it is given more bits.
  if (shape.experts?.count === 8) {
    if (role === "attn_k" || role === "attn_v") return "Q8_0";
    if (role === "attn_output") return /^q(2_k|[34]_k_[sm])$/.test(precision) ? "Q5_K" : type;
  }
  if (role === "attn_v" || (module ?? role) === "attn_qkv") {
    return valueType(shape, precision, layer, type);
  }
  if (role === "ffn_down") return downType(shape, precision, layer) ?? type;
  if (role !== "attn_output") return type;
  return { q2_k: "Q3_K", q3_k_m: "Q4_K", q3_k_l: "Q5_K" }[precision] ?? type;
}

function valueType(shape: Shape, precision: string, layer: number, usual: string): string {
  // Of a file that states no heads for its first layer, it takes none to be grouped.
  const { heads, kvHeads } = shape.layers.find(({ heads }) => heads || !shape.recurrence?.delta)!;
  // llama-quantize counts only the layers that have such a matrix.
  const owners = [...shape.layers.keys()].filter((at) =>
    shape.layers[at].heads ? shape.layers[at].cacheOf === undefined : shape.recurrence!.delta
  );
  if (shape.draftHead) owners.push(shape.layers.length);
  layer = owners.indexOf(layer);
  const sensitive = isSensitive(layer, owners.length) ? "Q6_K" : usual;
  const type = {
    q2_k: heads / kvHeads >= 4 ? "Q4_K" : "Q3_K",
    q3_k_m: layer < 2 ? "Q5_K" : "Q4_K",
    q3_k_l: "Q5_K",
    q4_k_s: layer < 4 ? "Q5_K" : usual,
    q4_k_m: sensitive,
    q5_k_m: sensitive,
  }[precision] ?? usual;
  // In the 70B class V is so small a share of the weights that more bits cost next to nothing.
  const is70b = shape.layers.length === 80 && (heads !== kvHeads || shape.family === "qwen2");
  return is70b && (type === "Q3_K" || type === "Q4_K") ? "Q5_K" : type;
}

function downType(shape: Shape, precision: string, layer: number): string | undefined {
  const layers = shape.layers.length + (shape.draftHead ? 1 : 0);
  const sensitive = isSensitive(layer, layers) ? "Q6_K" : undefined;
  return {
    q2_k: "Q3_K",
    q3_k_m: layer < Math.floor(layers / 16) ? "Q5_K" : "Q4_K",
    q3_k_l: "Q5_K",
    q4_k_s: layer < Math.floor(layers / 8) ? "Q5_K" : undefined,
    q4_k_m: sensitive,
    q5_k_m: sensitive,
  }[precision];
}

/** The first and last eighth of the layers, and every third one between. */
function isSensitive(layer: number, layers: number): boolean {
  const first = Math.floor(layers / 8);
  return layer < first || layer >= Math.floor(7 * layers / 8) || (layer - first) % 3 === 2;
}
