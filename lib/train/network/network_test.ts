import assert from "node:assert/strict";
import { tempFolder } from "../../base/testing.ts";
import { seededRandom } from "../../base/random.ts";
import { multiply } from "../../math/gemm.ts";
import { addTo, indices, matrix, select } from "../../math/matrix.ts";
import { sum } from "../../math/stats.ts";
import { shapeFromConfig } from "../../model/config.ts";
import { TINY_CONFIGS } from "../../model/testing.ts";
import { architectureOf } from "./architecture.ts";
import { openNetwork, trainingBytes } from "./network.ts";
import REFERENCE from "./testdata/reference.json" with { type: "json" };
import * as tiny from "./testing.ts";

const { nextTokenLoss, probeLoss, SEQUENCES, summarize } = tiny;
const OPTIONS = { seed: 1, maxTokens: 128, threads: 1 };

const models = {};
{
  await using folder = await tempFolder();
  for (const name of [...tiny.ENCODERS, ...tiny.DECODERS]) {
    const model = await tiny.openTiny(await tiny.writeTiny(folder.path, name), name);
    const names = [...architectureOf(model.shape).tensors.keys()];
    const tensors = new Map(names.map((name) => [name, model.read(name)]));
    models[name] = { shape: model.shape, names, read: (name) => tensors.get(name).slice() };
  }
}
const { bert, llama } = models;
const lossOf = (name) => tiny.ENCODERS.includes(name) ? probeLoss : nextTokenLoss;
const dot = (a, b) => a.reduce((total, value, i) => total + value * b[i], 0);

function assertNear(actual, expected, share, what = "") {
  const error = Array.from(expected, (value, i) => value - actual[i]);
  const relative = Math.sqrt(dot(error, error) / dot(expected, expected));
  assert.ok(relative < share, `${what} is off by ${relative}`);
}

function drawn(rows, columns, seed) {
  const random = seededRandom(seed);
  return matrix(rows, columns, new Float32Array(rows * columns).map(() => random() - 0.5));
}

Deno.test("every family's loss and gradients agree with PyTorch's", async () => {
  for (const [name, model] of Object.entries(models)) {
    using network = await openNetwork(model, { ...OPTIONS, trainsTables: true });
    const { loss, gradients } = REFERENCE[name];
    assertNear([await lossOf(name)(network)], [loss], 1e-3, name);
    for (const tensor of model.names) {
      const [actual, expected] = [summarize(network.gradient(tensor)), gradients[tensor]];
      // The bias of keys has no gradient, but for rounding. OLMo's products round inputs with no norm.
      const slack = (name === "olmo3" ? 5e-3 : 2e-3) * expected[0] + 1e-6;
      const isNear = actual.every((value, i) => Math.abs(value - expected[i]) < slack);
      assert.ok(isNear, `${name} ${tensor}: ${actual} is not ${expected}`);
    }
  }
});

Deno.test("steps agree with PyTorch's AdamW, with clipping and decay", async () => {
  for (const name of ["bert", "llama"]) {
    const options = { weightDecay: 5, betas: [0.8, 0.95], maxGradientNorm: 0.5 };
    using network = await openNetwork(models[name], { ...OPTIONS, ...options });
    for (const expected of REFERENCE[name].steps) {
      assertNear([await lossOf(name)(network), await network.step(2e-3)], expected, 1e-3, name);
    }
  }
});

async function trainedWeights(name, options) {
  using network = await openNetwork(models[name], { ...OPTIONS, dropout: 0.2, ...options });
  for (const _ of indices(0, 3)) {
    await lossOf(name)(network);
    await network.step(1e-3);
  }
  return models[name].names.map(network.model().read);
}

Deno.test("a seed gives the same weights on any count of threads, and in the least memory", async () => {
  for (const name of ["bert", "gemma3"]) {
    const options = { ...OPTIONS, trainsTables: true };
    const expected = await trainedWeights(name, options);
    const memoryBytes = trainingBytes(models[name].shape, options);
    assert.deepEqual(await trainedWeights(name, { ...options, threads: 3 }), expected);
    assert.deepEqual(await trainedWeights(name, { ...options, memoryBytes }), expected);
  }
  assert.notDeepEqual(await trainedWeights("bert", { seed: 2 }), await trainedWeights("bert"));
});

