import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { join } from "node:path";
import { bytesOf } from "../../base/files.ts";
import { tempFolder } from "../../base/testing.ts";
import { tinyReference } from "../../model/testing.ts";
import { prefill } from "../engine.ts";
import { loadGguf } from "../llama_cpp/engine.ts";
import { loadNative } from "../native/load.ts";
import { assertClose } from "../suite.ts";
import { encodeHeader } from "./encode.ts";
import { openGguf } from "./file.ts";
import { alignUp } from "./header.ts";
import converted from "./testdata/converted.json" with { type: "json" };
import { tinyGguf } from "./testing.ts";
import { vocabularyMetadata } from "./vocabulary.ts";

/** Lathe states the arithmetic of these in other keys than the converter does. */
const OTHER_KEYS = ["qwen3_5", "gemma4", "lfm2", "ministral3", "granite", "olmo3"];

/** The bytes of the converter's tensors, which must be those of Lathe's file. */
function convertedTensors(name, file) {
  const { tensors, values } = converted[name];
  assert.equal(file.tensors.length, Object.keys(tensors).length);
  const whole = Deno.readFileSync(file.paths[0]);
  return file.tensors.map((tensor) => {
    const own = whole.slice(tensor.offset, tensor.offset + tensor.bytes);
    if (values[tensor.name]) {
      assertClose(new Float32Array(own.buffer), values[tensor.name], 1e-7);
      return bytesOf(Float32Array.from(values[tensor.name]));
    }
    // The converter drops Gemma's own scale of attention, which Lathe folds into this norm.
    if (name === "gemma3" && tensor.name.includes("attn_q_norm")) return own;
    const hash = createHash("sha256").update(own).digest("hex");
    assert.deepEqual([tensor.dims, hash.slice(0, 8)], tensors[tensor.name], tensor.name);
    return own;
  });
}

for (const [name, { architecture, metadata, types }] of Object.entries(converted)) {
  Deno.test(`llama.cpp's converter writes ${name} as Lathe does, or to the same effect`, async () => {
    await using folder = await tempFolder();
    const file = openGguf(await tinyGguf(folder.path, name));
    assert.equal(file.architecture, architecture);
    const data = convertedTensors(name, file);
    if (!OTHER_KEYS.includes(name)) {
      for (const [key, value] of Object.entries(metadata)) {
        assert.equal(file.metadata.get(`${architecture}.${key}`), value, key);
      }
      return;
    }
    const keys = Object.entries(metadata)
      .map(([key, value]) => [`${architecture}.${key}`, [types[key], value]]);
    const header = encodeHeader({
      "general.architecture": ["string", architecture],
      ...Object.fromEntries(keys),
      ...await vocabularyMetadata(join(folder.path, `tiny-${name}`), 320),
    }, file.tensors);
    const padded = data.flatMap((
      own,
    ) => [own, new Uint8Array(alignUp(own.length, 32) - own.length)]);
    const path = join(folder.path, "converted.gguf");
    await Deno.writeFile(path, await new Blob([header, ...padded]).bytes());
    const { tokens, logits } = await tinyReference(name);
    // ggml takes GELU from a table in f16.
    const rounding = name === "gemma4" ? 0.02 : 1e-3;
    for (const [load, tolerance] of [[loadNative, 1e-4], [loadGguf, rounding]]) {
      await using model = await load(path, { threads: 1 });
      assertClose(await prefill(model.engine, 0, tokens), logits[tokens.length - 1], tolerance);
    }
  });
}
