import {
  BASE_FUNCTIONS,
  CONTEXT_PARAMS,
  CORE_MASK_BYTES,
  KV_OVERRIDE,
  KV_OVERRIDE_TAGS,
  LLAMA_FUNCTIONS,
  LOAD_MODE,
  MODEL_PARAMS,
  QUANTIZE_PARAMS,
  REGISTRY_FUNCTIONS,
  THREADPOOL_PARAMS,
  TYPE_COUNT,
} from "./abi.ts";
import { libraryFile, mainBuildFolder } from "./binaries.ts";
import { watchMappings } from "../../host/huge_pages.ts";
import { cString, pointerList, pointerTo } from "../../base/c_struct.ts";

export type Native = Deno.DynamicLibrary<
  typeof BASE_FUNCTIONS & typeof REGISTRY_FUNCTIONS & typeof LLAMA_FUNCTIONS
>["symbols"];

let loaded: Native | undefined;

/** llama.cpp, loaded on first use and kept. It logs only under `LATHE_DEBUG`. */
export function native(): Native {
  return loaded ??= openNative({ logs: Boolean(Deno.env.get("LATHE_DEBUG")) });
}

export function openNative({ logs }: { logs: boolean }): Native {
  const folder = mainBuildFolder();
  const lib = {
    ...Deno.dlopen(libraryFile(folder, "ggml-base"), BASE_FUNCTIONS).symbols,
    ...Deno.dlopen(libraryFile(folder, "ggml"), REGISTRY_FUNCTIONS).symbols,
    ...Deno.dlopen(libraryFile(folder, "llama"), LLAMA_FUNCTIONS).symbols,
  };
  checkLayouts(lib, folder);
  // The log belongs to the process, so a JavaScript callback would dangle once its worker ended.
  if (!logs) lib.llama_log_set(lib.llama_max_devices, null);
  const hasCpu = () => lib.ggml_backend_reg_by_name(cString("CPU")) !== null;
  if (!hasCpu()) lib.ggml_backend_load_all_from_path(cString(folder));
  if (!hasCpu()) throw new Error(`None of llama.cpp's builds in ${folder} runs on this CPU`);
  lib.llama_backend_init();
  return lib;
}

/** Known defaults at both ends of each struct show that its fields are where abi.ts says. */
function checkLayouts(lib: Native, folder: string): void {
  const sound = MODEL_PARAMS.holds(lib.llama_model_default_params(), {
    n_gpu_layers: -1,
    split_mode: 1,
    load_mode: -1,
    vocab_only: 0,
    use_extra_bufts: 1,
    no_alloc: 0,
  }) && CONTEXT_PARAMS.holds(lib.llama_context_default_params(), {
    n_ctx: 512,
    n_batch: 2048,
    n_seq_max: 1,
    flash_attn_type: -1,
    type_k: 1,
    type_v: 1,
    swa_full: 1,
    kv_unified: 0,
  }) && QUANTIZE_PARAMS.holds(lib.llama_model_quantize_default_params(), {
    output_tensor_type: TYPE_COUNT,
    allow_requantize: 0,
    quantize_output_tensor: 1,
  });
  if (!sound) throw new Error(`The llama.cpp in ${folder} is not the release that Lathe pins`);
}

export interface ModelOptions {
  /** None keeps all work on the CPU. */
  devices?: readonly Deno.PointerValue[];
  gpuLayers?: number;
  /** `vocabulary` reads nothing else, and `shapes` checks the tensors without reading them. */
  only?: "vocabulary" | "shapes";
  /** Leaves the weights in the file's pages, with no copy that is repacked for this CPU. */
  mapped?: boolean;
  /** Keeps a SentencePiece vocabulary from putting a space before the text. */
  noSpacePrefix?: boolean;
  /** In place of the file's `tokenizer.ggml.pre`. */
  preTokenizer?: string;
  /** In place of what the file says. */
  metadata?: Record<string, number>;
}

/** The collector cannot see that native code still reads these buffers. */
const inUse = new Set<unknown>();

