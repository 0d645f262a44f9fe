import assert from "node:assert/strict";
import { join } from "node:path";
import * as fc from "fast-check";
import { runLathe, tempHome, withEnv } from "../base/testing.ts";
import { plan } from "../jobs/plan.ts";
import { FRAMEWORKS, PRECISIONS, shippedCatalog, shippedResults } from "./catalog.ts";
import { modelFromConfig } from "./hub_model.ts";
import { predictGpu, recommendGpus } from "./plan.ts";
import { currentPlanner, SHIPPED_PREDICTOR } from "./planner.ts";
import { PREDICTOR } from "./predictor.ts";
import { recommend } from "./recommend.ts";
import { OBJECTIVES, RECOMMEND_REQUEST, RECOMMENDATION, SCENARIOS } from "./schemas.ts";
import { observe, trainPredictor } from "./training.ts";

const near = (actual: number, expected: number, share = 1e-3) =>
  assert.ok(Math.abs(actual / expected - 1) < share, `${actual} is not ${expected}`);

const requests = fc.record({
  model_name: fc.constantFrom(...shippedCatalog().models.map(({ name }) => name)),
  scenario: fc.constantFrom(...SCENARIOS),
  framework: fc.constantFrom(...FRAMEWORKS),
  precision: fc.constantFrom(undefined, ...PRECISIONS),
  batch_size: fc.integer({ min: 1, max: 256 }),
  input_tokens: fc.integer({ min: 64, max: 8192 }),
  gpu_count: fc.constantFrom(1, 1, 8),
  budget_per_gpu_hr: fc.constantFrom(0, 0.01, 2, 7),
  min_throughput_tok_per_sec: fc.constantFrom(0, 3000, 1e6),
  ranking_objective: fc.constantFrom(...OBJECTIVES),
}).map((request) => RECOMMEND_REQUEST.parse(request));

Deno.test("the shipped predictor is what the shipped data trains (else run data/gpu/train.ts)", () => {
  const toSixDigits = (_: string, value: unknown) =>
    typeof value === "number" ? Number(value.toFixed(6)) : value;
  const trained = PREDICTOR.parse(trainPredictor(observe(shippedResults(), shippedCatalog())));
  assert.deepEqual(
    JSON.parse(Deno.readTextFileSync(SHIPPED_PREDICTOR), toSixDigits),
    JSON.parse(JSON.stringify(trained), toSixDigits),
  );
});

Deno.test("memory and roofline agree with arithmetic by hand", async () => {
  await using _home = await tempHome();
  const h100 = await predictGpu({ model_name: "llama2-70b", gpu_id: "h100_sxm" });
  const cacheGb = 2 * 80 * 8 * 128 * 32 * (2048 + 256) / 1e9;
  near(h100.kv_cache_gb, cacheGb);
  near(h100.memory_total_gb, (68.98 + cacheGb) * 1.1);
  near(h100.roofline_tput_tok_per_sec, 1979e12 / (2 * 68.98e9));
  assert.deepEqual([h100.precision, h100.vram_fits, h100.min_gpus], ["fp8", false, 2]);
  const one = await predictGpu({ model_name: "llama2-70b", gpu_id: "h100_sxm", batch_size: 1 });
  assert.deepEqual([one.memory_fit_verdict, one.vram_fits], ["tight", true]);
  near(one.batch_ceiling_tok_per_sec, 3350 / 68.98, 0.01);
  assert.ok(one.caveats.some(({ code }) => code === "batch_limited"));
});

Deno.test("a case that MLPerf measured is answered with its newest median", async () => {
  await using _home = await tempHome();
  const measured = shippedResults().filter((r) =>
    [r.gpu_id, r.model, r.scenario, r.round].join() === "gb300,deepseek-r1,Server,v6.0"
  ).map((r) => r.tokens_per_s_per_gpu).sort((a, b) => a - b);
  const middle = (measured.length - 1) / 2;
  const request = { model_name: "deepseek-r1", gpu_id: "gb300", scenario: "Server" } as const;
  const answer = await predictGpu({ ...request, framework: "tensorrt" });
  near(
    answer.pred_throughput_tok_per_sec,
    Math.sqrt(measured[Math.floor(middle)] * measured[Math.ceil(middle)]),
  );
  assert.equal(answer.measured?.round, "v6.0");
  const scarce = ({ caveats }: typeof answer) =>
    caveats.some(({ code }) => code === "framework_data_scarce");
  assert.deepEqual([scarce(answer), scarce(await predictGpu(request))], [false, true]);
});

