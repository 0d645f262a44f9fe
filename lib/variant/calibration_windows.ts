import { readText } from "../base/files.ts";
import { userPath } from "../base/paths.ts";
import {
  chatWindows,
  defaultWindows,
  type Limits,
  proseWindows,
} from "../compress/calibrate/windows.ts";
import type { CompressionSettings } from "../compress/method.ts";
import type { Tokenizer } from "../model/tokenizer.ts";
import { calibrationRows } from "./calibration_rows.ts";

/** The tokens that calibration runs: the user's chats or prose, or else the default text. */
export async function windowsFor(
  settings: CompressionSettings,
  tokenizer: Tokenizer,
  limits: Limits,
): Promise<number[][]> {
  const { calibration: path, calibrationTokens } = settings;
  if (path === undefined) return defaultWindows(tokenizer, limits, calibrationTokens);
  const rows = await calibrationRows(settings);
  if (rows) return chatWindows(rows, tokenizer, limits, calibrationTokens);
  const text = await readText(userPath(path));
  return proseWindows(text, path, tokenizer, limits, calibrationTokens);
}
