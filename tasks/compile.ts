import { warn } from "../lib/base/progress.ts";
import { formatBytes } from "../lib/base/units.ts";
import { describeRecipe } from "../lib/variant/recipe.ts";
import { bytes, command, print, table } from "./cli.ts";
import { addExampleFlags, exampleOptionsFrom } from "./example_flags.ts";
import { addMethodFlags, addRecipeFlags } from "./recipe_flags.ts";

export default addExampleFlags(addMethodFlags(addRecipeFlags(
  command(
    "compile",
    "build one variant of a model",
    "compile openai-community/gpt2 --precision q4 --prune 20%",
  ),
)))
  .argument("<model>", "a checkpoint or PEFT adapter, as a Hub id or a folder; or a GGUF file")
  .option(
    "--max-size <size>",
    "in place of --precision: the least loss within a size like 900MB",
    bytes,
  )
  .action(async (model, flags) => {
    const { compile } = await import("../lib/variant/compile.ts");
    const { buildWarnings } = await import("../lib/measure/build_check.ts");
    const built = await compile(model, { ...flags, examples: await exampleOptionsFrom(flags) });
    const { layout: _, ...variant } = { ...built, warnings: await buildWarnings(model, built) };
    variant.warnings.forEach(warn);
    print(flags, variant, () =>
      table([
        ["variant", `${variant.model}, ${describeRecipe(variant)} (${variant.method})`],
        ["path", variant.path],
        ["size", formatBytes(variant.bytes)],
        ["parameters", variant.parameters.toLocaleString("en-US")],
        ["bits per weight", variant.bits_per_weight.toFixed(2)],
      ], 2));
  });
