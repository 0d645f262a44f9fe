import { FAMILIES } from "../../model/families.ts";
import { headName, type Shape, unusualLayers } from "../../model/transformer.ts";
import { type FileFormat, paddedColumns, type WeightType } from "../../model/weights.ts";
import type { Execution } from "../runtime.ts";

export const GRAPH_FILE = "model.onnx";
export const WEIGHTS_FILE = "weights.bin";
export const ALIGNMENT_BYTES = 64;

export const STEP_TOKENS = 256;
export const ONNX_EXECUTION: Execution = {
  stepTokens: STEP_TOKENS,
  cacheType: "f32",
  flashAttention: false,
  promptsApart: true,
};

const F32: WeightType = { name: "f32", bitsPerWeight: 32 };
const SCALE_BITS = 16;
const MIN_BLOCK = 16;
/** The 4-bit kernel gains more from whole blocks of 128 than it loses on this much padding. */
const MOST_PADDING = 1.125;

/** Larger blocks are faster and less exact: the kernels also quantize activations by the block. */
const GRIDS: Record<string, { bits: number; blockSize: number } | undefined> = {
  f32: undefined,
  q8: { bits: 8, blockSize: 128 },
  q4: { bits: 4, blockSize: 32 },
  q4_b128: { bits: 4, blockSize: 128 },
};

export const ONNX_FORMAT: FileFormat = {
  precisions: Object.keys(GRIDS),
  typeOf(shape, precision, spec) {
    // The head suffers most from 4 bits. At such a width llama.cpp's Q4_0 gives it 8 too.
    const spared = precision === "q4" && spec.name === headName(shape) && shape.width % 256;
    const grid = GRIDS[spared ? "q8" : precision];
    if (!grid || spec.kind === "vector" || spec.kind === "positions") return F32;
    let { bits, blockSize } = grid;
    const padding = () => paddedColumns(spec.dims[1], { bits, blockSize }) / spec.dims[1];
    while (padding() > (precision === "q4_b128" ? MOST_PADDING : 1)) blockSize /= 2;
    if (blockSize < MIN_BLOCK) return F32;
    return {
      name: `q${bits}_b${blockSize}`,
      bitsPerWeight: (bits + SCALE_BITS / blockSize) * padding(),
      grid: { bits, blockSize },
    };
  },
  whyNot(shape) {
    if (shape.experts) return "its graph does not route tokens to experts";
    const { noInputNorms } = FAMILIES[shape.family];
    const lacking = unusualLayers(shape) ??
      (shape.temperature
        ? "queries that grow with position"
        : noInputNorms && "norms over all heads");
    return lacking && `its graph has no ${lacking}`;
  },
  choices(shape, spec) {
    const types = ["q8", "q4", "q4_b128"].map((precision) => this.typeOf(shape, precision, spec));
    return [...new Map(types.map((type) => [type.name, type])).values()];
  },
  groupOf: (_, { name, input }) => input ?? name,
  unevenLayers: true,
  prunesHeads: () => true,
};

/** The fused attention takes only such widths, so a narrow or odd head is padded with zeros. */
export function paddedHeadWidth({ headWidth }: Shape): number {
  return Math.ceil(headWidth / 16) * 16;
}
