// The decoders that training starts from, when the user names none.
import type { Example } from "../../model/examples.ts";
import { isEnglish } from "../../task/language.ts";

/** Best first. `bytes` is the size of the download. */
export function decoderStarts(examples: readonly Example[]): { model: string; bytes: number }[] {
  const english = { model: "HuggingFaceTB/SmolLM2-135M-Instruct", bytes: 272e6 };
  const multilingual = { model: "Qwen/Qwen2.5-0.5B-Instruct", bytes: 1e9 };
  return isEnglish(examples) ? [english, multilingual] : [multilingual];
}
