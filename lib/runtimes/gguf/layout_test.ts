import assert from "node:assert/strict";
import { join } from "node:path";
import * as fc from "fast-check";
import { bytesOf } from "../../base/files.ts";
import { tempFolder } from "../../base/testing.ts";
import { logProbabilities, normalized } from "../../compress/testing.ts";
import { shapeFromConfig } from "../../model/config.ts";
import { TINY_CONFIGS } from "../../model/testing.ts";
import { elementCount } from "../../model/transformer.ts";
import { prefill } from "../engine.ts";
import { loadGguf } from "../llama_cpp/engine.ts";
import { assertClose } from "../suite.ts";
import { encodeHeader } from "./encode.ts";
import { openGguf } from "./file.ts";
import { GGUF_FORMAT } from "./format.ts";
import { alignUp } from "./header.ts";
import { readLayout } from "./layout.ts";
import { plainGguf, SAMPLE_SPLITS, tinyGguf, variedCheckpoint } from "./testing.ts";
import { ggmlType } from "./types.ts";
import { vocabularyMetadata } from "./vocabulary.ts";

const TOKENS = Array.from({ length: 40 }, (_, i) => i * 37 % 300);

const bytesIn = ({ path, offset }, length) =>
  Deno.readFileSync(path).slice(offset, offset + length);
const ramp = (length, from, step) => Float32Array.from({ length }, (_, i) => from + step * (i % 9));

/** A tiny f32 file as another tool might write it. `edit` changes the map of its tensors. */
async function editedGguf(folder, name, keys, edit = () => {}) {
  const file = openGguf(await tinyGguf(folder, name));
  const tensors = new Map(file.tensors.map((tensor) => [
    tensor.name,
    { dims: tensor.dims, values: new Float32Array(bytesIn(tensor, tensor.bytes).buffer) },
  ]));
  edit(tensors);
  const metadata = await vocabularyMetadata(join(folder, `tiny-${name}`), 320);
  const added = Object.entries(keys).map(([key, value]) => [`${file.architecture}.${key}`, value]);
  for (const [key, value] of [...file.metadata, ...added]) {
    const isFloat = /epsilon|freq_base|factor|scale|capping/.test(key);
    const type = { string: "string", boolean: "bool" }[typeof value] ?? (isFloat ? "f32" : "u32");
    if (!key.startsWith("tokenizer.")) metadata[key] = [type, value];
  }
  const infos = [...tensors].map(([name, { values, dims = [values.length] }]) => (
    { name, dims, type: ggmlType("F32"), bytes: 4 * elementCount({ dims }) }
  ));
  const data = [...tensors.values()].flatMap(({ values }) => [
    bytesOf(values),
    new Uint8Array(alignUp(values.byteLength, 32) - values.byteLength),
  ]);
  const path = join(folder, "edited.gguf");
  await Deno.writeFile(path, await new Blob([encodeHeader(metadata, infos), ...data]).bytes());
  return path;
}

async function onLlamaCpp(path, settings = {}) {
  await using model = await loadGguf(path, { threads: 1, ...settings });
  return normalized(await prefill(model.engine, 0, TOKENS));
}

/** By calibration's forward pass, from nothing but the file's layout. */
async function byLayout(path) {
  const { layout: { shape }, places } = readLayout(openGguf(path));
  const read = (name) => {
    const place = places.get(name);
    const stored = new Float32Array(bytesIn(place, place.rows * place.rowBytes).buffer);
    const columns = place.rowBytes / 4;
    return stored.map((_, at) =>
      stored[place.storedRow(at / columns | 0) * columns + at % columns]
    );
  };
  return (await logProbabilities({ shape, read }, TOKENS)).values.subarray(-shape.vocabSize);
}

function withBiasesAndFusedQkv(tensors) {
  for (const block of ["blk.0", "blk.1"]) {
    const parts = ["q", "k", "v"].map((part) => `${block}.attn_${part}.weight`);
    const values = Float32Array.from(parts.flatMap((name) => [...tensors.get(name).values]));
    parts.forEach((name) => tensors.delete(name));
    tensors.set(`${block}.attn_qkv.weight`, { dims: [128, 64], values });
    for (const [module, rows] of Object.entries({ attn_qkv: 128, attn_output: 64, ffn_up: 192 })) {
      tensors.set(`${block}.${module}.bias`, { values: ramp(rows, -0.4, 0.1) });
    }
  }
}

