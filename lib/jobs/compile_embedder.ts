import { InputError } from "../base/errors.ts";
import { flagName } from "../base/options.ts";
import { compileEmbedder, embeddingLoss } from "../embed/compile.ts";
import { findEmbedder } from "../embed/target.ts";
import { findEncoderConfig } from "../model/encoder_checkpoint.ts";
import { isGgufTarget } from "../runtimes/gguf/source.ts";
import { type Variant, variantFolder } from "../variant/variant.ts";

/** Undefined for a language model. The loss is of the cosine to the exact vectors. */
export async function compileIfEmbedder(
  model: string,
  { precision, max_quality_loss: _, runtime, prune, ...others }: {
    precision?: string;
    max_quality_loss?: number;
    runtime?: string;
    prune?: number;
  },
): Promise<{ variant: Variant; loss: number } | undefined> {
  if (variantFolder(model) || isGgufTarget(model)) {
    if (!await findEmbedder(model)) return undefined;
    throw new InputError(
      `${model} is an encoder that is compiled already: serve it, or compile its checkpoint`,
    );
  }
  if (!await findEncoderConfig(model)) return undefined;
  const unused = { ...others, runtime: runtime !== "gguf" && runtime, prune };
  const [name] = Object.entries(unused).find(([, value]) => value) ?? [];
  if (name) {
    throw new InputError(
      `${model} is an encoder, for which ${flagName(name)} has no use without --examples`,
    );
  }
  const variant = await compileEmbedder(model, precision);
  return { variant, loss: await embeddingLoss(variant) };
}
