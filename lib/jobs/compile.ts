import { z } from "zod";
import { InputError, LimitError } from "../base/errors.ts";
import { flagName, optionsIn, parseOptions } from "../base/options.ts";
import { formatPercent } from "../base/units.ts";
import { findEmbedder } from "../embed/target.ts";
import { checkedLoss } from "../measure/build_check.ts";
import { EXAMPLE_OPTIONS, exampleOptionsOf } from "../model/example_options.ts";
import type { Infeasibility } from "../optimize/result.ts";
import { targetName } from "../optimize/target.ts";
import { calibrationRows } from "../variant/calibration_rows.ts";
import { compile as build } from "../variant/compile.ts";
import { COMPILE_OPTIONS, RUINOUS_LOSS } from "../variant/options.ts";
import { describeRecipe, gentlerFlags } from "../variant/recipe.ts";
import type { Variant } from "../variant/variant.ts";

export const COMPILE = z.strictObject({ ...COMPILE_OPTIONS, ...EXAMPLE_OPTIONS });

export interface Compiled extends Omit<Variant, "layout"> {
  /** The rise in perplexity on a short text. */
  quality_loss: number;
  warnings: string[];
}

/** The variant loses more than the limit. It stays in the cache, for when the limit is lifted. */
export class LossError extends LimitError {
  constructor(readonly infeasibility: Infeasibility) {
    super(infeasibility.message);
  }
}

/** Builds one variant and checks it. Throws a `LossError` rather than hand over a ruined one. */
export async function compile(
  target: string,
  given: z.input<typeof COMPILE> = {},
): Promise<Compiled> {
  const options = parseOptions(COMPILE, given);
  const model = await targetName(target);
  if (await findEmbedder(model)) {
    throw new InputError(
      `${target} is an embedding model, which needs no compiling: \`lathe serve\` runs it as it is`,
    );
  }
  const settings = {
    ...options,
    maxSize: options.max_size,
    calibrationTokens: options.calibration_tokens,
    examples: await exampleOptionsOf(options),
  };
  const [forRows] = Object.keys(optionsIn(EXAMPLE_OPTIONS, options));
  if (forRows && !await calibrationRows(settings)) {
    throw new InputError(
      `${flagName(forRows)} needs --calibration, with a file of chats or prompts`,
    );
  }
  const built = await build(model, settings);
  const requested = options.max_quality_loss;
  const loss = await checkedLoss(model, built, requested);
  const harm = `${describeRecipe(built)} of ${built.model} ${
    Number.isFinite(loss)
      ? `raises perplexity by ${formatPercent(loss)}`
      : "computes NaN or infinity"
  }`;
  const advice = `To lose less, try ${gentlerFlags(built, options).join(", or ")}`;
  if (!(loss <= requested)) {
    const nearest = Number.isFinite(loss) ? await limitThatHolds(model, built, loss) : null;
    const lift = nearest ? `. --max-quality-loss ${Math.round(100 * nearest)}% accepts it` : "";
    const message = `${harm}, and the limit is ${formatPercent(requested)}. ${advice}${lift}`;
    throw new LossError({ message, limit: "max_quality_loss", requested, nearest });
  }
  const { layout: _, ...variant } = built;
  const warnings = loss > RUINOUS_LOSS ? [`This variant has lost much: ${harm}. ${advice}`] : [];
  return { ...variant, quality_loss: loss, warnings };
}

/** In whole percents. Another limit may be judged on another length of text, so it is tried. */
async function limitThatHolds(model: string, variant: Variant, loss: number): Promise<number> {
  const limit = Math.ceil(100 * loss) / 100;
  const found = await checkedLoss(model, variant, limit);
  return found > limit ? await limitThatHolds(model, variant, found) : limit;
}
