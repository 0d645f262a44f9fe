// What Lathe uses of llama.h and ggml.h at the pinned release. Field and function names are theirs.
// abi_system_test.ts holds all of it against those headers.
import { struct } from "../../base/c_struct.ts";

export const MODEL_PARAMS = struct({
  devices: "pointer",
  tensor_buft_overrides: "pointer",
  n_gpu_layers: "i32",
  split_mode: "i32",
  load_mode: "i32",
  lazy_mode: "i32",
  main_gpu: "i32",
  tensor_split: "pointer",
  progress_callback: "pointer",
  progress_callback_user_data: "pointer",
  kv_overrides: "pointer",
  vocab_only: "u8",
  check_tensors: "u8",
  use_extra_bufts: "u8",
  no_host: "u8",
  no_alloc: "u8",
  load_mtp: "u8",
});

export const CONTEXT_PARAMS = struct({
  n_ctx: "i32",
  n_batch: "i32",
  n_ubatch: "i32",
  n_seq_max: "i32",
  n_rs_seq: "i32",
  n_outputs_max: "i32",
  n_outputs_max_per_seq: "i32",
  n_threads: "i32",
  n_threads_batch: "i32",
  ctx_type: "i32",
  rope_scaling_type: "i32",
  pooling_type: "i32",
  attention_type: "i32",
  flash_attn_type: "i32",
  rope_freq_base: "f32",
  rope_freq_scale: "f32",
  yarn_ext_factor: "f32",
  yarn_attn_factor: "f32",
  yarn_beta_fast: "f32",
  yarn_beta_slow: "f32",
  yarn_orig_ctx: "i32",
  defrag_thold: "f32",
  cb_eval: "pointer",
  cb_eval_user_data: "pointer",
  type_k: "i32",
  type_v: "i32",
  moe_cache_size: "i64",
  abort_callback: "pointer",
  abort_callback_data: "pointer",
  embeddings: "u8",
  offload_kqv: "u8",
  no_perf: "u8",
  op_offload: "u8",
  swa_full: "u8",
  kv_unified: "u8",
  samplers: "pointer",
  n_samplers: "i64",
  ctx_other: "pointer",
});

export const QUANTIZE_PARAMS = struct({
  nthread: "i32",
  ftype: "i32",
  output_tensor_type: "i32",
  token_embedding_type: "i32",
  allow_requantize: "u8",
  quantize_output_tensor: "u8",
  only_copy: "u8",
  pure: "u8",
  keep_split: "u8",
  dry_run: "u8",
  imatrix: "pointer",
  kv_overrides: "pointer",
  tt_overrides: "pointer",
  prune_layers: "pointer",
  max_buf_size: "i64",
});

export const BATCH = struct({
  n_tokens: "i32",
  token: "pointer",
  embd: "pointer",
  pos: "pointer",
  n_seq_id: "pointer",
  seq_id: "pointer",
  logits: "pointer",
});

/** `ggml_threadpool_params` is a mask of cores, then these fields. */
export const CORE_MASK_BYTES = 512;
export const THREADPOOL_PARAMS = struct({
  n_threads: "i32",
  prio: "i32",
  poll: "i32",
  strict_cpu: "u8",
  paused: "u8",
});

/** In bytes, within a `ggml_tensor`. */
export const TENSOR_OFFSETS = { type: 0, ne: 16, nb: 48, op: 80, src: 152 };
export const TENSOR_SOURCES = 10;
/** In bytes, within `ggml_type_traits`. */
export const TO_FLOAT_OFFSET = 40;
/** In bytes, of a `llama_model_kv_override`, and its `tag` for each type of value. */
export const KV_OVERRIDE = { bytes: 264, key: 4, value: 136 };
export const KV_OVERRIDE_TAGS: Record<string, number> = { number: 0, boolean: 2, string: 3 };

export const TYPE_COUNT = 44;
export const DEVICE_TYPE = { discrete: 1, integrated: 2 };
export const TOKEN_ATTRIBUTE = { unknown: 1, unused: 2, control: 8, userDefined: 16 };
export const LOAD_MODE = { auto: -1, read: 0 };
export const FLASH_ATTENTION = { auto: -1, off: 0, on: 1 };
/** Of a sequence's state, only the part that cannot be cut short. */
export const PARTIAL_STATE = 1;
export const MAX_SEQUENCES = 256;
export const MAX_THREADS = 512;