Deno.test("frozen layers, frozen tables and rows that no step used stay as they were", async () => {
  const moved = async (options) => {
    const weights = await trainedWeights("bert", options);
    return bert.names.filter((name, i) => `${weights[i]}` !== `${bert.read(name)}`);
  };
  const ofLast = bert.names.filter((name) => name.startsWith("blk.1."));
  assert.deepEqual(await moved({ frozenLayers: 1 }), ofLast);
  const [table] = await trainedWeights("bert", { trainsTables: true });
  const { width, vocabSize } = bert.shape, start = bert.read("token_embd.weight");
  assert.deepEqual(
    new Set(indices(0, vocabSize).filter((row) => table[row * width] !== start[row * width])),
    new Set(SEQUENCES.flat()),
  );
});

Deno.test("with dropout, the gradient is still the slope of the loss", async () => {
  const name = "blk.0.attn_q.weight", options = { ...OPTIONS, dropout: 0.3 };
  using network = await openNetwork(bert, options);
  assert.ok(Math.abs(await probeLoss(network) - REFERENCE.bert.loss) > 1e-2);
  const gradient = network.gradient(name), length = Math.sqrt(dot(gradient, gradient));
  async function lossAt(distance) {
    const read = (other) =>
      bert.read(other).map((x, i) => other === name ? x + distance * gradient[i] / length : x);
    using moved = await openNetwork({ ...bert, read }, options);
    return await probeLoss(moved);
  }
  assertNear([(await lossAt(0.05) - await lossAt(-0.05)) / 0.1], [length], 1e-2);
  using plain = await openNetwork(bert, OPTIONS);
  assert.deepEqual(
    await network.forward(SEQUENCES, { training: false }),
    await plain.forward(SEQUENCES),
  );
});

Deno.test("gradients add up over passes until they are zeroed", async () => {
  using network = await openNetwork(llama, { ...OPTIONS, trainsTables: true });
  await nextTokenLoss(network);
  const once = llama.names.map((name) => network.gradient(name));
  await nextTokenLoss(network, [[1, 2, 3]]);
  network.zeroGradients();
  for (const _ of [1, 2]) await nextTokenLoss(network);
  llama.names.forEach((name, i) =>
    assertNear(network.gradient(name), once[i].map((x) => 2 * x), 1e-5)
  );
});

Deno.test("a layer's output, and its gradient, are those of the model cut off there", async () => {
  const cut = { ...bert, shape: { ...bert.shape, layers: bert.shape.layers.slice(0, 1) } };
  using whole = await openNetwork(bert, OPTIONS), short = await openNetwork(cut, OPTIONS);
  const { layers: [output] } = await whole.forward(SEQUENCES, { layers: [0] });
  assert.deepEqual(output, (await short.forward(SEQUENCES)).hidden);
  const probe = drawn(output.rows, output.columns, 1);
  await whole.backward(matrix(probe.rows, probe.columns), { layers: [probe] });
  await short.backward(probe);
  assert.deepEqual(whole.gradient("blk.0.ffn_up.weight"), short.gradient("blk.0.ffn_up.weight"));
});

Deno.test("a head of any size is a linear layer, and learns at its own rate", async () => {
  const [weight, bias, x, probe] = [
    drawn(37, 5, 1),
    drawn(1, 37, 2),
    drawn(71, 5, 3),
    drawn(71, 37, 4),
  ];
  const heads = { own: { weight, bias: bias.values, rateFactor: 10 } };
  using network = await openNetwork(bert, { ...OPTIONS, heads });
  const near = (actual, expected) => assertNear(actual.values, expected.values, 1e-3);
  near(
    await network.applyHead("own", x),
    await multiply(x, weight, { transposeB: true, plus: bias }),
  );
  near(await network.backHead("own", x, probe), await multiply(probe, weight));
  const gradient = await multiply(probe, x, { transposeA: true });
  assertNear(network.gradient("own.weight"), gradient.values, 1e-3);
  await network.step(0.01);
  const moved = weight.values.map((value, i) => value - 0.1 * Math.sign(gradient.values[i]));
  assertNear(network.head("own").weight.values, moved, 1e-3);
});

