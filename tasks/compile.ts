import { formatBytes } from "../lib/base/units.ts";
import { describeRecipe } from "../lib/variant/recipe.ts";
import { command, print, table } from "./cli.ts";
import { addMethodFlags, addRecipeFlags } from "./recipe_flags.ts";

export default addMethodFlags(addRecipeFlags(
  command(
    "compile",
    "build one variant of a model",
    "compile openai-community/gpt2 --precision q4 --prune 20%",
  ),
))
  .argument("<model>", "a checkpoint or PEFT adapter, as a Hub id or a folder; or a GGUF file")
  .action(async (model, flags) => {
    const { compile } = await import("../lib/variant/compile.ts");
    const { layout: _, ...variant } = await compile(model, flags);
    print(flags, variant, () =>
      table([
        ["variant", `${variant.model}, ${describeRecipe(variant)} (${variant.method})`],
        ["path", variant.path],
        ["size", formatBytes(variant.bytes)],
        ["parameters", variant.parameters.toLocaleString("en-US")],
        ["bits per weight", variant.bits_per_weight.toFixed(2)],
      ], 2));
  });
