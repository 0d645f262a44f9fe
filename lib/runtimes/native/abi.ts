// The functions, structs and limits of kernels/, as TypeScript sees them.
import { struct } from "../../base/c_struct.ts";

export const TILE_ROWS = 32;
export const PAGE_TOKENS = 32;
/** The most tokens that one call of a kernel takes. */
export const PASS_TOKENS = 256;
export const MAX_HEAD_WIDTH = 512;
export const MAX_ENCODER_HEAD_WIDTH = 128;
/** The tokens of a `QueryRun`: a multiple of those that any path takes at a time. */
export const ENCODER_QUERIES = 64;
/** The type of the matrices of kernels/bounded.c. */
export const BOUNDED = -1;
/** Keeps every offset within a tile or a row of a pass inside 32 bits. */
export const MAX_SIDE = 2 ** 22;
/** The inputs of an `InputGroup`, and its size. */
export const GROUP_COLUMNS = 256;
export const INPUT_GROUP_BYTES = 384;

export const WEIGHT_TYPES = [
  ...["F32", "F16", "BF16", "Q8_0", "Q5_0", "Q5_1", "Q4_0", "Q4_1"],
  ...["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"],
];
/** Values of `enum ggml_type`. */
export const CACHE_TYPES = { f32: 0, f16: 1, q8_0: 24 };
export const ACTIVATIONS = { none: 0, silu: 1, gelu: 2, gelu_erf: 3 };

const ON_ROWS = {
  parameters: ["pointer", "pointer", "buffer", "buffer", "i32"],
  result: "void",
} as const;

export const FUNCTIONS = {
  vector_path: { parameters: [], result: "pointer" },
  reserve_memory: { parameters: ["usize"], result: "pointer" },
  release_memory: { parameters: ["pointer", "usize"], result: "void" },
  discard_memory: { parameters: ["pointer", "usize"], result: "void" },
  place_memory: { parameters: ["pointer", "usize", "buffer", "bool"], result: "void" },
  start_placed_pool: { parameters: ["i32", "buffer", "bool"], result: "pointer" },
  use_threads: { parameters: ["pointer", "i32"], result: "void" },
  stop_pool: { parameters: ["pointer"], result: "void" },
  tile_bytes: { parameters: ["i32", "i32"], result: "i32" },
  head_page_bytes: { parameters: ["i32", "i32"], result: "i32" },
  partial_floats: { parameters: ["i32"], result: "i32" },
  pack_rows: {
    parameters: ["pointer", "buffer", "i32", "i32", "buffer", "i32", "buffer"],
    result: "bool",
  },
  read_row: { parameters: ["buffer", "i32", "buffer"], result: "void" },
  bounded_tile_bytes: { parameters: ["i32"], result: "i32" },
  write_bounded_row: { parameters: ["buffer", "i32", "buffer"], result: "void" },
  coarsen: {
    parameters: ["pointer", "buffer", "buffer", "buffer", "buffer", "buffer"],
    result: "void",
  },
  set_run_tokens: { parameters: ["i32"], result: "void" },
  multiply: ON_ROWS,
  normalize: ON_ROWS,
  attend: ON_ROWS,
  apply_slices: ON_ROWS,
  cap_logits: { parameters: ["buffer", "i32", "f32", "f32"], result: "void" },
  delta_matrix_floats: { parameters: ["i32"], result: "i32" },
  recur: { parameters: ["pointer", "pointer", "buffer", "buffer"], result: "void" },
  encode: {
    parameters: ["pointer", "buffer", "buffer", "buffer", "i32"],
    result: "void",
  },
} as const;

export const MATRIX = struct({
  tiles: "pointer",
  type: "i64",
  rows: "i64",
  columns: "i64",
  tile_bytes: "i64",
  bias: "pointer",
});

export const PRODUCT = struct({
  matrices: "pointer",
  count: "i64",
  gate: "pointer",
  activation: "i64",
  adds: "u8",
  blocks: "pointer",
  input_factors: "pointer",
});

export const NORM = struct({
  weight: "pointer",
  bias: "pointer",
  width: "i64",
  epsilon: "f32",
  centers: "u8",
  adds: "u8",
});

export const ENCODER_LAYER = struct({
  project: "pointer",
  merge: "pointer",
  up: "pointer",
  down: "pointer",
  attention_norm: "pointer",
  mlp_norm: "pointer",
  heads: "i64",
  head_width: "i64",
});

export const ENCODER = struct({
  first_norm: "pointer",
  layers: "pointer",
  layer_count: "i64",
  alone: "pointer",
});

export const SHARE = struct({
  states: "pointer",
  qkv: "pointer",
  mixed: "pointer",
  mlp: "pointer",
  blocks: "pointer",
  runs: "pointer",
});
