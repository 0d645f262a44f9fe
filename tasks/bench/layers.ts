import { mkdir, mkdtemp, rm } from "node:fs/promises";
import { join } from "node:path";
import { homePath } from "../../lib/base/paths.ts";
import { note } from "../../lib/base/progress.ts";
import { denoArguments, outputOf } from "../../lib/base/subprocess.ts";
import { formatBytes, formatDuration } from "../../lib/base/units.ts";
import { writeSyntheticCheckpoint } from "../../lib/model/synthetic.ts";
import type { LayersResult } from "../../lib/site/benchmarks.ts";
import { benchCommand, publish, table } from "../cli.ts";

const TIMED_LAYERS = [1, 2];

/** The sizes of Mistral-7B v0.1. */
const MISTRAL_7B = {
  model_type: "mistral",
  vocab_size: 32000,
  hidden_size: 4096,
  intermediate_size: 14336,
  num_hidden_layers: 32,
  num_attention_heads: 32,
  num_key_value_heads: 8,
  max_position_embeddings: 32768,
  rms_norm_eps: 1e-5,
  sliding_window: 4096,
};

export default benchCommand(
  "layers",
  "Time a calibrated compile of a few random layers in Mistral-7B's shape, and extrapolate",
  "bench layers",
)
  .action(async (flags) => {
    const rows: LayersResult["rows"] = [];
    for (const layers of TIMED_LAYERS) rows.push(await compileLayers(layers));
    const [few, more] = rows;
    const layers = MISTRAL_7B.num_hidden_layers;
    const whole = (key: "calibration_s" | "write_s" | "statistics_bytes") =>
      Math.round(
        few[key] + (more[key] - few[key]) * (layers - few.layers) / (more.layers - few.layers),
      );
    rows.push({
      layers,
      extrapolated: true,
      calibration_s: whole("calibration_s"),
      write_s: whole("write_s"),
      statistics_bytes: whole("statistics_bytes"),
      peak_memory_bytes: null,
    });
    const result: LayersResult = { shape: "Mistral-7B", weights: "synthetic", rows };
    await publish(flags, result, () =>
      table([
        ["layers", "calibration", "rounding and writing", "statistics", "peak memory"],
        ...rows.map((row) => [
          `${row.layers}${row.extrapolated ? ", extrapolated" : ""}`,
          ...[row.calibration_s, row.write_s].map(formatDuration),
          ...[row.statistics_bytes, row.peak_memory_bytes].map((n) => n ? formatBytes(n) : ""),
        ]),
      ]));
  });

async function compileLayers(layers: number): Promise<LayersResult["rows"][number]> {
  note(`Compiling ${layers} of Mistral-7B's layers`);
  await mkdir(homePath("bench"), { recursive: true });
  const folder = await mkdtemp(homePath("bench", "layers-"));
  await using _ = { [Symbol.asyncDispose]: () => rm(folder, { recursive: true }) };
  const checkpoint = join(folder, "checkpoint");
  const config = { ...MISTRAL_7B, num_hidden_layers: layers };
  await writeSyntheticCheckpoint(checkpoint, config, { dtype: "BF16" });
  const args = denoArguments("tasks/bench/layers/compile.ts", checkpoint, join(folder, "home"));
  const stdout = await outputOf(Deno.execPath(), args, "Cannot compile the model");
  return { layers, extrapolated: false, ...JSON.parse(stdout) };
}
