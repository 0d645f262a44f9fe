// Writes a draft whose weights no checkpoint has: one with a new vocabulary, or a trained one.
import { digest } from "../base/files.ts";
import { ALGORITHM_VERSION, type Method } from "../compress/method.ts";
import { reuseFreedMemory } from "../host/allocator.ts";
import type { Checkpoint } from "../model/checkpoint.ts";
import { loadTokenizer } from "../model/tokenizer.ts";
import { piecesOf, transplant } from "../train/draft/transplant.ts";
import { cachedVariant } from "./cache.ts";
import { CheckpointSource } from "./checkpoint_source.ts";
import { layoutBytes } from "./recipe.ts";
import type { Variant } from "./variant.ts";

/** Raise it when the same models come to give other weights. */
const TRANSPLANT_VERSION = 1;

/** The donor with the model's tokenizer. Its tables are computed when they are read. */
export async function withVocabularyOf(model: Checkpoint, donor: Checkpoint): Promise<Checkpoint> {
  const [own, target] = [await loadTokenizer(donor.folder), await loadTokenizer(model.folder)];
  return {
    ...donor,
    ...transplant(donor, piecesOf(own, target), model.shape.vocabSize),
    folder: model.folder,
    fingerprint: digest(TRANSPLANT_VERSION, donor.fingerprint, model.fingerprint),
    floatType: "F32",
  };
}

export async function writeDraft(
  draft: Checkpoint,
  form: { precision: string; method: Method },
  facts: Pick<Variant, "drafts_for" | "trained" | "head_tokens">,
): Promise<Variant> {
  const key = digest(ALGORITHM_VERSION, draft.fingerprint, form, facts.head_tokens);
  return await cachedVariant(key, async (folder) => {
    using _ = reuseFreedMemory();
    const source = new CheckpointSource(draft, { method: form.method });
    const [recipe] = source.recipesFor({ precision: form.precision });
    const { bytes, parameters, layout } = await source.write(folder, recipe, form.method);
    return {
      ...{ model: draft.model, ...recipe, method: form.method, bytes, parameters, layout },
      bits_per_weight: 8 * layoutBytes(layout!) / parameters,
      ...facts,
    };
  });
}
