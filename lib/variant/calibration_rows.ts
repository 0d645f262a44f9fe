// Which rows of a user's file a variant is calibrated on, so that it is never scored on them.
import { InputError } from "../base/errors.ts";
import { digest, readText } from "../base/files.ts";
import { userPath } from "../base/paths.ts";
import { type CompressionSettings, DEFAULT_CALIBRATION_TOKENS } from "../compress/method.ts";
import { type Example, holdsExamples, promptId, readExamples } from "../model/examples.ts";
import { readStoredVariant, variantFolder } from "./variant.ts";

/** Few chats are shorter, template included, so more rows than this allows would go unread. */
const LEAST_ROW_TOKENS = 32;

/**
 * At most half of the prompts, so that the rest are left to score on. Their ids pick them, and not
 * the file's order or form. Nothing, unless `calibration` names a file of chats or prompts.
 */
export async function calibrationRows(
  settings: CompressionSettings,
): Promise<Example[] | undefined> {
  const { calibration: path, examples = {}, calibrationTokens = DEFAULT_CALIBRATION_TOKENS } =
    settings;
  if (path === undefined || !await holdsExamples(path, examples)) return undefined;
  const byId = new Map((await readExamples(path, examples)).map((row) => [promptId(row), row]));
  const count = Math.floor(Math.min(byId.size / 2, calibrationTokens / LEAST_ROW_TOKENS));
  if (!count) throw new InputError(`Too little calibration text: ${path} has only one prompt`);
  return [...byId.keys()].sort().slice(0, count).map((id) => byId.get(id)!);
}

/** What follows the user's calibration text, and the ids of its prompts if it holds such. */
export async function calibrationIdentity(
  settings: CompressionSettings,
): Promise<{ textDigest?: string; promptIds?: string[] }> {
  const rows = await calibrationRows(settings);
  const text = rows?.map(({ messages, answer }) => [messages, answer]) ??
    (settings.calibration && await readText(userPath(settings.calibration)));
  return { textDigest: text && digest(text), promptIds: rows?.map(promptId) };
}

/** The ids of the prompts that any of these `TARGET`s was calibrated on. */
export async function calibratedOn(...targets: (string | undefined)[]): Promise<string[]> {
  const folders = targets.flatMap((target) => target && variantFolder(target) || []);
  return (await Promise.all(folders.map(readStoredVariant))).flatMap((each) => each.calibratedOn);
}