Deno.test("a file's layout computes what llama.cpp does, whatever tool wrote it", async () => {
  const yarn = { "rope.scaling.type": "yarn", "rope.scaling.original_context_length": 48 };
  const longRope = (tensors) =>
    tensors.set("rope_factors_long.weight", { values: ramp(8, 2, 1) })
      .set("rope_factors_short.weight", { values: ramp(8, 1, 0.1) });
  for (
    const [name, keys, edit] of [
      ["gpt2", {}],
      ["llama", { "rope.scale_linear": 3 }, withBiasesAndFusedQkv],
      ["llama3", { ...yarn, "rope.scaling.factor": 2, "rope.scaling.attn_factor": 0.8 }],
      [
        "llama",
        { "rope.scaling.type": "longrope", "rope.scaling.original_context_length": 16 },
        longRope,
      ],
      ["qwen3_moe", { "rope.scaling.type": "none", "rope.scaling.factor": 4 }],
      ["gemma3", { ...yarn, "attention.sliding_window_pattern": 3, "rope.dimension_count": 16 }],
      ["phi3", {}],
      ["smollm3", {}],
    ]
  ) {
    await using folder = await tempFolder();
    const path = await editedGguf(folder.path, name, keys, edit);
    assertClose(await byLayout(path), await onLlamaCpp(path), 5e-3);
  }
});

Deno.test("a file whose arithmetic no layout can state gets the reason instead", async () => {
  await using folder = await tempFolder();
  const extra = (name, length) => (tensors) => tensors.set(name, { values: ramp(length, 0, 1) });
  for (
    const [name, keys, edit, reason] of [
      ["qwen2", {}, extra("output.bias", 320), /extra tensor output\.bias/],
      ["llama", {}, extra("blk.1.ffn_up.scale", 1), /extra tensor blk\.1\.ffn_up\.scale/],
      ["llama", {}, extra("blk.0.ffn_up.bias", 192), /lacks blk\.1\.ffn_up\.bias/],
      ["llama", {}, extra("rope_freqs.weight", 8), /not 8 positive numbers/],
      ["llama", { "expert_count": 8 }, undefined, /llama\.expert_count is 8/],
      ["llama", { "attention.causal": false }, undefined, /causal is false/],
      ["llama", { "feed_forward_length": 64 }, undefined, /is \[192,64\], where .* \[64,64\]/],
      ["gemma3", { "final_logit_softcapping": 30 }, undefined, /softcapping is 30/],
    ]
  ) {
    const reading = readLayout(openGguf(await editedGguf(folder.path, name, keys, edit)));
    assert.match(reading.reason, reason);
    assert.equal(reading.layout, undefined);
  }
});

Deno.test("any value of a key gives a reason, or places that lie within their tensors", async () => {
  await using folder = await tempFolder();
  const files = [openGguf(SAMPLE_SPLITS[0])];
  for (const name of ["gemma3", "phi3", "qwen3_moe", "qwen3_5", "gemma4", "lfm2", "granite"]) {
    files.push(openGguf(await tinyGguf(folder.path, name)));
  }
  const values = fc.oneof(
    fc.nat(70),
    fc.constantFrom(undefined, -1, 0.5, 2 ** 32, Infinity, "x", true, { length: 2000 }),
    fc.array(fc.nat(8)).map((items) => ({ length: items.length, items })),
  );
  const property = fc.property(fc.constantFrom(...files), fc.nat(), values, (file, pick, value) => {
    const keys = [...file.metadata.keys()].filter((key) => key.startsWith(file.architecture));
    const metadata = new Map(file.metadata).set(keys[pick % keys.length], value);
    const { places, reason } = readLayout({ ...file, metadata });
    assert.ok(places ?? reason);
    for (const { path, offset, rows, rowBytes } of places?.values() ?? []) {
      const end = offset + rows * rowBytes;
      assert.ok(
        file.tensors.some((t) =>
          t.path === path && t.offset <= offset && end <= t.offset + t.bytes
        ),
      );
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 1000 });
});

Deno.test("a model that llama.cpp would compute otherwise is refused", () => {
  const [full, sliding] = ["full_attention", "sliding_attention"];
  for (
    const [name, changes, reason] of [
      ["smollm3", { no_rope_layers: [1, 0, 1, 1] }, /smollm3 loader .* rotation as layer 1's/],
      ["gemma3", { layer_types: [full, sliding, sliding] }, /window as layer 1's/],
      ["qwen2", { rope_scaling: TINY_CONFIGS.llama3.rope_scaling }, /rope scaling/],
      [
        "yarn",
        { rope_scaling: { ...TINY_CONFIGS.yarn.rope_scaling, beta_slow: 4 } },
        /rope scaling/,
      ],
    ]
  ) {
    assert.match(
      GGUF_FORMAT.whyNot(shapeFromConfig({ ...TINY_CONFIGS[name], ...changes }, "m")),
      reason,
    );
  }
});

Deno.test("LongRoPE's factors follow the context of one sequence, however many there are", async () => {
  await using folder = await tempFolder();
  const checkpoint = await variedCheckpoint(folder.path, "phi3", {
    original_max_position_embeddings: 64,
  });
  const path = await plainGguf(checkpoint, folder.path);
  const short = await byLayout(path);
  assertClose(await onLlamaCpp(path, { context_tokens: 64, sequences: 8 }), short, 1e-3);
  const long = await onLlamaCpp(path, { context_tokens: 65 });
  assert.throws(() => assertClose(long, short, 0.05));
});
