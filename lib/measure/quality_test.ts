import assert from "node:assert/strict";
import { join } from "node:path";
import { seededRandom } from "../base/random.ts";
import { tempHome } from "../base/testing.ts";
import { compile } from "../variant/compile.ts";
import { divergence } from "../compress/testing.ts";
import { openCheckpoint } from "../model/checkpoint.ts";
import { writeSyntheticCheckpoint } from "../model/synthetic.ts";
import { TINY_CONFIGS, tinyCheckpoint, tinyReference } from "../model/testing.ts";
import { evaluate } from "./quality.ts";
import { estimateLoss, estimateMean } from "./quality_summary.ts";

async function setUp(folder) {
  const reference = await tinyReference("gpt2");
  const text = join(folder, "text.txt");
  await Deno.writeTextFile(text, reference.text);
  const model = await tinyCheckpoint(folder);
  return { reference, model, variant: await compile(model), options: { text, threads: 1 } };
}

Deno.test("perplexity is Transformers', and every token but a window's first is scored", async () => {
  await using home = await tempHome();
  const { reference, variant, options } = await setUp(home.path);
  const { perplexity, tokens, perplexity_interval: [low, high] } = await evaluate(variant, options);
  assert.ok(Math.abs(perplexity / reference.perplexity - 1) < 1e-5);
  assert.ok(low < perplexity && perplexity < high);
  assert.equal(tokens, reference.tokens.length - 1);
  assert.equal((await evaluate(variant, { ...options, window: 16, maxTokens: 49 })).tokens, 45);
  await assert.rejects(evaluate(variant, { ...options, maxTokens: 5 }), /Too little text/);
  await assert.rejects(evaluate(variant, { ...options, window: 257 }), /context of 256/);
});

Deno.test("KL and loss against a baseline agree with plain sums", async () => {
  await using home = await tempHome();
  const { reference, model, variant, options } = await setUp(home.path);
  const other = await tinyCheckpoint(home.path, "llama");
  const quality = await evaluate(await compile(other), { ...options, baseline: variant });
  const expected = await divergence(
    await openCheckpoint(model),
    await openCheckpoint(other),
    reference.tokens.slice(0, -1),
  );
  assert.ok(Math.abs(quality.kl / expected - 1) < 1e-3);
  assert.ok(
    Math.abs(
      1 + quality.quality_loss - (await tinyReference("llama")).perplexity / reference.perplexity,
    ) < 1e-4,
  );
  const same = await evaluate(await compile(model, { runtime: "gguf" }), {
    ...options,
    baseline: variant,
  });
  assert.ok(same.kl < 1e-4 && same.top1_agreement > 0.95 && quality.top1_agreement < 0.5);
});

Deno.test("another tokenizer is compared per byte, and gets no KL", async () => {
  await using home = await tempHome();
  const { variant, options } = await setUp(home.path);
  await writeSyntheticCheckpoint(join(home.path, "wide"), {
    ...TINY_CONFIGS.gpt2,
    vocab_size: 1200,
  });
  const quality = await evaluate(await compile(join(home.path, "wide")), {
    ...options,
    baseline: variant,
  });
  assert.ok(quality.kl === undefined && Number.isFinite(quality.quality_loss));
  // Two nats a byte in tokens of one byte, against the same and then more in tokens of two.
  const text = (bytes, nats) => ({
    losses: new Array(60 / bytes).fill(bytes * nats),
    spans: Array.from({ length: 60 / bytes }, (_, i) => [bytes * (i + 1), bytes * (i + 2)]),
  });
  assert.equal(estimateLoss(text(1, 2), text(2, 2)).value, 0);
  assert.ok(Math.abs(estimateLoss(text(1, 2), text(2, 2.1)).value - Math.expm1(0.1)) < 1e-9);
});

Deno.test("intervals cover the true mean 19 times in 20, though neighbours are correlated", () => {
  const random = seededRandom(3);
  const covered = Array.from({ length: 1000 }, () => {
    let state = 0;
    const { interval: [low, high] } = estimateMean(
      Array.from({ length: 1024 }, () => state = 0.7 * state + random() - 0.5),
    );
    return low < 0 && 0 < high;
  }).filter(Boolean).length;
  assert.ok(covered > 920 && covered < 970, `${covered}`);
});
