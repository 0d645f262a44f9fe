import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { runLathe, tempHome } from "../base/testing.ts";
import { storePath } from "../measure/store.ts";
import { shapeFromConfig } from "../model/config.ts";
import { TINY_CONFIGS, tinyCheckpoint } from "../model/testing.ts";
import { parameterCount } from "../model/transformer.ts";
import { expectedLayout } from "../variant/recipe.ts";
import { type JobSpec, makeJob, parseJob } from "./job.ts";
import { runJob } from "./job_run.ts";
import { planSweep } from "./sweep_plan.ts";
import { planSyntheticSweep } from "./sweep_synthetic.ts";

const SPEC = {
  format: 1,
  kind: "timing",
  model: "tiny",
  config: TINY_CONFIGS.qwen3,
  recipe: { runtime: "gguf", precision: "q4", prune: 0 },
  settings: { threads: 1, sequences: 1, context_tokens: 64 },
  workloads: [{ prompt_tokens: 4, output_tokens: 2, concurrency: 1 }],
  effort: { rounds: 1, seconds: 0 },
} satisfies JobSpec;

Deno.test("a job's id follows its meaning, not its spelling, and never changes", () => {
  const reversed = <T extends object>(value: T) =>
    Object.fromEntries(Object.entries(value).reverse()) as T;
  const recipe = { ...SPEC.recipe, precision: "Q4_0" };
  const job = makeJob(reversed({ ...SPEC, recipe, config: reversed(SPEC.config) }));
  assert.equal(job.job_id, makeJob(SPEC).job_id);
  assert.equal(job.job_id, "bcfa88d1d2a9235a");
  assert.notEqual(makeJob({ ...SPEC, repeat: 1 }).job_id, job.job_id);
  assert.deepEqual(parseJob(JSON.parse(JSON.stringify(job))), job);
});

Deno.test("a job that is changed, malformed or newer is refused", () => {
  const job = makeJob(SPEC);
  assert.throws(() => parseJob({ ...job, model: "other" }), /job_id/);
  assert.throws(() => parseJob({ ...job, script: "x" }), /Unrecognized key/);
  assert.throws(() => parseJob({ ...job, workloads: [] }), /workloads/);
  assert.throws(() => parseJob({ ...job, format: 2 }), /format 2/);
  assert.throws(() => parseJob(null), { name: "InputError" });
});

Deno.test("the default grid has 12 ONNX variants a model, fitted to its context", async () => {
  await using home = await tempHome();
  const models = [await tinyCheckpoint(home.path)];
  const jobs = await planSweep({ models });
  const scored = jobs.filter(({ kind, recipe }) => kind === "quality" && recipe.runtime === "onnx");
  assert.equal(scored.length, 12);
  assert.equal(Math.max(...jobs.map(({ recipe }) => recipe.prune)), 0.4);
  assert.ok(jobs[0].kind === "timing");
  assert.deepEqual(jobs[0].workloads.map(({ prompt_tokens }) => prompt_tokens), [32, 192]);
  await assert.rejects(planSweep({ models, prompt_tokens: [512] }), /context of 256/);
  await assert.rejects(planSweep({ models, precision: ["q9"] }), /no precision "q9"/);
  const f16 = await planSweep({ models, precision: ["f16"] });
  assert.deepEqual([...new Set(f16.map(({ recipe }) => recipe.runtime))], ["gguf"]);
});

Deno.test("the synthetic plan is seeded, and spans 10M to 3B parameters", () => {
  const jobs = planSyntheticSweep().filter((job) => job.kind === "timing");
  assert.deepEqual(planSyntheticSweep(), jobs);
  assert.notDeepEqual(planSyntheticSweep(2)[0], jobs[0]);
  assert.equal(new Set(jobs.map(({ job_id }) => job_id)).size, jobs.length);
  const sizes = jobs.map(({ config }) => parameterCount(shapeFromConfig(config, "test")));
  assert.ok(Math.min(...sizes) < 12e6 && Math.max(...sizes) >= 3e9);
});

Deno.test("the synthetic plan ends where no shape has a size that it wants", () => {
  // This seed asks for a GPT-2 of 15M parameters with 16,384 tokens.
  const models = planSyntheticSweep(4).map(({ model }) => model);
  assert.ok(models.some((model) => /^synthetic-gpt2-.*-16384$/.test(model)));
});

Deno.test("the synthetic plan prunes only what can be pruned", () => {
  // This seed draws a share that its shape cannot lose.
  const pruned = planSyntheticSweep(7).filter(({ recipe }) => recipe.prune);
  assert.ok(pruned.length > 10);
  for (const { config, recipe } of pruned) {
    const whole = shapeFromConfig(config, "test");
    assert.ok(parameterCount(expectedLayout(whole, recipe).shape) < parameterCount(whole));
  }
});

Deno.test("a synthetic job runs, marks its rows, and leaves no weights behind", async () => {
  await using home = await tempHome();
  const job = makeJob(SPEC);
  const [row] = await runJob(job);
  assert.deepEqual([row.job_id, row.variant.method], [job.job_id, "synthetic"]);
  assert.deepEqual(readdirSync(join(home.path, "synthetic")), []);
});

Deno.test("a sweep that is killed inside a write resumes, and redoes only that job", async () => {
  await using home = await tempHome();
  const args = ["sweep", await tinyCheckpoint(home.path), "--json"].concat(
    "--runtime onnx --precision f32,q4 --prune 0 --method nearest --threads 1".split(" "),
    "--prompt-tokens 4,8 --output-tokens 2 --rounds 1 --quality-tokens 64".split(" "),
  );
  const first = JSON.parse((await runLathe([...args, "--max-jobs", "3"])).stdout);
  assert.deepEqual([first.completed, first.remaining], [3, 1]);
  await Deno.truncate(storePath(), (await Deno.stat(storePath())).size - 50);

  const { code, stdout, stderr } = await runLathe(args);
  const second = JSON.parse(stdout);
  assert.equal(code, 0);
  assert.match(stderr, /line 5 is skipped/);
  assert.deepEqual([second.resumed, second.completed, second.rows.length], [2, 2, 6]);
  assert.deepEqual(second.rows.slice(0, 3), first.rows.slice(0, 3));
  assert.ok(second.rows.at(-1).quality.kl > 0);
});
