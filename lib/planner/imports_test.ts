import assert from "node:assert/strict";
import { join } from "node:path";
import { tempHome } from "../base/testing.ts";
import { additionsPath, readAdditions } from "./additions.ts";
import { shippedCatalog, shippedResults } from "./catalog.ts";
import { forgetPlannerData, importPlannerData } from "./imports.ts";
import { readSummary } from "./mlperf.ts";
import { predictGpu, recommendGpus } from "./plan.ts";
import { currentPlanner } from "./planner.ts";

const TEST_DATA = Deno.env.get("LATHE_TEST_DATA");

/** A made-up submission, in the columns of MLCommons' file. */
const SUBMISSION = {
  Submitter: "Example",
  Category: "closed",
  Suite: "datacenter",
  Platform: "synthetic",
  Model: "llama2-70b-99",
  Scenario: "Offline",
  Accelerator: "AMD Instinct MI350X 288GB HBM3e (x15)",
  "Total Accelerators": 16,
  Software: "vLLM 0.15",
  version: "v6.1",
  Performance_Result: 15 * 9000,
  Performance_Units: "Tokens/s",
};

async function saved(folder: string, name: string, text: string): Promise<string> {
  await Deno.writeTextFile(join(folder, name), text);
  return join(folder, name);
}

Deno.test("an imported round is cleaned, learned once, and can be forgotten", async () => {
  await using home = await tempHome();
  const request = { model_name: "llama2-70b", gpu_id: "mi350x" };
  const before = await predictGpu(request);
  const flawed = [
    { Model: "llama2-70b-99.9" },
    { Model: "resnet" },
    { Category: "open" },
    { errors: 1 },
    { Performance_Units: "Queries/s" },
    { Performance_Result: 1e9 },
    { System: "MaxQ" },
    { Accelerator: "NVIDIA H200 (x8) and NVIDIA B200 (x8)" },
    { Accelerator: "Unheard Of" },
    { version: "next" },
  ].map((flaw) => ({ ...SUBMISSION, ...flaw }));
  const path = await saved(home.path, "summary.json", JSON.stringify([SUBMISSION, ...flawed]));
  const { results_added, skipped } = await importPlannerData(path);
  assert.deepEqual([results_added, Object.keys(skipped).length], [1, flawed.length]);

  const after = await predictGpu(request);
  assert.equal(Math.round(after.pred_throughput_tok_per_sec), 9000);
  assert.deepEqual([before.training_data_tier, after.training_data_tier], ["none", "below_floor"]);
  assert.notEqual(after.meta.model_artifact_sha256, before.meta.model_artifact_sha256);
  assert.equal((await importPlannerData(path)).results_added, 0);
  assert.equal(await forgetPlannerData("v6.1"), 1);
  assert.deepEqual({ ...await predictGpu(request), meta: 0 }, { ...before, meta: 0 });
});

Deno.test("a user's table sets prices and adds GPUs, for one call or for good", async () => {
  await using home = await tempHome();
  const path = await saved(
    home.path,
    "ours.csv",
    "Our quotes\r\nGPU;Price;VRAM (GB);Bandwidth (GB/s);FP16 TFLOPS\r\n" +
      "H200;1,0\r\nh200_sxm;9\r\nNVIDIA H200 SXM;1,5\r\nx1;0,01;400;3000;800\r\nTotal;11,51\r\n",
  );
  const prices = async (tables: string[]) => {
    const { frontier, dominated } = await recommendGpus({ model_name: "llama2-70b" }, { tables });
    const price = (id: string) =>
      [...frontier, ...dominated].find((gpu) => gpu.gpu_id === id)?.price_per_gpu_hr;
    return [price("h200_sxm"), price("x1"), price("mi355x")];
  };
  const shipped = await prices([]);
  assert.deepEqual(await prices([path]), [1.5, 0.01, 8.6]);
  assert.deepEqual(await prices([]), shipped);
  await importPlannerData(path);
  assert.deepEqual(await prices([]), [1.5, 0.01, 8.6]);
  await forgetPlannerData("prices");
  assert.deepEqual(await prices([]), [shipped[0], null, 8.6]);
});

Deno.test("a bad file is refused with its cause, and earlier imports stay", async () => {
  await using home = await tempHome();
  await importPlannerData(await saved(home.path, "good.csv", "gpu,price\nl4,0.5"));
  for (
    const [name, text, message] of [
      [
        "a.csv",
        "gpu,price\nl4,9\nh10_sxm,2",
        /line 3: Unknown GPU "h10_sxm"; the nearest are h100_sxm/,
      ],
      ["a.csv", "gpu,price\nl4,-1", /line 2: price_per_gpu_hr is -1/],
      ["a.csv", "gpu,price (€),name\nl4,1,L4", /has no price/],
      ["a.csv", "gpu,vram_gb\nx1,80", /needs vram_gb, bandwidth_gb_per_s and fp16_tflops/],
      ["a.csv", "gpu,watts\nl4,80\nl4,90", /line 3 describes l4 a second time/],
      ["a.json", "[{", /as JSON/],
      ["a.json", "{}", /not MLPerf's summary_results.json/],
      ["a.json", JSON.stringify([{ ...SUBMISSION, Category: "open" }]), /open division/],
    ] as const
  ) {
    await assert.rejects(importPlannerData(await saved(home.path, name, text)), {
      name: "InputError",
      message,
    });
  }
  assert.equal(currentPlanner().prices.get("l4")?.usdPerHour, 0.5);
});

Deno.test("stored additions of format 1 open, and a newer format is refused by name", async () => {
  await using home = await tempHome();
  await Deno.mkdir(join(home.path, "planner"));
  await Deno.copyFile(new URL("testdata/additions_v1.json", import.meta.url), additionsPath());
  const { gpus, prices, results } = readAdditions();
  assert.deepEqual([gpus[0].watts, prices[0].price_per_gpu_hr, results[0].round], [
    500,
    1.25,
    "v6.1",
  ]);
  await Deno.writeTextFile(additionsPath(), '{"format":2}');
  assert.throws(readAdditions, /has format 2/);
});

Deno.test({
  name: "MLCommons' own v6.0 file gives the shipped rows, which were cleaned independently",
  ignore: !TEST_DATA,
  async fn() {
    const path = join(TEST_DATA!, "gpu", "summary_results_v6.0.json");
    const { results } = await readSummary(path, shippedCatalog());
    const shipped = shippedResults().filter((r) =>
      r.round === "v6.0" && r.gpu_id !== "rtx_pro_4500"
    );
    const lines = (rows: typeof results) =>
      new Set(
        rows.map((row) =>
          JSON.stringify({ ...row, tokens_per_s_per_gpu: row.tokens_per_s_per_gpu.toPrecision(4) })
        ),
      );
    assert.deepEqual(lines(results), lines(shipped));
  },
});
