import assert from "node:assert/strict";
import { OpenAPIHono } from "@hono/zod-openapi";
import { tempHome } from "../../base/testing.ts";
import { currentPlanner } from "../../planner/planner.ts";
import { plannerRoutes } from "./planner_routes.ts";

const words = (text: string) => text.split(/\s+/);
const PREDICTION_KEYS = words(`gpu_id model_name scenario accuracy_tier framework
  pred_throughput_tok_per_sec roofline_tput_tok_per_sec efficiency_ratio model_size_gb kv_cache_gb
  memory_total_gb vram_utilization memory_fit_verdict vram_fits training_data_tier has_training_data`);
const RESULT_KEYS = words(`gpu_name vendor vram_gb vram_headroom price_per_gpu_hr throughput
  cost_efficiency watts tokens_per_watt cost_per_million_tokens`);
const REQUEST = { model_name: "llama2-70b", gpu_id: "mi300x" };

function mounted() {
  const app = new OpenAPIHono().route("/", plannerRoutes()) as OpenAPIHono;
  const send = async (path: string, body?: unknown, type = "application/json") => {
    const response = await app.request(
      path,
      body === undefined ? {} : {
        method: "POST",
        headers: { "content-type": type },
        body: typeof body === "string" ? body : JSON.stringify(body),
      },
    );
    return { status: response.status, headers: response.headers, body: await response.json() };
  };
  return { app, send };
}

const lacks = (object: object, keys: string[]) => keys.filter((key) => !(key in object));

Deno.test("the routes answer with GPU Perf Prophet's keys, defaults and ids", async () => {
  await using _home = await tempHome();
  const { send } = mounted();
  const { body, headers } = await send("/predict", { ...REQUEST, batch_size: "32", extra: 1 });
  assert.deepEqual(lacks(body, PREDICTION_KEYS), []);
  assert.deepEqual([body.scenario, body.accuracy_tier, body.framework], ["Offline", "99", "vllm"]);
  assert.deepEqual(body.meta, {
    request_id: headers.get("x-request-id"),
    ...currentPlanner().version,
  });
  assert.equal(body.meta.pricing_snapshot_date, "2026-08-22");
  assert.match(body.meta.model_artifact_sha256, /^[0-9a-f]{64}$/);

  const { gpus } = (await send("/gpus")).body;
  assert.deepEqual(lacks(gpus[0], words("id name vendor architecture vram_gb in_model_scope")), []);
  const tiers = [];
  for (const gpu_id of words("h100_sxm h200_sxm mi300x mi325x mi355x a100_sxm_80gb l4 rtx4090")) {
    tiers.push((await send("/predict", { ...REQUEST, gpu_id })).body.training_data_tier);
  }
  assert.deepEqual(
    tiers,
    words("sufficient sufficient below_floor below_floor below_floor none none none"),
  );
  const { models } = (await send("/models")).body;
  for (const name of words("gptj llama2-70b llama3.1-405b llama3.1-8b mixtral-8x7b")) {
    assert.ok(models.includes(name));
  }
});

Deno.test("/predict/batch takes and gives bare arrays of up to 50", async () => {
  await using _home = await tempHome();
  const { send } = mounted();
  const single = (await send("/predict", REQUEST)).body;
  const { body } = await send("/predict/batch", Array(50).fill(REQUEST));
  assert.equal(body.length, 50);
  assert.deepEqual({ ...body[49], meta: single.meta }, single);
  assert.ok(body[49].meta.request_id);
  assert.deepEqual((await send("/predict/batch", [])).body, []);
});

Deno.test("/recommend prices a million tokens, and says why nothing is feasible", async () => {
  await using _home = await tempHome();
  const { send } = mounted();
  const unset = { budget_per_gpu_hr: 0, min_throughput_tok_per_sec: null };
  const { body } = await send("/recommend", { model_name: "llama2-70b", ...unset });
  const top = body.top_recommendation;
  assert.deepEqual([top, body.infeasibility], [body.frontier[0], null]);
  for (const gpu of [top, ...body.filtered]) {
    assert.deepEqual(lacks(gpu, [...PREDICTION_KEYS, ...RESULT_KEYS]), []);
  }
  const millionsAnHour = top.throughput * 3600 / 1e6;
  assert.ok(Math.abs(top.cost_per_million_tokens * millionsAnHour - top.price_per_gpu_hr) < 1e-9);
  assert.equal(body.dominated.at(-1).price_per_gpu_hr, null);

  const none = (await send("/recommend", {
    model_name: "llama2-70b",
    precision: "fp8",
    budget_per_gpu_hr: 0.1,
  })).body;
  assert.equal(none.top_recommendation, null);
  const ids = (category: string) =>
    none.infeasibility.reasons.find((reason: { category: string }) => reason.category === category)
      .gpu_ids;
  assert.ok(ids("precision_unsupported").includes("a100_sxm_80gb"));
  assert.ok(ids("memory_does_not_fit").includes("l4"));
  assert.ok(ids("over_budget").includes("gh200_144gb"));
});

Deno.test("bad requests get 422 with a detail that names the cause", async () => {
  await using _home = await tempHome();
  const { send } = mounted();
  for (
    const [path, body, detail] of [
      ["/predict", { ...REQUEST, batch_size: 257 }, /batch_size/],
      ["/predict", { ...REQUEST, input_tokens: 63 }, /input_tokens/],
      ["/predict", { ...REQUEST, output_tokens: 1.5 }, /output_tokens/],
      ["/predict", { ...REQUEST, scenario: "Interactive" }, /scenario/],
      ["/predict", { ...REQUEST, model_name: "x".repeat(101) }, /model_name/],
      ["/predict", { ...REQUEST, gpu_id: "mi300" }, /nearest are mi300x/],
      ["/predict", { ...REQUEST, precision: "fp4" }, /does not support fp4/],
      ["/predict", { ...REQUEST, gpu_id: "rtx_pro_4500" }, /unknown/],
      ["/predict", "{", /must be JSON/],
      ["/predict/batch", Array(51).fill(REQUEST), /50/],
      ["/predict/batch", [REQUEST, {}], /1\.model_name/],
      ["/recommend", { model_name: "gptj", budget_per_gpu_hr: -1 }, /budget_per_gpu_hr/],
      // Only the command line looks for models on disk or on the Hub.
      ["/recommend", { model_name: "." }, /Unknown model/],
    ] as const
  ) {
    const answer = await send(path, body);
    assert.equal(answer.status, 422);
    assert.match(answer.body.detail, detail);
  }
  assert.equal((await send("/predict", REQUEST, "text/plain")).status, 422);
  assert.equal((await send("/predict", " ".repeat(2 ** 20 + 1))).status, 413);
});

Deno.test("the OpenAPI document gives the limits and defaults", async () => {
  await using _home = await tempHome();
  const document = mounted().app.getOpenAPI31Document({
    openapi: "3.1.0",
    info: { title: "", version: "" },
  });
  const { schema } = JSON.parse(JSON.stringify(document)).paths["/predict"].post.requestBody
    .content["application/json"];
  assert.deepEqual(schema.required, ["model_name", "gpu_id"]);
  assert.deepEqual([schema.properties.batch_size.maximum, schema.properties.batch_size.default], [
    256,
    32,
  ]);
});
