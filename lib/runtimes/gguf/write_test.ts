import { GGMLQuantizationType, gguf } from "@huggingface/gguf";
import * as fc from "fast-check";
import assert from "node:assert/strict";
import { join } from "node:path";
import { tempFolder } from "../../base/testing.ts";
import { prefill } from "../engine.ts";
import { assertClose } from "../suite.ts";
import { openCheckpoint } from "../../model/checkpoint.ts";
import { tinyCheckpoint } from "../../model/testing.ts";
import { parameterCount, tensorSpecs } from "../../model/transformer.ts";
import { describeGguf } from "./describe.ts";
import { loadGguf } from "../llama_cpp/engine.ts";
import { GGUF_FORMAT, weightType } from "./format.ts";
import { native } from "../llama_cpp/native.ts";
import { pack } from "./pack.ts";
import { quantize } from "../llama_cpp/quantize.ts";
import { requantizeGguf } from "../llama_cpp/requantize.ts";
import { plainGguf, tinyGguf, variedCheckpoint } from "./testing.ts";
import { GGML_TYPES, ggmlType } from "./types.ts";

const TOKENS = [5, 17, 300, 42, 9, 250, 77];

async function logitsOf(path) {
  await using model = await loadGguf(path, { threads: 1 });
  return (await prefill(model.engine, 0, TOKENS)).slice();
}

/** As someone else's parser reads them. */
async function tensorsOf(path) {
  const { tensorInfos } = await gguf(path, { allowLocalFile: true });
  return Object.fromEntries(
    tensorInfos.map(({ name, dtype, shape }) => [name, `${GGMLQuantizationType[dtype]} ${shape}`]),
  );
}

Deno.test("the table of tensor types is ggml's", () => {
  for (const { name, id, blockSize, blockBytes } of GGML_TYPES) {
    assert.deepEqual(
      [native().ggml_blck_size(id), native().ggml_type_size(id)].map(Number),
      [blockSize, blockBytes],
      name,
    );
  }
});

for (
  const [name, changes] of [
    ["gpt2", { n_embd: 256, n_layer: 3, n_inner: 96 }],
    ["llama3", { hidden_size: 256, intermediate_size: 40, num_key_value_heads: 1 }],
    ["qwen3_moe", { hidden_size: 256, num_experts: 8, num_hidden_layers: 1 }],
    ["qwen2", { hidden_size: 32, intermediate_size: 256, num_hidden_layers: 17 }],
    ["qwen3_5", { hidden_size: 256, intermediate_size: 256 }],
  ] as const
) {
  Deno.test(`every precision of ${name} has the tensor types that llama.cpp would choose`, async () => {
    await using folder = await tempFolder();
    const checkpoint = await variedCheckpoint(folder.path, name, changes);
    // Equal values quantize at once, and the choice does not depend on the values.
    const read = (tensor) => checkpoint.read(tensor).fill(-1e-30);
    const exact = await plainGguf(checkpoint, folder.path, "f32", { read });
    for (const precision of GGUF_FORMAT.precisions.slice(1)) {
      const theirs = join(folder.path, "theirs.gguf");
      await requantizeGguf(exact, theirs, precision);
      const ours = await plainGguf(checkpoint, folder.path, precision, { read });
      assert.deepEqual(await tensorsOf(ours), await tensorsOf(theirs), precision);
      assert.ok(Deno.statSync(ours).size <= Deno.statSync(theirs).size);
    }
  });
}

Deno.test("a K-quant computes what llama.cpp's own conversion does, and heeds importance", async () => {
  await using folder = await tempFolder();
  const checkpoint = await variedCheckpoint(folder.path, "llama", { hidden_size: 256 });
  const exact = await plainGguf(checkpoint, folder.path);
  const theirs = join(folder.path, "theirs.gguf");
  await requantizeGguf(exact, theirs, "q4_k_m");
  const plain = await logitsOf(await plainGguf(checkpoint, folder.path, "q4_k_m"));
  assert.deepEqual(plain, await logitsOf(theirs));
  const importance = ({ dims }) => Float32Array.from({ length: dims[1] }, (_, i) => 1 + i % 9);
  const weighted = await plainGguf(checkpoint, folder.path, "q4_k_m", { importance });
  assert.notDeepEqual(await logitsOf(weighted), plain);
  await assert.rejects(requantizeGguf(theirs, join(folder.path, "x"), "q2_k"), /is q4_k_m, and/);
});

