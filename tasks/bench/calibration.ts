import { rm } from "node:fs/promises";
import { Calibration } from "../../lib/compress/calibrate/statistics.ts";
import { calibrationWindows } from "../../lib/compress/calibrate/windows.ts";
import { DEFAULT_CALIBRATION_TOKENS } from "../../lib/compress/method.ts";
import { ownCpuMs } from "../../lib/host/load.ts";
import { openCheckpoint } from "../../lib/model/checkpoint.ts";
import { defaultText } from "../../lib/model/corpus.ts";
import { loadTokenizer } from "../../lib/model/tokenizer.ts";
import type { CalibrationResult } from "../../lib/site/benchmarks.ts";
import { benchCommand, publish, recordTable } from "../cli.ts";

const MODEL = "openai-community/gpt2";
/** Layers, and multiples of the default text. */
const CASES = [[1, 1], [4, 1], [1, 10]];

export default benchCommand(
  "calibration",
  "show how calibration time grows with layers and text",
  "bench calibration",
)
  .action(async (flags) => {
    await publish(
      flags,
      await benchCalibration(),
      ({ rows }) =>
        recordTable(
          rows.map(({ layers, tokens, cpu_s }) => ({ layers, tokens, "CPU seconds": cpu_s })),
          0,
        ),
    );
  });

/** How the time to gather statistics grows, on the first layers of GPT-2. */
async function benchCalibration(): Promise<CalibrationResult> {
  const whole = await openCheckpoint(MODEL);
  const tokenizer = await loadTokenizer(whole.folder);
  const rows = [];
  for (const [layers, multiple] of CASES) {
    const shape = { ...whole.shape, layers: whole.shape.layers.slice(0, layers) };
    const windows = calibrationWindows(
      defaultText("calibration"),
      "",
      tokenizer,
      shape,
      multiple * DEFAULT_CALIBRATION_TOKENS,
    );
    const calibration = new Calibration(
      { ...whole, shape, fingerprint: crypto.randomUUID() },
      windows,
      true,
    );
    // The backward pass reads the same tokens however long the text is.
    await calibration.gradients();
    const startMs = ownCpuMs();
    const store = await calibration.activations();
    const cpu_s = Math.round((ownCpuMs() - startMs) / 100) / 10;
    await rm(store.folder, { recursive: true });
    rows.push({ layers, tokens: windows.flat().length, cpu_s });
  }
  return { model: MODEL, rows };
}
