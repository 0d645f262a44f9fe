import assert from "node:assert/strict";
import { shapeFromConfig } from "../model/config.ts";
import { stockLayout } from "../variant/stock.ts";
import { shippedCatalog } from "./catalog.ts";
import { HOST_PLAN } from "./host_schemas.ts";
import { HostTimings } from "./host_timings.ts";
import { planHosts } from "./hosts.ts";
import { modelFromLayout } from "./hub_model.ts";
import { MLPERF_CONFIGS } from "./mlperf_configs.ts";

const LENGTHS = { prompt_tokens: 100, output_tokens: 51 };
const near = (a, b, share = 1e-3) => assert.ok(Math.abs(a - b) <= share * b, `${a} is not ${b}`);

/** Alone, a request takes 500 ms for its prompt and 500 for its answer. */
function predict({ prompt_tokens, concurrency }) {
  const [step, first] = [8 + 2 * concurrency, 5 * prompt_tokens];
  return {
    decode_ms_per_token: step,
    decode_ms_interval: [step / 2, 2 * step],
    first_token_ms: first,
    first_token_ms_interval: [first / 2, 2 * first],
  };
}

function planned(request, { timings = [], memory_bytes = 100 } = {}) {
  const hosted = {
    variant: {
      model: "m",
      precision: "q8",
      method: "quick",
      path: "p",
      engine: "lathe",
      threads: 2,
    },
    timings: new HostTimings(LENGTHS, predict, timings),
    memoryBytes: (slots) => 10 + slots,
    commandsFor: (batches) => batches.map(String),
  };
  const all = { batch_size: 8, output_tokens: LENGTHS.output_tokens, ...request };
  return HOST_PLAN.parse(planHosts({ cpu: "c", memory_bytes }, hosted, all));
}

const timing = (concurrency, decode_ms_per_token, first_token_ms, lengths = LENGTHS) => (
  { workload: { ...lengths, concurrency }, measured: { decode_ms_per_token, first_token_ms } }
);

Deno.test("hosts are counted from prompts and answers, and priced only by the user", () => {
  // With 8 slots a request takes 500 + 50 × 24 / 8 ms of a host, which may be 80% busy.
  const plan = planned({ requests_per_s: 100, price_per_host_hr: 0.1 });
  assert.deepEqual([plan.enough, plan.hosts_needed, plan.each_host.slots], [false, 82, 8]);
  assert.deepEqual(plan.hosts_needed_interval, [41, 163]);
  near(plan.each_host.load, 100 * 0.65 / 82);
  near(plan.cost_per_month, 82 * 73);
  near(plan.cost_per_million_tokens_at_load, 8.2 / (100 * 51 * 3600 / 1e6));
  assert.match(plan.verdict, /^This host is not enough.* 100 takes 82 hosts/);

  const light = planned({ requests_per_s: 0.01 });
  assert.deepEqual([light.enough, light.each_host.slots, light.cost_per_month], [true, 1, null]);
  assert.match(light.verdict, /^This host is enough/);
  assert.match(planned({ requests_per_s: 1 }).verdict, /^This host is probably enough/);
});

Deno.test("memory bounds the slots, and so the rate", () => {
  const request = { requests_per_s: 100 };
  assert.equal(planned(request, { memory_bytes: 11 }).hosts_needed, 125);
  const none = planned(request, { memory_bytes: 10 });
  assert.deepEqual([none.enough, none.hosts_needed, none.obstacle], [false, null, "memory"]);
});

Deno.test("a limit on waiting is met at the rate that Erlang's formula for one slot gives", () => {
  // With a service time of 1 s, a wait of at most t < 1 s has the chance (1 - rate) e^(rate t).
  const limits = { batch_size: 1, requests_per_s: 10 };
  for (const limit of [{ max_first_token_ms: 500 + 800 }, { max_p95_ms: 1000 + 800 }]) {
    const { each_host: { max_requests_per_s: rate }, hosts_needed } = planned({
      ...limits,
      ...limit,
    });
    near((1 - rate) * Math.exp(0.8 * rate), 0.95, 0.015);
    assert.equal(hosts_needed, Math.ceil(10 / rate));
  }
  const { each_host, hosts_needed } = planned({ requests_per_s: 100, max_latency_ms: 11 });
  assert.deepEqual([each_host.slots, each_host.token_p95_ms, hosts_needed], [1, 10, 125]);
  const none = planned({ requests_per_s: 1, max_latency_ms: 9 });
  assert.deepEqual([none.obstacle, none.hosts_needed_interval[1]], ["latency", null]);
  assert.match(none.verdict, /would not help.* 10 ms for each token, over the limit of 9/);
});

Deno.test("timings replace predictions, and count as measured only if they span the batches", () => {
  const request = { requests_per_s: 100, batch_size: 4 };
  const facts = (...timings) => {
    const { basis, measure_commands, hosts_needed } = planned(request, { timings });
    return [basis, `${measure_commands}`, hosts_needed];
  };
  const hosts = (promptMs, stepMs) => Math.ceil(100 * (promptMs + 50 * stepMs / 4) / 800);
  const longer = timing(1, 20, 2000, { ...LENGTHS, prompt_tokens: 200 });
  const [alone, full] = [timing(1, 30, 250), timing(4, 33, 900)];
  assert.deepEqual(facts(), ["predicted", "1,4", hosts(500, 16)]);
  assert.deepEqual(facts(longer), ["scaled", "1,4", hosts(1000, 2 * 16)]);
  assert.deepEqual(facts(alone, longer), ["scaled", "4", hosts(250, 3 * 16)]);
  assert.deepEqual(facts(timing(1, 99, 99), alone, full, longer), ["measured", "", hosts(250, 33)]);
});

Deno.test("the configs of MLPerf's models have the sizes of the catalog", () => {
  for (const model of shippedCatalog().models) {
    const config = MLPERF_CONFIGS[model.name];
    if (config.model_type !== "llama") {
      assert.throws(() => shapeFromConfig(config, "m"), /unsupported architecture/);
      continue;
    }
    const size = modelFromLayout(stockLayout(shapeFromConfig(config, "m")), "m");
    near(size.total_params_b, model.total_params_b);
    assert.equal(size.kv_values_per_token, model.kv_values_per_token);
  }
});
