import assert from "node:assert/strict";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import * as fc from "fast-check";
import { seededRandom } from "../base/random.ts";
import { runLathe, tempHome } from "../base/testing.ts";
import { expectedLayout, layoutBytes } from "../variant/recipe.ts";
import { mean, median, relativeError } from "../math/stats.ts";
import { footprintOf } from "../measure/footprint.ts";
import { shippedRows } from "../measure/store.ts";
import { settingsFor } from "../measure/workload.ts";
import { shapeFromConfig } from "../model/config.ts";
import { parameterCount } from "../model/transformer.ts";
import { TARGETS } from "./cost_model.ts";
import { type Observation, observations } from "./features.ts";
import {
  currentPolicy,
  localPolicyPath,
  readPolicy,
  withoutForests,
  writePolicy,
} from "./policy.ts";
import { type PredictionQuery, Predictor } from "./predictor.ts";
import { correctedSpeeds } from "./speeds.ts";
import { forestWeight, trainPolicy } from "./train.ts";

const SHIPPED = await shippedRows();
const [TEMPLATE] = observations(SHIPPED);
const HOST = { ...TEMPLATE.host, memory_bytes: 2 ** 35 };
const STRANGER = { ...HOST, key: "0123456789abcdef" };

function llama(layers: number, width: number) {
  return {
    model_type: "llama",
    vocab_size: 32000,
    hidden_size: width,
    intermediate_size: 3.5 * width,
    num_hidden_layers: layers,
    num_attention_heads: width / 64,
    max_position_embeddings: 4096,
  };
}

function question(
  layers: number,
  width: number,
  precision = "q4",
  prompt_tokens = 32,
  engine = "lathe",
): PredictionQuery {
  const runtime = engine === "onnxruntime" ? "onnx" : "gguf";
  const shape = shapeFromConfig(llama(layers, width), "test");
  return {
    layout: expectedLayout(shape, { runtime, precision, prune: 0 }),
    runtime,
    settings: { threads: 2, ...runtime === "gguf" && { engine } },
    workload: { prompt_tokens, output_tokens: 64, concurrency: 1 },
  };
}

/** Rows of a made-up machine, whose laws are not the cost model's, with 4% of noise. */
function simulate(seed: number, shapes: number, host = HOST, slowness = 1): Observation[] {
  const random = seededRandom(seed);
  const noise = () => Math.exp(0.08 * (random() + random() + random() - 1.5));
  return Array.from({ length: shapes }).flatMap(() => {
    const [layers, width] = [4 + Math.floor(20 * random()), 128 * (4 + Math.floor(9 * random()))];
    return ([["q4", 0.7], ["q8", 1.1], ["f32", 5]] as const).map(([precision, bytes]) => {
      const prompt = Math.round(16 * 20 ** random());
      const { layout, settings, workload } = question(layers, width, precision, prompt);
      const matrices = parameterCount(layout.shape, "matrix");
      const readMs = (matrices + 32000 * width) * bytes / 2e7;
      const measured = {
        ...TEMPLATE.measured,
        host_load: { other_cpus: 0, busy: false, throttled: false },
        decode_ms_per_token: slowness * noise() * (readMs + layers * (0.1 + prompt * width / 2e6)),
        first_token_ms: slowness * noise() * Math.hypot(readMs, prompt * matrices / 5e7),
        peak_memory_bytes: layoutBytes(layout) + 4 * layers * width * (prompt + 64) + noise() * 2e8,
      };
      return {
        ...TEMPLATE,
        host,
        runtime: "gguf" as const,
        variant: { ...TEMPLATE.variant, runtime: "gguf" as const },
        footprint: footprintOf(layout),
        settings: settingsFor(settings, workload),
        workload,
        measured,
      };
    });
  });
}

function score(predictor: Predictor, rows: Observation[]) {
  const trials = rows.map((row) => ({ ...row.measured, predicted: predictor.predictCase(row) }));
  const inside = trials.map(({ decode_ms_per_token: ms, predicted: { decode_ms_interval } }) =>
    Number(decode_ms_interval[0] <= ms && ms <= decode_ms_interval[1])
  );
  const errors = TARGETS.map((target) =>
    median(trials.map((trial) => relativeError(trial.predicted[target], trial[target])))
  );
  return { errors, error: Math.max(...errors), coverage: mean(inside) };
}

const TRAINING = simulate(1, 30);
const POLICY = trainPolicy(TRAINING);

