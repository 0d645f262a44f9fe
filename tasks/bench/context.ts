import { usableThreads } from "../../lib/host/limits.ts";
import { median } from "../../lib/math/stats.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import { prefill } from "../../lib/runtimes/engine.ts";
import type { ContextResult } from "../../lib/site/benchmarks.ts";
import { compile } from "../../lib/variant/compile.ts";
import { loadVariant } from "../../lib/variant/target.ts";
import { benchCommand, publish, recordTable } from "../cli.ts";

const CONTEXTS = [64, 512];
const ROUNDS = 15;
const STEPS = 12;

export default benchCommand(
  "context",
  "time an ONNX decode step at contexts 64 and 512",
  "bench context",
)
  .argument("[model]", "a Hub id or a checkpoint folder", "openai-community/gpt2")
  .action(async (model, flags) => {
    await publish(
      flags,
      await benchContext(model, usableThreads()),
      ({ rows }) =>
        recordTable(rows.map((row) => ({
          precision: row.precision,
          "ms at 64": row.ms_at_64.toFixed(2),
          "ms at 512": row.ms_at_512.toFixed(2),
          ratio: row.ratio.toFixed(2),
        }))),
    );
  });

/** What a longer context adds to a decode step on ONNX Runtime. The two lengths take turns. */
async function benchContext(model: string, threads: number): Promise<ContextResult> {
  const rows = [];
  for (const precision of ["f32", "q8", "q4"]) {
    const variant = await compile(model, { precision, method: "nearest" });
    const lanes = [];
    await using open = new AsyncDisposableStack();
    for (const context of CONTEXTS) {
      const { engine } = open.use(await loadVariant(variant, { threads }));
      await prefill(
        engine,
        0,
        Array.from({ length: context }, (_, index) => index % engine.vocabSize),
      );
      lanes.push({ engine, context, stepMs: [] as number[] });
    }
    for (let round = 0; round < ROUNDS; round++) {
      for (const { engine, context, stepMs } of lanes) {
        const times = [];
        for (let step = 0; step < STEPS; step++) {
          const startMs = performance.now();
          await engine.step([{ sequence: 0, tokens: [step], logits: "last" }]);
          times.push(performance.now() - startMs);
          engine.truncate(0, context);
        }
        stepMs.push(median(times));
        // The other engine's threads spin for a while after its last step.
        await new Promise((resolve) => setTimeout(resolve, 50));
      }
    }
    const [short, long] = lanes.map(({ stepMs }) => stepMs);
    const ratio = median(long.map((ms, round) => ms / short[round]));
    rows.push({
      precision,
      ms_at_64: rounded(median(short)),
      ms_at_512: rounded(median(long)),
      ratio: rounded(ratio),
    });
  }
  return { model, threads, rows };
}