Deno.test("pack() gives the bytes that ggml gives for values already on the grid", async () => {
  for (const type of ["Q4_0", "Q5_0", "Q8_0"].map(ggmlType)) {
    const { grid } = weightType(type.name);
    const top = 2 ** (grid.bits - 1);
    const rest = fc.array(fc.integer({ min: 1 - top, max: top - 1 }), {
      minLength: 31,
      maxLength: 31,
    });
    const block = fc.tuple(rest, fc.integer({ min: -8, max: 2 }), fc.constantFrom(1, -1));
    const property = fc.asyncProperty(fc.array(block, { minLength: 1 }), async (blocks) => {
      // ggml takes each scale from the block's extreme value.
      const extreme = grid.bits === 8 ? 127 : -top;
      const codes = Int8Array.from(blocks.flatMap(([others]) => [extreme, ...others]));
      const scales = Float32Array.from(
        blocks,
        ([, e, sign]) => 2 ** e * (grid.bits < 8 ? sign : 1),
      );
      const values = Float32Array.from(codes, (code, i) => code * scales[i >> 5]);
      assert.deepEqual(pack({ ...grid, codes, scales }, type), await quantize(values, 32, type));
    });
    await fc.assert(property, { seed: 1, numRuns: 30 });
  }
});

Deno.test("blocks are fused and permuted as plain weights are", async () => {
  for (const name of ["gpt2", "llama"] as const) {
    await using folder = await tempFolder();
    const checkpoint = await openCheckpoint(await tinyCheckpoint(folder.path, name));
    const asked = [];
    const blocks = (spec) => {
      asked.push(spec.name);
      const codes = Int8Array.from(checkpoint.read(spec.name), (x) => Math.round(x * 256));
      const scales = new Float32Array(codes.length / 32).fill(1 / 256);
      return Promise.resolve({ bits: 8, blockSize: 32, codes, scales });
    };
    const packed = await logitsOf(await plainGguf(checkpoint, folder.path, "q8", { blocks }));
    assertClose(packed, await logitsOf(await plainGguf(checkpoint, folder.path)), 0.15);
    const specs = tensorSpecs(checkpoint.shape);
    assert.deepEqual(asked, specs.map(({ name }) => name).filter((name) => asked.includes(name)));
  }
});

Deno.test("describeGguf() reads back the shape and types that were written", async () => {
  for (const name of ["gpt2", "llama3", "phi3", "qwen3_moe"]) {
    await using folder = await tempFolder();
    const { shape } = await openCheckpoint(await tinyCheckpoint(folder.path, name));
    const path = await tinyGguf(folder.path, name, "q5_k_m");
    const { precision, parameters, bytes, layout } = await describeGguf(path);
    assert.deepEqual(
      [precision, parameters, bytes],
      ["q5_k_m", parameterCount(shape), Deno.statSync(path).size],
    );
    assert.deepEqual(tensorSpecs(layout.shape), tensorSpecs(shape));
    for (const spec of tensorSpecs(shape)) {
      assert.deepEqual(layout.types[spec.name], GGUF_FORMAT.typeOf(shape, "q5_k_m", spec));
    }
  }
});

Deno.test("fewer heads load where prunesHeads() says, and are refused elsewhere", async () => {
  for (const name of ["llama", "qwen2", "qwen3"] as const) {
    await using folder = await tempFolder();
    const changes = { head_dim: 16, num_attention_heads: 2, num_key_value_heads: 1 };
    const checkpoint = await variedCheckpoint(folder.path, name, changes);
    const written = plainGguf(checkpoint, folder.path);
    if (!GGUF_FORMAT.prunesHeads(checkpoint.shape)) await assert.rejects(written, /needs heads/);
    else assert.ok((await logitsOf(await written)).every(Number.isFinite));
  }
});

Deno.test("linear rope scaling turns heads as the same divisors in rope_freqs do", async () => {
  await using folder = await tempFolder();
  const scaled = { rope_scaling: { rope_type: "linear", factor: 4 } };
  const checkpoint = await variedCheckpoint(folder.path, "llama", scaled);
  const { shape } = checkpoint;
  const withDivisors = async (frequencyDivisors) => {
    const changed = { ...shape, rope: { theta: shape.rope.theta, frequencyDivisors } };
    return logitsOf(await plainGguf(checkpoint, folder.path, "f32", { shape: changed }));
  };
  const linear = await withDivisors(shape.rope.frequencyDivisors);
  assertClose(linear, await withDivisors(shape.rope.frequencyDivisors.with(7, 4.0001)), 1e-3);
  const unscaled = await withDivisors(undefined);
  assert.throws(() => assertClose(linear, unscaled, 1e-2));
});