Deno.test("on new shapes a policy nears the noise, and its interval covers about 90%", () => {
  const rows = simulate(2, 100);
  const { error, coverage } = score(new Predictor(POLICY, HOST), rows);
  assert.ok(error < 0.05, `error ${error}`);
  assert.ok(coverage > 0.83 && coverage < 0.98, `coverage ${coverage}`);
  assert.ok(score(new Predictor(trainPolicy([]), HOST), rows).error > 0.2);
  assert.ok(score(new Predictor(withoutForests(POLICY), HOST), rows).error < 0.06);
});

Deno.test("the forest learns what the cost model cannot say", () => {
  const isOdd = ({ workload }) => workload.prompt_tokens > 48 && workload.prompt_tokens < 96;
  const bumped = (rows) =>
    rows.map((row) => {
      const raised = TARGETS.map((
        target,
      ) => [target, row.measured[target] * (isOdd(row) ? 1.4 : 1)]);
      return { ...row, measured: { ...row.measured, ...Object.fromEntries(raised) } };
    });
  const policy = trainPolicy(bumped(TRAINING));
  const rows = bumped(simulate(2, 30)).filter(isOdd);
  const [whole, bare] = [policy, withoutForests(policy)].map((each) =>
    score(new Predictor(each, HOST), rows).errors
  );
  for (const at of bare.keys()) assert.ok(whole[at] < 0.6 * bare[at], `${whole} against ${bare}`);
});

Deno.test("a forest counts only as far as it helped on more than one held-out shape", () => {
  const weightOf = (...shapes) =>
    forestWeight(
      shapes.map(([left, correction], group) => ({ group, predicted: { left, correction } })),
    );
  assert.equal(weightOf([0.1, 0.2], [-0.2, -0.4]), 0.5);
  assert.equal(weightOf([0.3, 0.1], [-0.3, -0.1]), 1);
  assert.equal(weightOf([-0.1, 0.1], [0.1, -0.1]), 0);
  assert.equal(weightOf([0.3, 0.1], [-0.1, 0.1]), 0);
  assert.equal(weightOf([0.1, 0]), 0);
});

Deno.test("full contexts add the cache's own bytes on every engine, whatever was trained", async () => {
  await using _home = await tempHome();
  const shipped = new Predictor((await currentPolicy()).policy, STRANGER);
  // A host whose small models take more than was predicted says nothing of the cache.
  const heavy = simulate(4, 1, STRANGER).slice(0, 1).map(({ measured, ...row }) => (
    { ...row, measured: { ...measured, peak_memory_bytes: measured.peak_memory_bytes + 3e7 } }
  ));
  const cases = [
    [new Predictor(POLICY, STRANGER, heavy), "lathe", 2, 0.01],
    [shipped, "lathe", 2, 0.01],
    [shipped, "llama.cpp", 2, 0.08],
    [shipped, "onnxruntime", 4, 0.2],
  ];
  for (const [predictor, engine, valueBytes, tolerance] of cases) {
    const { settings, ...asked } = question(24, 2048, "q4", 32, engine);
    const bytes = (tokens) =>
      predictor.predict({
        ...asked,
        settings: { ...settings, context_tokens: tokens },
        workload: { prompt_tokens: tokens - 1, output_tokens: 1, concurrency: 5 },
      }).peak_memory_bytes;
    const ratio = (bytes(4096) - bytes(1024)) / (5 * 3072 * 2 * 24 * 2048 * valueBytes);
    assert.ok(Math.abs(ratio - 1) < tolerance, `${engine}: ${ratio}`);
  }
});

Deno.test("a host that is known from one engine is new to another", () => {
  const elsewhere = { ...STRANGER, cpu: "another" };
  const onnx = observations(SHIPPED).find(({ runtime }) => runtime === "onnx");
  const policy = trainPolicy([...TRAINING, { ...onnx, host: elsewhere }]);
  const interval = (policy) =>
    new Predictor(policy, elsewhere).predict(question(12, 768)).decode_ms_interval;
  assert.deepEqual(interval(policy), interval(POLICY));
});

Deno.test("three measurements adapt a policy to a slower host, and narrow its interval", () => {
  const rows = simulate(3, 30, STRANGER, 1.5);
  const cold = new Predictor(POLICY, STRANGER);
  const adapted = new Predictor(POLICY, STRANGER, simulate(4, 1, STRANGER, 1.5));
  assert.ok(score(cold, rows).error > 0.25);
  assert.ok(score(adapted, rows).error < 0.08);
  const width = (predictor: Predictor) => {
    const [low, high] = predictor.predict(question(12, 768)).decode_ms_interval;
    return high / low;
  };
  assert.ok(width(new Predictor(POLICY, HOST)) < width(adapted) && width(adapted) < width(cold));
});