Deno.test("any recommendation keeps its limits, its rooflines, its order and its frontier", async () => {
  await using _home = await tempHome();
  const planner = currentPlanner();
  await fc.assert(
    fc.property(requests, (request) => {
      const answer = RECOMMENDATION.parse(recommend(planner, request));
      const feasible = [...answer.frontier, ...answer.dominated];
      assert.equal(feasible.length + answer.filtered.length, planner.gpus.length);
      assert.notEqual(answer.top_recommendation === null, answer.infeasibility === null);
      for (const gpu of [...feasible, ...answer.filtered]) {
        const [low, high] = gpu.throughput_interval_tok_per_sec;
        const predicted = gpu.pred_throughput_tok_per_sec;
        assert.ok(low <= predicted && predicted <= high && high <= gpu.roofline_tput_tok_per_sec);
      }
      assert.ok(answer.filtered.every((gpu) => gpu.throughput === 0 && gpu.reject_reason));
      const costs = (
        gpu: typeof feasible[0],
      ) => [-gpu.throughput, gpu.price_per_gpu_hr ?? 1e9, gpu.watts ?? 1e9];
      for (const gpu of feasible) {
        assert.ok(
          gpu.vram_utilization <= 0.98 && gpu.throughput >= request.min_throughput_tok_per_sec!,
        );
        assert.ok(!request.budget_per_gpu_hr || costs(gpu)[1] <= request.budget_per_gpu_hr);
        const foreign = { tensorrt: "amd", rocm_other: "nvidia" }[request.framework];
        assert.notEqual(gpu.vendor, foreign);
        const [low, high] = gpu.throughput_interval;
        assert.ok(low < gpu.throughput && gpu.throughput < high);
        assert.ok(high <= gpu.batch_ceiling_tok_per_sec);
        const beaten = feasible.map(costs).some((other) =>
          other.every((cost, axis) => cost <= costs(gpu)[axis]) && `${other}` !== `${costs(gpu)}`
        );
        assert.equal(beaten, answer.dominated.includes(gpu));
      }
      const scores = answer.frontier.map((gpu) =>
        gpu.throughput / ({ tokens_per_second: 1, tokens_per_watt: gpu.watts ?? Infinity }[
          request.ranking_objective as string
        ] ?? gpu.price_per_gpu_hr ?? Infinity)
      );
      assert.deepEqual(scores, scores.toSorted((a, b) => b - a));
    }),
    { seed: 1, numRuns: 150 },
  );
});

Deno.test("an infeasible request always gets advice, and following it works", async () => {
  await using _home = await tempHome();
  const planner = currentPlanner();
  await fc.assert(
    fc.property(requests, (request) => {
      const { infeasibility } = recommend(planner, request);
      fc.pre(infeasibility !== null);
      assert.ok(infeasibility.relaxable.length);
      for (const advice of infeasibility.relaxable) {
        const changes = [...advice.matchAll(/(\w+) to ([\w.]+)/g)].map((
          [, field, value],
        ) => [field, value]);
        const changed = RECOMMEND_REQUEST.parse({ ...request, ...Object.fromEntries(changes) });
        assert.ok(recommend(planner, changed).top_recommendation, advice);
      }
    }),
    { seed: 2, numRuns: 100 },
  );
});

Deno.test("a card is refused with another vendor's framework, and a slip in a field is named", async () => {
  await using _home = await tempHome();
  const model_name = "llama2-70b";
  await assert.rejects(
    plan({ model_name, gpu_id: "mi300x", framework: "TensorRT" }),
    /tensorrt runs only on nvidia/,
  );
  await assert.rejects(plan({ model_name, batchSize: 1 }), /did you mean batch_size/);
  await assert.rejects(plan({ model_name, gpu_id: "l4", requests_per_s: 1 }), /--requests-per-s/);
  const { error } = RECOMMEND_REQUEST.safeParse({ model_name, budget: 2, client: "mine" });
  assert.deepEqual(error.issues.map(({ message }) => message), ["did you mean budget_per_gpu_hr?"]);
});

Deno.test("long prompts bound the throughput that GPUs are filtered and priced by", async () => {
  await using _home = await tempHome();
  const { top_recommendation: top, filtered } = await recommendGpus({
    model_name: "llama3.1-8b",
    input_tokens: 8000,
    output_tokens: 20,
    min_throughput_tok_per_sec: 1000,
  });
  assert.ok(top.batch_ceiling_tok_per_sec >= 1000);
  // Each output token comes with 400 of the prompt, which take the same arithmetic.
  near(top.throughput_interval[1], top.roofline_tput_tok_per_sec / 401);
  assert.ok(top.throughput < 0.9 * top.throughput_interval[1]);
  near(top.cost_per_million_tokens, top.price_per_gpu_hr / 3600 / top.throughput * 1e6);
  const slow = filtered.find(({ gpu_id }) => gpu_id === "rtx_pro_6000");
  assert.ok(slow.pred_throughput_tok_per_sec > 1000);
  assert.equal(slow.reject_category, "throughput_below_minimum");
});

Deno.test("traffic gets the fewest whole copies that carry it, and the least bill wins", async () => {
  await using _home = await tempHome();
  const planner = currentPlanner();
  await fc.assert(
    fc.property(requests, fc.constantFrom(0.01, 3, 500), (request, requests_per_s) => {
      const answer = RECOMMENDATION.parse(recommend(planner, { ...request, requests_per_s }));
      const feasible = [...answer.frontier, ...answer.dominated];
      const demand = requests_per_s * request.output_tokens;
      for (const { gpus_needed: cards, gpu_count, throughput, ...gpu } of feasible) {
        assert.equal(cards % gpu_count, 0);
        assert.ok(gpu.memory_total_gb <= gpu_count * gpu.vram_gb);
        assert.ok((cards - gpu_count) * throughput < demand && demand <= cards * throughput);
        near(gpu.gpu_load, demand / cards / throughput);
        if (gpu.price_per_gpu_hr) near(gpu.cost_per_month, cards * gpu.price_per_gpu_hr * 730);
      }
      if (request.ranking_objective !== "tokens_per_dollar" || !feasible.length) return;
      const bills = feasible.map((gpu) => gpu.cost_per_month ?? Infinity);
      assert.equal(answer.top_recommendation.cost_per_month ?? Infinity, Math.min(...bills));
    }),
    { seed: 3, numRuns: 100 },
  );
});

