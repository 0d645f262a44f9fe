import { rm } from "node:fs/promises";
import process from "node:process";
import { Calibration } from "../compress/calibrate/statistics.ts";
import { calibrationWindows } from "../compress/calibrate/windows.ts";
import { DEFAULT_CALIBRATION_TOKENS } from "../compress/method.ts";
import { type Host, thisHost } from "../host/identity.ts";
import { openCheckpoint } from "../model/checkpoint.ts";
import { defaultText } from "../model/corpus.ts";
import { loadTokenizer } from "../model/tokenizer.ts";

const MODEL = "openai-community/gpt2";
/** Layers, and multiples of the default text. */
const CASES = [[1, 1], [4, 1], [1, 10]];

export interface CalibrationResult {
  format: 1;
  hardware: Host;
  model: string;
  /** CPU time, which other work on the host hardly changes. */
  rows: { layers: number; tokens: number; cpu_s: number }[];
}

/** How the time to gather statistics grows, on the first layers of GPT-2. */
export async function benchCalibration(): Promise<CalibrationResult> {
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
    const before = process.cpuUsage();
    const store = await new Calibration(
      { ...whole, shape, fingerprint: crypto.randomUUID() },
      windows,
      true,
    ).activations();
    const { user, system } = process.cpuUsage(before);
    await rm(store.folder, { recursive: true });
    rows.push({
      layers,
      tokens: windows.flat().length,
      cpu_s: Math.round((user + system) / 1e5) / 10,
    });
  }
  return { format: 1, hardware: thisHost(), model: MODEL, rows };
}
