// The encoders that training starts from, when the user names none.
import type { Example } from "../../model/examples.ts";
import { isEnglish } from "../../task/language.ts";

/** Best first. `bytes` is the size of the download. */
export function encoderStarts(examples: readonly Example[]): { model: string; bytes: number }[] {
  const english = { model: "sentence-transformers/all-MiniLM-L6-v2", bytes: 91e6 };
  const multilingual = {
    model: "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    bytes: 480e6,
  };
  return isEnglish(examples) ? [english, multilingual] : [multilingual];
}
