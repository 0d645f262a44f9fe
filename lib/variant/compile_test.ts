import assert from "node:assert/strict";
import { cpSync, existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { isDeepStrictEqual } from "node:util";
import { homePath } from "../base/paths.ts";
import { runLathe, tempHome } from "../base/testing.ts";
import { Evaluator } from "../measure/quality.ts";
import { readRows } from "../measure/store.ts";
import { evaluate, serve } from "../mod.ts";
import { observations } from "../policy/features.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { listTensors, readTensor, writeSafetensors } from "../model/safetensors.ts";
import { prefill } from "../runtimes/engine.ts";
import { compile } from "./compile.ts";
import { loadVariant, resolveTarget } from "./target.ts";

const SHORT = { calibrationTokens: 2048 };
/** What the sample scored when it was stored. */
const SAMPLE_PERPLEXITY = 461.95;
const MIX_PERPLEXITY = 472.255;

for (
  const [name, runtime] of [["gpt2", "onnx"], ["qwen3", "onnx"], ["gpt2", "gguf"], [
    "llama",
    "gguf",
  ]]
) {
  Deno.test(`${name} on ${runtime}: more bits and calibration lose less, and pruning shrinks the file`, async () => {
    await using home = await tempHome();
    const model = await tinyCheckpoint(home.path, name);
    const evaluator = await Evaluator.open({
      baseline: await compile(model),
      maxTokens: 512,
      threads: 1,
    });
    const made = async (options) => {
      const variant = await compile(model, { runtime, ...SHORT, ...options });
      return { ...variant, ...await evaluator.evaluate(variant) };
    };
    const [q8, mix, q4] = [
      await made({ precision: "q8" }),
      await made({ precision: "bpw7" }),
      await made({ precision: "q4" }),
    ];
    const nearest = await made({
      precision: "q4",
      method: "nearest",
      calibrationTokens: undefined,
    });
    const pruned = await made({ precision: "q8", prune: 0.3 });
    assert.ok(
      q8.kl < 1e-3 && q8.kl < mix.kl && mix.kl < q4.kl && q4.kl < nearest.kl,
      JSON.stringify([q8.kl, mix.kl, q4.kl, nearest.kl]),
    );
    assert.ok(q8.bytes > mix.bytes && mix.bytes > q4.bytes);
    assert.ok(pruned.parameters < 0.85 * q8.parameters && pruned.bytes < 0.9 * q8.bytes);
    assert.ok(pruned.kl < 0.15, `${pruned.kl}`);
  });
}

Deno.test("variants are cached by content, and one that is moved still opens", async () => {
  await using home = await tempHome();
  const options = { runtime: "onnx", precision: "q4", method: "quick" };
  const first = await compile(await tinyCheckpoint(join(home.path, "a")), options);
  const writtenMs = statSync(first.path).mtimeMs;
  const second = await compile(await tinyCheckpoint(join(home.path, "b")), options);
  assert.deepEqual([second.path, statSync(second.path).mtimeMs], [first.path, writtenMs]);
  assert.notEqual(
    (await compile(join(home.path, "a", "tiny-gpt2"), { ...options, method: "nearest" })).id,
    first.id,
  );
  cpSync(first.path, join(home.path, "moved"), { recursive: true });
  assert.equal((await resolveTarget(join(home.path, "moved"))).id, first.id);
});

Deno.test("a variant stored in format 1 still runs, and a newer format is refused by name", async () => {
  await using home = await tempHome();
  const sample = fileURLToPath(new URL("testdata/variant_v1", import.meta.url));
  const { perplexity } = await (await Evaluator.open({ maxTokens: 256, threads: 1 })).evaluate(
    await resolveTarget(sample),
  );
  assert.ok(Math.abs(perplexity / SAMPLE_PERPLEXITY - 1) < 0.01, `${perplexity}`);
  await Deno.writeTextFile(join(home.path, "variant.json"), '{"format": 3}');
  await assert.rejects(resolveTarget(home.path), /variant format 3.*upgrade Lathe/);
});

for (const runtime of [undefined, "onnx"]) {
  Deno.test(`--max-size on ${runtime ?? "the default runtime"} fits, and more room loses less`, async () => {
    await using home = await tempHome();
    const model = await tinyCheckpoint(home.path, "llama");
    const options = { runtime, calibrationTokens: 512 };
    const least = await compile(model, {
      runtime: runtime ?? "gguf",
      precision: "q4",
      method: "nearest",
    });
    const evaluator = await Evaluator.open({
      baseline: await compile(model),
      maxTokens: 256,
      threads: 1,
    });
    const kls = [];
    let differs = false;
    for (const maxSize of [1.25 * least.bytes + 30_000, 1.8 * least.bytes + 30_000]) {
      const variant = await compile(model, { ...options, maxSize });
      assert.ok(variant.bytes <= maxSize && variant.runtime === least.runtime);
      const unweighed = await compile(model, { runtime, maxSize, method: "quick" });
      differs ||= !isDeepStrictEqual(variant.layout.types, unweighed.layout.types);
      kls.push((await evaluator.evaluate(variant)).kl);
    }
    assert.ok(kls[1] < kls[0], `${kls}`);
    assert.ok(differs, "Calibration had no say in the types");
    await assert.rejects(
      compile(model, { ...options, maxSize: 1000 }),
      /smallest .* raise --max-size/,
    );
    await assert.rejects(compile(model, { precision: "q4", maxSize: 1e9 }), /no --precision/);
  });
}

/** Stores a checkpoint again in another type. */
function restore(model, dtype) {
  const path = join(model, "model.safetensors");
  const tensors = listTensors(path).map((tensor) => {
    const values = readTensor(tensor);
    return { ...tensor, values: () => values };
  });
  writeSafetensors(path, tensors, dtype);
}

Deno.test("with no flags a model is GGUF in its own float type, and computes what f32 does", async () => {
  await using home = await tempHome();
  const logits = async (variant) => {
    await using model = await loadVariant(variant, { threads: 1 });
    return (await prefill(model.engine, 0, [5, 9, 2, 7, 7, 30])).slice();
  };
  for (const [dtype, slack] of [["F32", 1e-4], ["BF16", 1e-4], ["F16", 5e-3]]) {
    const model = await tinyCheckpoint(join(home.path, dtype), "llama");
    restore(model, dtype);
    const variant = await resolveTarget(model);
    const { runtime, precision, method, id } = variant;
    assert.deepEqual([runtime, precision, method], ["gguf", dtype.toLowerCase(), "exact"]);
    assert.equal((await compile(model)).id, id);
    const [own, exact] = [
      await logits(variant),
      await logits(await compile(model, { runtime: "onnx" })),
    ];
    assert.ok(own.every((logit, i) => Math.abs(logit - exact[i]) < slack), dtype);
    const precisionWith = async (settings) => (await resolveTarget(model, settings)).precision;
    assert.equal(await precisionWith({ engine: "llama.cpp" }), "f32");
    assert.equal(await precisionWith({ gpu_layers: "all" }), precision);
    const halved = await compile(model, { precision: "f16" });
    assert.equal(halved.method, dtype === "F16" ? "exact" : "nearest");
  }
});

Deno.test("a precision names its format, and ONNX takes what GGUF cannot hold", async () => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "gpt2");
  const runtimeOf = async (options) =>
    (await compile(model, { method: "quick", ...options })).runtime;
  assert.equal(await runtimeOf({ precision: "Q4_K_M" }), "gguf");
  assert.equal(await runtimeOf({ precision: "q8" }), "gguf");
  assert.equal(await runtimeOf({ precision: "q4_b128" }), "onnx");
  assert.equal((await resolveTarget(model, { engine: "onnxruntime" })).runtime, "onnx");
  const sliding = await tinyCheckpoint(home.path, "mistral");
  assert.equal((await resolveTarget(sliding)).runtime, "onnx");
  for (const settings of [{ context_tokens: 4 }, { gpu_layers: "all" }]) {
    assert.equal((await resolveTarget(sliding, settings)).runtime, "gguf");
  }
  const path = join(model, "tokenizer.json");
  const tokenizer = JSON.parse(Deno.readTextFileSync(path));
  Deno.writeTextFileSync(path, JSON.stringify({ ...tokenizer, normalizer: { type: "Lowercase" } }));
  assert.equal((await resolveTarget(model)).runtime, "onnx");
  await assert.rejects(runtimeOf({ runtime: "gguf" }), /cannot reproduce the normalizer/);
});