Deno.test("the loss on soft targets follows its definition, over all tokens or some", async () => {
  const whole = drawn(2100, 64, 2);
  const read = (name) => name === "token_embd.weight" ? whole.values : llama.read(name);
  const model = { shape: { ...llama.shape, vocabSize: whole.rows }, read };
  for (const vocabulary of [undefined, indices(0, 50).map((i) => 2099 - 3 * i)]) {
    using network = await openNetwork(model, { ...OPTIONS, trainsTables: true });
    await network.forward(SEQUENCES);
    const [hidden, ids] = [drawn(300, 64, 1), vocabulary ?? indices(0, whole.rows)];
    const at = indices(20, 300), column = (i, k) => (79 * i + 11 * k) % ids.length;
    const soft = {
      tokens: Int32Array.from(at.flatMap((_, i) => [1, 2].map((k) => ids[column(i, k)]))),
      probabilities: Float32Array.from(at.flatMap(() => [0.25, 0.75])),
      share: 0.4,
    };
    const [tokens, weight] = [at.map((_, i) => ids[column(i, 0)]), at.map((row) => row % 3)];
    const actual = await network.tokenLoss(hidden, { at, tokens, vocabulary, soft, weight });

    const table = select(whole, ids), slopes = matrix(300, ids.length);
    const logits = await multiply(hidden, table, { transposeB: true });
    assertNear((await network.logits(hidden, vocabulary)).values, logits.values, 1e-3);
    const losses = at.map((row, i) => {
      const odds = [...select(logits, [row]).values].map(Math.exp), total = sum(odds);
      const target = odds.map(() => 0);
      [0.6, 0.1, 0.3].forEach((share, k) => target[column(i, k)] = share);
      assert.ok(odds[ids.indexOf(actual.best[i])] > 0.999 * Math.max(...odds));
      slopes.values.set(odds.map((x, j) => weight[i] * (x / total - target[j])), row * ids.length);
      return -dot(target, odds.map((x) => Math.log(x / total)));
    });
    assertNear(actual.losses, losses, 1e-4);
    assertNear([actual.loss], [dot(losses, weight)], 1e-4);
    assertNear(actual.gradient.values, (await multiply(slopes, table)).values, 2e-3);
    const ofTable = select(matrix(whole.rows, 64, network.gradient("token_embd.weight")), ids);
    assertNear(ofTable.values, (await multiply(slopes, hidden, { transposeA: true })).values, 2e-3);
  }
});

Deno.test("an MLP cut to any width trains as one whose other channels give nothing", async () => {
  const [kept, down] = [indices(0, 37), "blk.0.ffn_down.weight"];
  const shape = {
    ...llama.shape,
    layers: llama.shape.layers.with(0, { ...llama.shape.layers[0], mlpWidth: 37 }),
  };
  const cutOf = (name, values) =>
    name === down
      ? select(matrix(64, 192, values), undefined, kept).values
      : /0.ffn_(gate|up)/.test(name)
      ? values.slice(0, 37 * 64)
      : values;
  const silenced = (name) => llama.read(name).map((x, i) => name === down && i % 192 >= 37 ? 0 : x);
  using cut = await openNetwork({ shape, read: (name) => cutOf(name, llama.read(name)) }, OPTIONS);
  using whole = await openNetwork({ ...llama, read: silenced }, OPTIONS);
  assertNear([await nextTokenLoss(cut)], [await nextTokenLoss(whole)], 1e-4);
  for (const name of llama.names.slice(1)) {
    assertNear(cut.gradient(name), cutOf(name, whole.gradient(name)), 2e-3, name);
  }
});