/** Gives null where llama.cpp refuses the files. */
export async function loadModel(
  lib: Native,
  paths: readonly string[],
  { devices = [], gpuLayers = 0, only, mapped, noSpacePrefix, preTokenizer, metadata }:
    ModelOptions,
): Promise<Deno.PointerValue> {
  const names = paths.map(cString);
  const [nameList, deviceList] = [pointerList(names.map(pointerTo)), pointerList(devices)];
  const overrides = overrideList({
    ...metadata,
    ...preTokenizer && { "tokenizer.ggml.pre": preTokenizer },
    ...noSpacePrefix && { "tokenizer.ggml.add_space_prefix": false },
  });
  using allocated = only || mapped || gpuLayers ? undefined : onFirstProgress(watchMappings());
  const params = MODEL_PARAMS.fill({
    devices: pointerTo(deviceList),
    n_gpu_layers: gpuLayers,
    // A mapped file would stay resident beside the copy that is repacked for this CPU.
    load_mode: mapped || gpuLayers ? LOAD_MODE.auto : LOAD_MODE.read,
    use_extra_bufts: !mapped,
    progress_callback: allocated?.pointer ?? null,
    kv_overrides: pointerTo(overrides),
    vocab_only: only === "vocabulary",
    check_tensors: !only,
    no_alloc: only === "shapes",
  }, lib.llama_model_default_params());
  const buffers = [names, nameList, deviceList, overrides, params];
  inUse.add(buffers);
  try {
    return await lib.llama_model_load_from_splits(nameList, BigInt(paths.length), params);
  } finally {
    inUse.delete(buffers);
  }
}

/** llama.cpp first reports progress when it has allocated the weights and not yet touched them. */
function onFirstProgress(action: () => void): { pointer: Deno.PointerValue } & Disposable {
  let done = false;
  const signature = { parameters: ["f32", "pointer"], result: "bool" } as const;
  const callback = Deno.UnsafeCallback.threadSafe(signature, () => {
    if (!done) action();
    return done = true;
  });
  return { pointer: callback.pointer, [Symbol.dispose]: () => callback.close() };
}

/** A list of `llama_model_kv_override`, which an empty one ends. A number is an integer. */
function overrideList(values: Record<string, boolean | number | string>): Uint8Array {
  const { bytes: entryBytes, key: keyOffset, value: valueOffset } = KV_OVERRIDE;
  const bytes = new Uint8Array((Object.keys(values).length + 1) * entryBytes);
  Object.entries(values).forEach(([key, value], index) => {
    const at = index * entryBytes;
    bytes[at] = KV_OVERRIDE_TAGS[typeof value];
    bytes.set(cString(key), at + keyOffset);
    if (typeof value === "string") bytes.set(cString(value), at + valueOffset);
    else new DataView(bytes.buffer).setBigInt64(at + valueOffset, BigInt(value), true);
  });
  return bytes;
}

export function tokenize(
  lib: Native,
  vocab: Deno.PointerValue,
  text: string,
  parseSpecial: boolean,
  addSpecial = false,
): number[] {
  const bytes = new TextEncoder().encode(text);
  if (!bytes.length) return [];
  for (let room = bytes.length + 8;;) {
    const ids = new Int32Array(room);
    const count = lib.llama_tokenize(
      vocab,
      bytes,
      bytes.length,
      ids,
      room,
      addSpecial,
      parseSpecial,
    );
    if (count >= 0) return Array.from(ids.subarray(0, count));
    room = -count;
  }
}

/**
 * Idle threads spin for some 20 ms, which spans the gap between two steps. At ggml's default of 50
 * they would keep their cores from the next program for a tenth of a second.
 */
const POLL_LEVEL = 8;

/** Without one, ggml starts and joins its threads for every token. */
export function threadPool(lib: Native, threads: number): { pool: Deno.PointerValue } & Disposable {
  const cpu = lib.ggml_backend_reg_by_name(cString("CPU"));
  const find = <const F extends Deno.ForeignFunction>(name: string, signature: F) =>
    new Deno.UnsafeFnPointer(
      lib.ggml_backend_reg_get_proc_address(cpu, cString(name)) as Deno.PointerObject<F>,
      signature,
    );
  const params = new Uint8Array(CORE_MASK_BYTES + THREADPOOL_PARAMS.byteLength);
  lib.ggml_threadpool_params_init(params, threads);
  THREADPOOL_PARAMS.fill({ poll: POLL_LEVEL }, params.subarray(CORE_MASK_BYTES));
  const pool = find("ggml_threadpool_new", { parameters: ["buffer"], result: "pointer" })
    .call(params);
  const free = find("ggml_threadpool_free", { parameters: ["pointer"], result: "void" });
  return { pool, [Symbol.dispose]: () => free.call(pool) };
}
