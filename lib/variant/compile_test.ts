import assert from "node:assert/strict";
import { cpSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { homePath } from "../base/paths.ts";
import { runLathe, tempHome } from "../base/testing.ts";
import { Evaluator } from "../measure/quality.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { compile } from "./compile.ts";
import { resolveTarget } from "./target.ts";

const SHORT = { calibrationTokens: 2048 };
/** What the sample scored when it was stored. */
const SAMPLE_PERPLEXITY = 461.95;

for (
  const [name, runtime] of [["gpt2", "onnx"], ["llama", "onnx"], ["qwen3", "onnx"], [
    "gpt2",
    "gguf",
  ], ["llama", "gguf"]]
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
      await made({ precision: "mix50" }),
      await made({ precision: "q4" }),
    ];
    const nearest = await made({ precision: "q4", method: "nearest" });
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
  const options = { precision: "q4", method: "quick" };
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
  await Deno.writeTextFile(join(home.path, "variant.json"), '{"format": 2}');
  await assert.rejects(resolveTarget(home.path), /variant format 2.*upgrade Lathe/);
});

Deno.test("bad input to compile gets one line and exit code 2, and leaves no variant", async () => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path);
  await Deno.writeTextFile(join(home.path, "short.txt"), "Too short.");
  for (
    const [flags, pattern] of [
      [["--precision", "q7"], /no precision "q7"/],
      [["--prune", "20"], /--prune.*20% or 2000%/],
      [["--prune", "0.95"], /--prune must be from 0 to 0.9/],
      [
        ["--precision", "q4", "--calibration", "short.txt"],
        /Too little calibration text: short.txt/,
      ],
    ]
  ) {
    const { code, stdout, stderr } = await runLathe(["compile", model, "--json", ...flags], {
      cwd: home.path,
    });
    assert.deepEqual([code, stdout, stderr.trimEnd().split("\n").length], [2, "", 1], stderr);
    assert.match(stderr, pattern);
  }
  assert.deepEqual(readdirSync(homePath("variants")), []);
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
    for (const maxSize of [1.25 * least.bytes + 30_000, 1.8 * least.bytes + 30_000]) {
      const variant = await compile(model, { ...options, maxSize });
      assert.ok(variant.bytes <= maxSize && variant.runtime === least.runtime);
      kls.push((await evaluator.evaluate(variant)).kl);
    }
    assert.ok(kls[1] < kls[0], `${kls}`);
    await assert.rejects(
      compile(model, { ...options, maxSize: 1000 }),
      /smallest .* raise --max-size/,
    );
    await assert.rejects(compile(model, { precision: "q4", maxSize: 1e9 }), /no --precision/);
  });
}
