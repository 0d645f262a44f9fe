import assert from "node:assert/strict";
import { join } from "node:path";
import { runLathe, tempHome } from "../base/testing.ts";
import { compile } from "../jobs/compile.ts";
import { plan } from "../jobs/plan.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { madeUpResult } from "../report/testing.ts";
import { scriptedServer } from "../server/testing.ts";
import { thisHost } from "../host/identity.ts";
import { saveResult } from "./choice.ts";

const TRAFFIC = { requests_per_s: 1e5, input_tokens: 16, output_tokens: 5, batch_size: 1 };

Deno.test("a plan goes from prediction to this host's timings by the command that it gives", async () => {
  await using home = await tempHome();
  const model_name = await tinyCheckpoint(home.path, "llama");
  const hostOf = async (more = {}) =>
    (await plan({ model_name, ...TRAFFIC, probe: false, ...more })).host;
  const unbuilt = await hostOf();
  assert.deepEqual([unbuilt.basis, unbuilt.variant.path], ["predicted", null]);
  assert.match(unbuilt.measure_commands[0], /^lathe optimize \S+ --prompt-tokens 16 --output-t/);

  const { path } = await compile(model_name, { precision: "q4_k_m", method: "stock" });
  const [command] = (await hostOf()).measure_commands;
  const { stdout, stderr } = await runLathe([
    ...command.split(" ").slice(1),
    "--seconds=0.01",
    "--json",
  ]);
  assert.ok(stdout, stderr);
  const { first_token_ms, decode_ms_per_token } = JSON.parse(stdout);
  const timed = await hostOf();
  assert.deepEqual([timed.basis, timed.measure_commands, timed.variant.path], [
    "measured",
    [],
    path,
  ]);
  const hosts = 1e5 * (first_token_ms + 4 * decode_ms_per_token) / 1000 / 0.8;
  assert.ok(Math.abs(timed.hosts_needed - hosts) <= 1, `${timed.hosts_needed} for ${hosts}`);
  assert.equal((await hostOf({ input_tokens: 64 })).basis, "scaled");
  assert.equal((await hostOf({ input_tokens: 8000 })).obstacle, "context");

  const flags = ["--requests-per-s=0.01", "--input-tokens=16", "--output-tokens=5", "--no-probe"];
  const text = (await runLathe(["plan", path, ...flags, "--price-per-host-hr=0.1"])).stdout;
  assert.match(text, /^This host is enough[^]*measured on this host[^]*\$73 a month[^]*Best GPU/);

  const chosen = await compile(model_name, { precision: "q8", method: "nearest" });
  const result = madeUpResult(model_name);
  const choice = { ...result.choice, path: chosen.path, runtime: "gguf" };
  await saveResult("key", { ...result, choice, host: thisHost() });
  for (const model_name of [join(chosen.model, "config.json"), "choice"]) {
    assert.equal((await hostOf({ model_name })).variant.path, chosen.path);
  }

  await using server = await scriptedServer({ exposed: true });
  const { host, frontier } =
    await (await server.post("/plan", { model_name: "choice", ...TRAFFIC }))
      .json();
  assert.ok(host.hosts_needed > 1 && frontier[0].gpus_needed >= 1);
  for (const name of [path, "owner/name:Q4_K_M"]) {
    const { status, param } = await server.refusal("/plan", { model_name: name });
    assert.deepEqual([status, param], [400, "model_name"]);
  }
});

Deno.test("a plan says why no count of hosts would do, and refuses what it would ignore", async () => {
  await using home = await tempHome();
  const hostOf = async (model_name) => (await plan({ model_name, requests_per_s: 1 })).host;
  const config = { model_type: "novel", hidden_size: 64, n_layer: 2, n_head: 2, vocab_size: 99 };
  const path = join(home.path, "novel.json");
  await Deno.writeTextFile(path, JSON.stringify(config));
  assert.match((await hostOf(path)).verdict, /cannot plan.*"novel".*lathe load --rate 1/);
  await Deno.writeTextFile(path, JSON.stringify({ ...config, hidden_size: 2 ** 22 }));
  assert.equal((await hostOf(path)).obstacle, "memory");
  assert.equal((await plan({ model_name: "gptj" })).host, null);
  for (
    const [options, message] of [
      [{ max_p95_ms: 5 }, /--max-p95-ms needs --requests-per-s/],
      [{ price_per_host_hr: 1, gpu_id: "l4" }, /--price-per-host-hr cannot be used with --gpu-id/],
    ]
  ) await assert.rejects(plan({ model_name: "gptj", ...options }), message);
});