Deno.test("lathe plan shares a large model among cards, and takes any letter case", async () => {
  await using _home = await tempHome();
  const flags = ["--requests-per-s", "0.1", "--scenario", "server", "--json"];
  const { stdout } = await runLathe(["plan", "deepseek-r1", ...flags]);
  const { top_recommendation: top, workload } = JSON.parse(stdout);
  assert.equal(workload.scenario, "Server");
  assert.ok(top.gpu_count > 1 && top.gpus_needed === top.gpu_count);
  near(top.price_per_copy_hr, top.gpu_count * top.price_per_gpu_hr);
});

Deno.test("configs give the parameter counts and cache sizes of the published models", () => {
  const llama = {
    model_type: "llama",
    hidden_size: 4096,
    num_hidden_layers: 32,
    num_attention_heads: 32,
    num_key_value_heads: 8,
    intermediate_size: 14336,
    vocab_size: 128256,
    rms_norm_eps: 1e-5,
  };
  const configs = {
    "llama3.1-8b": { text_config: llama },
    "mixtral-8x7b": {
      ...llama,
      model_type: "mixtral",
      vocab_size: 32000,
      num_local_experts: 8,
      num_experts_per_tok: 2,
    },
    gptj: {
      model_type: "gptj",
      n_embd: 4096,
      n_layer: 28,
      n_head: 16,
      n_inner: null,
      vocab_size: 50400,
    },
    "deepseek-r1": {
      hidden_act: "silu",
      tie_word_embeddings: false,
      hidden_size: 7168,
      num_hidden_layers: 61,
      num_attention_heads: 128,
      vocab_size: 129280,
      intermediate_size: 18432,
      moe_intermediate_size: 2048,
      n_routed_experts: 256,
      n_shared_experts: 1,
      num_experts_per_tok: 8,
      first_k_dense_replace: 3,
      kv_lora_rank: 512,
      q_lora_rank: 1536,
      qk_rope_head_dim: 64,
      qk_nope_head_dim: 128,
      v_head_dim: 128,
    },
  };
  for (const [name, config] of Object.entries(configs)) {
    const published = shippedCatalog().models.find((model) => model.name === name)!;
    const model = modelFromConfig(config, name);
    near(model.total_params_b, published.total_params_b);
    near(model.active_params_b, published.active_params_b);
    assert.equal(model.kv_values_per_token, published.kv_values_per_token);
  }
  assert.throws(() => modelFromConfig(null, "m"), /has no hidden_size/);
  assert.throws(
    () => modelFromConfig({ ...llama, hidden_size: -1 }, "m"),
    /hidden_size that is not/,
  );
});

Deno.test("an unknown name gets the nearest ones, and a product name finds its id", async () => {
  await using home = await tempHome();
  using _env = withEnv({ HF_HUB_OFFLINE: "1", HF_HOME: home.path });
  await assert.rejects(recommendGpus({ model_name: "lama2-70" }), /the nearest are llama2-70b,/);
  await assert.rejects(predictGpu({ model_name: "gptj", gpu_id: "mi300" }), /nearest are mi300x,/);
  const named = await predictGpu({ model_name: "meta-llama/Llama-3.1-8B", gpu_id: "NVIDIA H100" });
  assert.deepEqual([named.model_name, named.gpu_id, named.extrapolated], [
    "llama3.1-8b",
    "h100_sxm",
    false,
  ]);
});

Deno.test("lathe plan takes any config as an extrapolation, and exits with 2 and 3", async () => {
  await using home = await tempHome();
  const config = {
    model_type: "novel",
    d_model: 4096,
    n_layers: 40,
    n_heads: 32,
    vocab_size: 50000,
  };
  await Deno.writeTextFile(join(home.path, "config.json"), JSON.stringify(config));
  const found = await runLathe(["plan", home.path, "--batch-size", "4", "--json"]);
  const { top_recommendation: top, workload } = JSON.parse(found.stdout);
  assert.deepEqual([found.code, top.extrapolated, workload.batch_size], [0, true, 4]);
  const none = await runLathe(["plan", "deepseek-r1"]);
  assert.equal(none.code, 3);
  assert.match(none.stdout, /Set --gpu-count to 2,/);
  const bad = await runLathe(["plan", "gptj", "--gpu-id", "t4", "--precision", "fp8"]);
  assert.deepEqual([bad.code, bad.stderr], [
    2,
    "error: T4 does not support fp8, only int8, fp16\n",
  ]);
});