Deno.test("one recipe that gives other weights on another CPU has another id", async () => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "llama");
  const built = async (name, CC) => {
    const flags = ["--precision=q5", "--calibration-tokens=256", "--json"];
    const { stdout, stderr } = await runLathe(["compile", model, ...flags], {
      env: { LATHE_HOME: join(home.path, name), ...CC && { CC } },
    });
    assert.ok(stdout, stderr);
    const { id, path } = JSON.parse(stdout);
    return { id, bytes: Deno.readFileSync(path) };
  };
  const [first, again] = [await built("a"), await built("b")];
  assert.deepEqual(again, first);
  if (Deno.build.arch !== "x86_64") return;
  const other = await built("c", "cc -mno-avx");
  assert.notDeepEqual(other.bytes, first.bytes);
  assert.notEqual(other.id, first.id);
});

Deno.test("with no C compiler, calibration says what to install, and all else works", async () => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path, "llama");
  const run = (...args) => runLathe([...args, "--json"], { env: { CC: "no-such-compiler" } });
  for (const command of [["compile", "--precision=q4"], ["optimize", "--calibration-tokens=256"]]) {
    const { code, stderr } = await run(...command, model);
    assert.equal(code, 2, stderr);
    assert.match(stderr, /needs a C compiler.*no-such-compiler.*--method quick/);
  }
  assert.ok(
    !existsSync(homePath("variants")) || ![...Deno.readDirSync(homePath("variants"))].length,
  );
  for (const method of ["quick", "stock"]) {
    const { stdout, stderr } = await run("compile", model, "--precision=q5", `--method=${method}`);
    assert.ok(stdout, stderr);
    assert.equal(JSON.parse(stdout).method, method);
  }
});

Deno.test("a mix with a two-stage head, stored with int8 batches, still runs and scores as it did", async () => {
  await using _ = await tempHome();
  const sample = fileURLToPath(new URL("testdata/mix_v1", import.meta.url));
  const { perplexity } = await evaluate(sample, { max_tokens: 256 });
  assert.ok(Math.abs(perplexity / MIX_PERPLEXITY - 1) < 1e-3, `${perplexity}`);
  const server = await serve({ targets: [sample], port: 0 });
  try {
    const body = JSON.stringify({ prompt: "The end", max_tokens: 3, temperature: 0 });
    const headers = { "content-type": "application/json" };
    const reply = await fetch(`${server.url}/v1/completions`, { method: "POST", headers, body });
    assert.equal((await reply.json()).usage.completion_tokens, 3);
  } finally {
    await server.close();
  }
  const [row] = await readRows(join(sample, "..", "mix_v1.jsonl"));
  assert.deepEqual(row, JSON.parse(Deno.readTextFileSync(join(sample, "..", "mix_v1.jsonl"))));
  assert.deepEqual(observations([row]), []);
});