export const LLAMA_FUNCTIONS = {
  llama_backend_init: { parameters: [], result: "void" },
  llama_log_set: { parameters: ["pointer", "pointer"], result: "void" },
  /** The address of a function that does nothing, to serve as a log that is silent. */
  llama_max_devices: { type: "pointer" },
  llama_model_default_params: { parameters: [], result: MODEL_PARAMS.ffi },
  llama_context_default_params: { parameters: [], result: CONTEXT_PARAMS.ffi },
  llama_model_quantize_default_params: { parameters: [], result: QUANTIZE_PARAMS.ffi },
  llama_model_quantize: {
    parameters: ["buffer", "buffer", "buffer"],
    result: "u32",
    nonblocking: true,
  },
  llama_model_load_from_splits: {
    parameters: ["buffer", "usize", MODEL_PARAMS.ffi],
    result: "pointer",
    nonblocking: true,
  },
  llama_model_free: { parameters: ["pointer"], result: "void" },
  llama_model_get_vocab: { parameters: ["pointer"], result: "pointer" },
  llama_model_n_embd_out: { parameters: ["pointer"], result: "i32" },
  llama_model_has_encoder: { parameters: ["pointer"], result: "bool" },
  llama_model_is_recurrent: { parameters: ["pointer"], result: "bool" },
  llama_model_is_hybrid: { parameters: ["pointer"], result: "bool" },
  llama_model_n_swa: { parameters: ["pointer"], result: "i32" },
  llama_init_from_model: {
    parameters: ["pointer", CONTEXT_PARAMS.ffi],
    result: "pointer",
    nonblocking: true,
  },
  llama_free: { parameters: ["pointer"], result: "void" },
  llama_n_batch: { parameters: ["pointer"], result: "u32" },
  llama_attach_threadpool: { parameters: ["pointer", "pointer", "pointer"], result: "void" },
  llama_get_logits: { parameters: ["pointer"], result: "pointer" },
  llama_get_embeddings_ith: { parameters: ["pointer", "i32"], result: "pointer" },
  llama_get_embeddings_seq: { parameters: ["pointer", "i32"], result: "pointer" },
  llama_get_memory: { parameters: ["pointer"], result: "pointer" },
  llama_memory_seq_rm: { parameters: ["pointer", "i32", "i32", "i32"], result: "bool" },
  llama_memory_seq_cp: { parameters: ["pointer", "i32", "i32", "i32", "i32"], result: "void" },
  llama_memory_seq_pos_min: { parameters: ["pointer", "i32"], result: "i32" },
  llama_state_seq_get_size_ext: { parameters: ["pointer", "i32", "u32"], result: "usize" },
  llama_state_seq_get_data_ext: {
    parameters: ["pointer", "buffer", "usize", "i32", "u32"],
    result: "usize",
  },
  llama_state_seq_set_data_ext: {
    parameters: ["pointer", "buffer", "usize", "i32", "u32"],
    result: "usize",
  },
  llama_vocab_type: { parameters: ["pointer"], result: "i32" },
  llama_vocab_n_tokens: { parameters: ["pointer"], result: "i32" },
  llama_vocab_bos: { parameters: ["pointer"], result: "i32" },
  llama_vocab_eos: { parameters: ["pointer"], result: "i32" },
  llama_vocab_get_add_bos: { parameters: ["pointer"], result: "bool" },
  llama_vocab_get_attr: { parameters: ["pointer", "i32"], result: "i32" },
  llama_vocab_is_eog: { parameters: ["pointer", "i32"], result: "bool" },
  llama_tokenize: {
    parameters: ["pointer", "buffer", "i32", "buffer", "i32", "bool", "bool"],
    result: "i32",
  },
  llama_token_to_piece: {
    parameters: ["pointer", "i32", "buffer", "i32", "i32", "bool"],
    result: "i32",
  },
} as const;

/** These block, so only a decoder's thread calls them. */
export const DECODE_FUNCTIONS = {
  llama_decode: { parameters: ["pointer", BATCH.ffi], result: "i32" },
  llama_synchronize: { parameters: ["pointer"], result: "void" },
} as const;

export const REGISTRY_FUNCTIONS = {
  ggml_backend_load: { parameters: ["buffer"], result: "pointer" },
  ggml_backend_load_all_from_path: { parameters: ["buffer"], result: "void" },
  ggml_backend_reg_by_name: { parameters: ["buffer"], result: "pointer" },
  ggml_backend_dev_count: { parameters: [], result: "usize" },
  ggml_backend_dev_get: { parameters: ["usize"], result: "pointer" },
} as const;

export const BASE_FUNCTIONS = {
  ggml_blck_size: { parameters: ["i32"], result: "i64" },
  ggml_type_size: { parameters: ["i32"], result: "usize" },
  ggml_get_type_traits: { parameters: ["i32"], result: "pointer" },
  ggml_get_name: { parameters: ["pointer"], result: "pointer" },
  ggml_get_data: { parameters: ["pointer"], result: "pointer" },
  ggml_op_name: { parameters: ["i32"], result: "pointer" },
  ggml_quantize_chunk: {
    parameters: ["i32", "buffer", "buffer", "i64", "i64", "i64", "buffer"],
    result: "usize",
    nonblocking: true,
  },
  ggml_threadpool_params_init: { parameters: ["buffer", "i32"], result: "void" },
  ggml_backend_reg_name: { parameters: ["pointer"], result: "pointer" },
  ggml_backend_reg_get_proc_address: { parameters: ["pointer", "buffer"], result: "pointer" },
  ggml_backend_dev_backend_reg: { parameters: ["pointer"], result: "pointer" },
  ggml_backend_dev_description: { parameters: ["pointer"], result: "pointer" },
  ggml_backend_dev_type: { parameters: ["pointer"], result: "i32" },
  ggml_backend_dev_memory: { parameters: ["pointer", "buffer", "buffer"], result: "void" },
} as const;
