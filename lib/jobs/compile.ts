import { z } from "zod";
import { InputError, LimitError } from "../base/errors.ts";
import { flagName, optionsIn, parseOptions } from "../base/options.ts";
import { formatPercent } from "../base/units.ts";
import { checkedLoss } from "../measure/build_check.ts";
import { EXAMPLE_OPTIONS, exampleOptionsOf } from "../model/example_options.ts";
import type { Infeasibility } from "../optimize/result.ts";
import { targetName } from "../optimize/target.ts";
import type { trainOne } from "../optimize/training/one_student.ts";
import { COURSE_OPTIONS, refuseIgnored } from "../optimize/training/options.ts";
import { calibrationRows } from "../variant/calibration_rows.ts";
import { compile as build } from "../variant/compile.ts";
import { COMPILE_OPTIONS, RECIPE_OPTIONS, RUINOUS_LOSS } from "../variant/options.ts";
import { describeRecipe, gentlerFlags } from "../variant/recipe.ts";
import type { Variant } from "../variant/variant.ts";
import { compileIfEmbedder } from "./compile_embedder.ts";

export const COMPILE = z.strictObject({ ...COMPILE_OPTIONS, ...COURSE_OPTIONS });

export interface Compiled extends Omit<Variant, "layout"> {
  /** The rise in perplexity on a short text. */
  quality_loss: number;
  warnings: string[];
}

/** With `examples`. */
export type CompiledStudent = Awaited<ReturnType<typeof trainOne>>;

/** The variant loses more than the limit. It stays in the cache, for when the limit is lifted. */
export class LossError extends LimitError {
  constructor(readonly infeasibility: Infeasibility) {
    super(infeasibility.message);
  }
}

/** Builds one variant and checks it. Throws a `LossError` rather than hand over a ruined one. */
export function compile(
  target: string,
  given: z.input<typeof COMPILE> & { examples: string },
): Promise<CompiledStudent>;
export function compile(target: string, given?: z.input<typeof COMPILE>): Promise<Compiled>;
export async function compile(
  target: string,
  given: z.input<typeof COMPILE> = {},
): Promise<Compiled | CompiledStudent> {
  const options = parseOptions(COMPILE, given);
  refuseIgnored(given, {
    training: ["method", ...Object.keys({ ...RECIPE_OPTIONS, ...COURSE_OPTIONS })],
    plain: Object.keys({ ...COMPILE_OPTIONS, ...EXAMPLE_OPTIONS }),
  });
  if (options.examples) {
    return await (await import("../optimize/training/one_student.ts")).trainOne(target, options);
  }
  const model = await targetName(target);
  const requested = options.max_quality_loss;
  const embedder = await compileIfEmbedder(
    model,
    optionsIn({ ...COMPILE_OPTIONS, ...EXAMPLE_OPTIONS }, options),
  );
  if (embedder) {
    const { variant, loss } = embedder;
    if (loss <= requested) return { ...variant, quality_loss: loss, warnings: [] };
    const message =
      `${variant.precision} of ${model} loses ${formatPercent(loss)} of its vectors' ` +
      `cosine, and the limit is ${formatPercent(requested)}: try --precision f16`;
    const nearest = Math.ceil(100 * loss) / 100;
    throw new LossError({ message, limit: "max_quality_loss", requested, nearest });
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