Deno.test("a known CPU is not moved by a probe's bad luck, but is by a machine that is slower", () => {
  const after = (host, slowness) =>
    new Predictor(POLICY, host, simulate(4, 1, host, slowness)).predict(question(12, 768))
      .decode_ms_per_token;
  const moved = (host, slowness) => after(host, slowness) / after(host, 1);
  const unknownCpu = { ...STRANGER, cpu: "another" };
  assert.ok(moved(STRANGER, 1.05) < moved(unknownCpu, 1.05) - 0.01);
  assert.ok(moved(STRANGER, 2) > 1.85);
  assert.ok(moved(unknownCpu, 3) > 2.8, `${moved(unknownCpu, 3)}`);
});

Deno.test("a second core that adds little does not slow the predictions for one thread", () => {
  const host = { ...STRANGER, cpu: "another" };
  const cold = new Predictor(POLICY, host);
  const timed = (seed, threads, slowness) =>
    simulate(seed, 1, host).map((row) => {
      const own = { ...row, settings: { ...row.settings, threads } };
      const { decode_ms_per_token, first_token_ms } = cold.predictCase(own);
      const times = {
        decode_ms_per_token: slowness * decode_ms_per_token,
        first_token_ms: slowness * first_token_ms,
      };
      return { ...own, measured: { ...row.measured, ...times } };
    });
  const adapted = new Predictor(POLICY, host, [...timed(4, 2, 1.6), ...timed(4, 1, 1)]);
  for (const rows of [timed(5, 2, 1.6), timed(5, 1, 1)]) {
    assert.ok(score(adapted, rows).errors[0] < 0.08, `${score(adapted, rows).errors}`);
  }
});

Deno.test("a profile that misjudges arithmetic threefold is corrected by three timings", () => {
  const host = { ...STRANGER, cpu: "another" };
  const faster = (speeds) => (
    { ...speeds, gflops: 3 * speeds.gflops, int8_gops: 3 * speeds.int8_gops }
  );
  const misjudged = { ...faster(host), one_thread: faster(host.one_thread) };
  const rows = simulate(4, 1, host);
  const { gflops, bandwidth_gb_per_s: bandwidth } = correctedSpeeds(misjudged, rows, POLICY);
  assert.ok(Math.abs(Math.log(gflops / host.gflops)) < 0.2, `${gflops}`);
  assert.ok(Math.abs(Math.log(bandwidth / host.bandwidth_gb_per_s)) < 0.1, `${bandwidth}`);
  assert.equal(correctedSpeeds(misjudged, [], POLICY).gflops, misjudged.gflops);
  const [right, wrong] = [host, misjudged].map((each) =>
    new Predictor(POLICY, each, rows).predict(question(20, 1024, "q4", 300)).first_token_ms
  );
  assert.ok(Math.abs(wrong / right - 1) < 0.05, `${wrong / right}`);
});

Deno.test("rows of another host, and rows that were trained on, adapt nothing", () => {
  const later = (rows) => rows.map((row) => ({ ...row, time: "2099-01-01T00:00:00.000Z" }));
  const after = (rows) => new Predictor(POLICY, HOST, rows).predict(question(12, 768));
  assert.deepEqual(after([...TRAINING, ...later(simulate(5, 2, STRANGER, 9))]), after([]));
  const slow = after(later(simulate(5, 2, HOST, 9)));
  assert.ok(slow.decode_ms_per_token > 5 * after([]).decode_ms_per_token);
});

Deno.test("rows from a busy host, a GPU or int8 batches are not trained on", () => {
  const host_load = { other_cpus: 1, busy: true, throttled: false };
  const unfit = simulate(6, 3, HOST, 3).flatMap((row) => [
    { ...row, measured: { ...row.measured, host_load } },
    { ...row, settings: { ...row.settings, gpu_layers: "all" } },
    { ...row, settings: { ...row.settings, int8_batches: true } },
  ]);
  assert.equal(trainPolicy([...TRAINING, ...unfit]).hash, POLICY.hash);
});

Deno.test("outside the trained range a prediction says why, and is less sure", () => {
  const predictor = new Predictor(POLICY, HOST);
  const [inside, outside] = [question(12, 768), question(80, 8192)].map((q) =>
    predictor.predict(q)
  );
  assert.deepEqual(inside.outside_training, []);
  assert.match(outside.outside_training.join(), /parameters: .*layers: 80.*width: 8,192/);
  const reach = (each: typeof inside) => each.decode_ms_interval[1] / each.decode_ms_per_token;
  assert.ok(reach(outside) > 1.3 * reach(inside));
  assert.match(predictor.predict(question(12, 768, "f16")).outside_training[0], /F16 weights/);
});

