import assert from "node:assert/strict";
import { join } from "node:path";
import { InputError } from "../base/errors.ts";
import { runLathe, tempHome } from "../base/testing.ts";
import { compile } from "../variant/compile.ts";
import { withEngine } from "../variant/target.ts";
import { tinyCheckpoint } from "../model/testing.ts";
import { race } from "./race.ts";
import { findTiming } from "./store.ts";
import { measure, timeWorkloads } from "./timing.ts";

const WORKLOAD = { prompt_tokens: 8, output_tokens: 4, concurrency: 2 };
const BRIEF = { rounds: 2, seconds: 0 };
const ONE = { threads: 1 };

Deno.test("timing in processes of their own", async (t) => {
  await using home = await tempHome();
  const model = await tinyCheckpoint(home.path);
  const onnx = await compile(model, { runtime: "onnx" });
  const gguf = await compile(model, { runtime: "gguf" });

  await t.step("peak memory is the child's, and the row is found by exact settings", async () => {
    const ballast = new Uint8Array(2 ** 29).fill(1);
    const measured = await measure(onnx, ONE, WORKLOAD, BRIEF);
    assert.ok(measured.peak_memory_bytes > 2 ** 24 && measured.peak_memory_bytes < ballast.length);
    assert.equal(measured.rounds, 2);
    const row = await findTiming(onnx, { threads: 1, sequences: 2 }, WORKLOAD);
    assert.deepEqual(row?.measured, measured);
    assert.equal(row.variant.model, "tiny-gpt2");
    assert.equal(await findTiming(onnx, { threads: 2 }, WORKLOAD), undefined);
    assert.equal(await findTiming(onnx, ONE, { ...WORKLOAD, prompt_tokens: 9 }), undefined);
    assert.equal(await findTiming(gguf, ONE, WORKLOAD), undefined);
  });

  await t.step("growing workloads share a process, and a smaller one gets a new one", async () => {
    const workloads = [8, 16, 4].map((prompt_tokens) => ({ ...WORKLOAD, prompt_tokens }));
    const [a, b, c] = await timeWorkloads(onnx, ONE, workloads, BRIEF);
    assert.deepEqual([a, b, c].map(({ workload }) => workload), workloads);
    assert.equal(a.measured.load_ms, b.measured.load_ms);
    assert.notEqual(a.measured.load_ms, c.measured.load_ms);
  });

  for (const memoryLimitBytes of [Infinity, 1]) {
    await t.step(`a race within ${memoryLimitBytes} bytes ranks by weighted time`, async () => {
      const entrants = [{ variant: onnx, weight: 1e30 }, { variant: gguf }]
        .map((entrant) => ({ ...entrant, settings: ONE }));
      const result = await race(entrants, WORKLOAD, { timeLimitS: 0.2, memoryLimitBytes });
      assert.equal(result.interleaved, memoryLimitBytes > 1);
      assert.deepEqual(result.results.map(({ rank }) => rank), [2, 1]);
      assert.ok(await findTiming(gguf, await withEngine(gguf, ONE), WORKLOAD));
    });
  }

  await t.step("an abort stops the child", async () => {
    const endless = { rounds: Infinity, seconds: 0 };
    const timing = timeWorkloads(onnx, ONE, [WORKLOAD], endless, AbortSignal.timeout(300));
    await assert.rejects(timing, { name: "TimeoutError" });
  });

  await t.step("the child's refusal is the caller's", async () => {
    await Deno.writeTextFile(join(onnx.path, "model.onnx"), "torn");
    await assert.rejects(measure(onnx, ONE, WORKLOAD, BRIEF), InputError);
  });

  await t.step("`measure` refuses a workload past the context in one line", async () => {
    const { code, stderr } = await runLathe(["measure", gguf.path, "--prompt-tokens", "400"]);
    assert.equal(code, 2);
    assert.match(stderr, /^error: Cannot fit 400 prompt and 64 output tokens .* of 256[^\n]*\n$/);
  });
});