Deno.test("a part's importance is the slope of the loss as it is scaled", async () => {
  using network = await openNetwork(llama, OPTIONS);
  await nextTokenLoss(network, SEQUENCES.slice(0, 1), { importance: true });
  const slopes = (name, parts) => {
    const [gradient, totals] = [network.gradient(name), new Float64Array(parts)];
    const columns = gradient.length / 64;
    llama.read(name).forEach((x, i) =>
      totals[Math.floor(i % columns * parts / columns)] += x * gradient[i]
    );
    return totals;
  };
  const heads = slopes("blk.1.attn_output.weight", 4),
    channels = slopes("blk.1.ffn_down.weight", 192);
  const [, actual] = network.importance();
  assertNear(actual.heads, heads.map(Math.abs), 1e-2);
  assertNear(actual.channels, channels.map(Math.abs), 1e-2);
  const halves = [sum([...heads]), sum([...channels])];
  assertNear(
    [actual.attention, actual.mlp, actual.layer],
    [...halves, sum(halves)].map(Math.abs),
    1e-2,
  );
  assert.equal(network.importance()[1].layer, 0);
});

Deno.test("adapters learn by the merged model's gradient, and merge into the exact weights", async () => {
  const { qwen2 } = models, name = "blk.0.ffn_down.weight";
  using network = await openNetwork(qwen2, { ...OPTIONS, adapterRank: 4 });
  assert.deepEqual(network.model().read(name), qwen2.read(name));
  for (const _ of indices(0, 5)) {
    await nextTokenLoss(network);
    await network.step(3e-2);
  }
  const [loss, merged] = [await nextTokenLoss(network), network.model()];
  assert.ok(loss < 0.9 * REFERENCE.qwen2.loss);
  using full = await openNetwork(merged, OPTIONS);
  assertNear([loss], [await nextTokenLoss(full)], 2e-3);
  // With W + B A, the gradients of B and A multiply to G (B A)ᵀ G.
  const [whole, change, start] = [full.gradient(name), merged.read(name), qwen2.read(name)]
    .map((values) => matrix(64, 192, values));
  const half = await multiply(whole, addTo(change, start, -1), { transposeB: true });
  const [ofB, ofA] = ["b", "a"].map((part) => network.gradient(`${name}.lora_${part}`));
  const product = await multiply(matrix(64, 4, ofB), matrix(4, 192, ofA));
  assertNear(product.values, (await multiply(half, whole)).values, 0.05);
});

Deno.test("experts, a job too large for memory, and bad rows are refused by their cause", async () => {
  const read = () => assert.fail("nothing should be read");
  for (
    const [name, refusal] of Object.entries({
      qwen3_moe: /mixture of experts.*qwen3_moe/,
      qwen3_5: /qwen3_5_text model, since the trainer has no gated delta rules/,
      lfm2: /lfm2 model, since the trainer has no short convolutions/,
      gemma4: /gemma4_text model, since the trainer has no per-layer embeddings/,
    })
  ) {
    const shape = shapeFromConfig(TINY_CONFIGS[name], "tiny");
    await assert.rejects(openNetwork({ shape, read }, OPTIONS), refusal);
  }
  const huge = { ...llama.shape, width: 2 ** 28 };
  await assert.rejects(
    openNetwork({ shape: huge, read }, OPTIONS),
    /needs [\d.]+ TiB and .* are free/,
  );
  const network = await openNetwork(bert, OPTIONS);
  await assert.rejects(network.forward([[1, 999]]), /no token 999/);
  await assert.rejects(network.forward([indices(0, 41)]), /41 tokens .* takes 40/);
  await network.forward([[1, 2]]);
  await assert.rejects(network.backward(matrix(3, 32)), /is 3×32, not 2×32/);
  await network.backward(matrix(2, 32, new Float32Array(64).fill(NaN)));
  await assert.rejects(network.step(1), /diverged/);
  const running = network.forward([[1, 2]]);
  network[Symbol.dispose]();
  await assert.rejects(running, /closed/);
  assert.throws(() => network.model(), /closed/);
});
