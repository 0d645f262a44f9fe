// Has a C compiler hold abi.ts against the headers of the pinned llama.cpp.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { tempFolder } from "../../base/testing.ts";
import { POOLING } from "../encoder_engine.ts";
import { GGML_TYPES } from "../gguf/types.ts";
import * as abi from "./abi.ts";
import { checkOutLlamaCpp } from "./source_testing.ts";

/** Each with its name in C, and the bytes before its first field. */
const STRUCTS = [
  [abi.MODEL_PARAMS, "llama_model_params", 0],
  [abi.CONTEXT_PARAMS, "llama_context_params", 0],
  [abi.QUANTIZE_PARAMS, "llama_model_quantize_params", 0],
  [abi.BATCH, "llama_batch", 0],
  [abi.THREADPOOL_PARAMS, "ggml_threadpool_params", abi.CORE_MASK_BYTES],
];
const VALUES = {
  "offsetof(struct ggml_type_traits, to_float)": abi.TO_FLOAT_OFFSET,
  "sizeof(struct llama_model_kv_override)": abi.KV_OVERRIDE.bytes,
  "offsetof(struct llama_model_kv_override, key)": abi.KV_OVERRIDE.key,
  "offsetof(struct llama_model_kv_override, val_i64)": abi.KV_OVERRIDE.value,
  "LLAMA_KV_OVERRIDE_TYPE_INT": abi.KV_OVERRIDE_TAGS.number,
  "LLAMA_KV_OVERRIDE_TYPE_BOOL": abi.KV_OVERRIDE_TAGS.boolean,
  "LLAMA_KV_OVERRIDE_TYPE_STR": abi.KV_OVERRIDE_TAGS.string,
  "GGML_MAX_SRC": abi.TENSOR_SOURCES,
  "GGML_MAX_N_THREADS": abi.MAX_THREADS,
  "GGML_TYPE_COUNT": abi.TYPE_COUNT,
  "GGML_BACKEND_DEVICE_TYPE_GPU": abi.DEVICE_TYPE.discrete,
  "GGML_BACKEND_DEVICE_TYPE_IGPU": abi.DEVICE_TYPE.integrated,
  "LLAMA_LOAD_MODE_AUTO": abi.LOAD_MODE.auto,
  "LLAMA_LOAD_MODE_NONE": abi.LOAD_MODE.read,
  "LLAMA_FLASH_ATTN_TYPE_AUTO": abi.FLASH_ATTENTION.auto,
  "LLAMA_FLASH_ATTN_TYPE_DISABLED": abi.FLASH_ATTENTION.off,
  "LLAMA_FLASH_ATTN_TYPE_ENABLED": abi.FLASH_ATTENTION.on,
  "LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY": abi.PARTIAL_STATE,
  "LLAMA_TOKEN_ATTR_UNKNOWN": abi.TOKEN_ATTRIBUTE.unknown,
  "LLAMA_TOKEN_ATTR_UNUSED": abi.TOKEN_ATTRIBUTE.unused,
  "LLAMA_TOKEN_ATTR_CONTROL": abi.TOKEN_ATTRIBUTE.control,
  "LLAMA_TOKEN_ATTR_USER_DEFINED": abi.TOKEN_ATTRIBUTE.userDefined,
  "LLAMA_POOLING_TYPE_NONE": POOLING.none,
  "LLAMA_POOLING_TYPE_MEAN": POOLING.mean,
  "LLAMA_POOLING_TYPE_CLS": POOLING.cls,
  "LLAMA_POOLING_TYPE_LAST": POOLING.lasttoken,
};
const FUNCTIONS = {
  ...abi.LLAMA_FUNCTIONS,
  ...abi.DECODE_FUNCTIONS,
  ...abi.REGISTRY_FUNCTIONS,
  ...abi.BASE_FUNCTIONS,
};

const holds = (claim: string) => `_Static_assert(${claim}, "${claim}");`;

/** That a C expression has the size and the kind of an FFI type. */
function isOfType(value: string, type): string {
  const struct = STRUCTS.find(([{ ffi }]) => ffi === type);
  if (struct) return holds(`__builtin_types_compatible_p(typeof(${value}), struct ${struct[1]})`);
  const like = { pointer: "void *", buffer: "void *", f32: "float" }[type];
  const bytes = { bool: 1, u8: 1, i32: 4, u32: 4, f32: 4 }[type] ?? 8;
  const kind = (of: string) => `__builtin_classify_type(${of})`;
  return holds(`sizeof(${value}) == ${bytes} && ${kind(value)} == ${kind(`(${like ?? "int"}) 0`)}`);
}

Deno.test("abi.ts agrees with llama.cpp's headers", async (t) => {
  await using folder = await tempFolder();
  checkOutLlamaCpp(folder.path, "include", "ggml/include");
  const cc = (flag: string, lines: string[] = []) =>
    spawnSync("cc", [flag, "-Iinclude", "-Iggml/include", "-xc", "-"], {
      cwd: folder.path,
      input: ['#include "llama.h"', ...lines].join("\n"),
      encoding: "utf8",
    });
  const compiles = (lines: string[]) => {
    const { status, stderr } = cc("-fsyntax-only", lines);
    assert.equal(status, 0, stderr);
  };

  await t.step("in every field of every struct", () => {
    compiles(STRUCTS.flatMap(([{ byteLength, fields, offsets }, name, start]) => [
      holds(`sizeof(struct ${name}) == ${start + byteLength}`),
      ...Object.keys(fields).flatMap((field) => [
        holds(`offsetof(struct ${name}, ${field}) == ${start + offsets[field]}`),
        isOfType(`((struct ${name} *) 0)->${field}`, fields[field]),
      ]),
    ]));
  });

  await t.step("in every offset and constant", () => {
    compiles([
      ...Object.entries(VALUES).map(([name, value]) => `${name} == ${value}`),
      ...Object.entries(abi.TENSOR_OFFSETS)
        .map(([field, offset]) => `offsetof(struct ggml_tensor, ${field}) == ${offset}`),
      ...GGML_TYPES.map(({ name, id }) => `GGML_TYPE_${name} == ${id}`),
    ].map(holds));
  });

  await t.step("in every function's parameters and result", () => {
    const { stdout: header } = cc("-E");
    const called = Object.entries(FUNCTIONS).filter(([, symbol]) => "parameters" in symbol);
    compiles(called.flatMap(([name, { parameters, result }]) => {
      const list = new RegExp(String.raw`\b${name}\s*\(([^)]*)\)`).exec(header)![1];
      const declared = list.trim() === "void" ? [] : list.split(",");
      assert.equal(declared.length, parameters.length, name);
      const names = declared.map((each) => /(\w+)\s*$/.exec(each)![1]);
      return [
        `void check_${name}(${list}) {`,
        ...names.map((each, at) => isOfType(each, parameters[at])),
        result === "void" ? "" : isOfType(`${name}(${names})`, result),
        "}",
      ];
    }));
  });
});