Deno.test("the verdict follows the usable memory", () => {
  const on = (memory_bytes: number) =>
    new Predictor(POLICY, { ...HOST, memory_bytes }).predict(question(12, 768));
  const peak = on(2 ** 40).peak_memory_bytes;
  const verdicts = [2, 1.05, 0.95].map((share) => on(share * peak).verdict);
  assert.deepEqual(verdicts, ["fits", "tight", "does not fit"]);
});

Deno.test("the shipped policy counts every shipped row, and is sane for any shape", async () => {
  await using _home = await tempHome();
  const { policy } = await currentPolicy();
  const quiet = observations(SHIPPED).filter(({ measured: { host_load } }) => !host_load.busy);
  assert.equal(
    Object.values(policy.runtimes).reduce((sum, { rows }) => sum + rows, 0),
    quiet.length,
  );
  const predictor = new Predictor(policy, STRANGER);
  const size = (min: number, max: number) => fc.integer({ min, max });
  const precisions = fc.constantFrom("f32", "q8", "q4");
  await fc.assert(
    fc.property(size(1, 60), size(1, 64), precisions, size(1, 1900), (depth, n, type, prompt) => {
      const [one, deeper] = [depth, 4 * depth + 8]
        .map((layers) => predictor.predict(question(layers, 128 * n, type, prompt)));
      const [low, high] = one.decode_ms_interval;
      assert.ok(0 < low && low < one.decode_ms_per_token && one.decode_ms_per_token < high);
      for (const target of TARGETS) assert.ok(deeper[target] > one[target], target);
    }),
    { seed: 1, numRuns: 50 },
  );
});

Deno.test("stored policies of every format open whole, and answer as they always did", async () => {
  const samples = [
    ["policy_v1", "onnxruntime", [7.79, 54.81, 300400000]],
    // Its factors for weights and cache no longer count, so only its times stay.
    ["policy_v1_lathe", "lathe", [5.174, 37.72]],
    ["policy_v2", "lathe", [5.161, 37.33, 221700000]],
  ];
  for (const [name, engine, answers] of samples) {
    const path = fileURLToPath(new URL(`testdata/${name}.json`, import.meta.url));
    const policy = await readPolicy(path);
    assert.deepEqual(policy, JSON.parse(await Deno.readTextFile(path)));
    const predicted = new Predictor(policy, policy.hosts[0]).predict(
      question(12, 768, "q4", 32, engine),
    );
    assert.deepEqual(TARGETS.map((target) => predicted[target]).slice(0, answers.length), answers);
  }
});

Deno.test("an edited policy is refused, and a newer one is neither read nor replaced", async () => {
  await using _home = await tempHome();
  const path = localPolicyPath();
  await writePolicy(path, POLICY);
  const { hash, runtimes } = (await currentPolicy()).policy;
  assert.deepEqual([hash, runtimes.lathe], [POLICY.hash, POLICY.runtimes.lathe]);
  assert.ok(runtimes.onnx.rows > 0, "the shipped part stands in for an engine with no rows");
  await Deno.writeTextFile(path, JSON.stringify({ ...POLICY, hosts: [] }));
  await assert.rejects(currentPolicy(), /damaged \(its hash is wrong\)/);
  await Deno.writeTextFile(path, '{"format":3}');
  await assert.rejects(currentPolicy(), /policy\.json has policy format 3/);
  await assert.rejects(writePolicy(path, POLICY), /policy format 3/);
  assert.equal(await Deno.readTextFile(path), '{"format":3}');
});

Deno.test("`predict` needs only a 70B config, and names the policy that `train` made", async () => {
  await using home = await tempHome();
  const rows = join(home.path, "rows.jsonl");
  await Deno.writeTextFile(rows, simulate(7, 4).map((row) => JSON.stringify(row)).join("\n"));
  const trained = JSON.parse((await runLathe(["train", rows, "--no-shipped", "--json"])).stdout);
  assert.equal(trained.rows, 12);
  await Deno.writeTextFile(join(home.path, "config.json"), JSON.stringify(llama(80, 8192)));
  const answer = JSON.parse(
    (await runLathe(["predict", home.path, "--precision", "f32", "--no-probe", "--json"])).stdout,
  );
  assert.equal(answer.policy, trained.policy);
  assert.ok(
    answer.parameters > 70e9 &&
      Math.abs(answer.peak_memory_bytes / (4 * answer.parameters) - 1) < 0.05,
  );
  const { decode_ms_per_token: ms, first_token_ms: firstMs } = answer;
  assert.ok(Math.abs(answer.decode_tokens_per_s * ms / 1000 - 1) < 0.01);
  assert.ok(Math.abs(answer.prefill_tokens_per_s * firstMs / 32000 - 1) < 0.01);
});
