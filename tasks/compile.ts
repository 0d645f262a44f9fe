import { warn } from "../lib/base/progress.ts";
import { formatBytes } from "../lib/base/units.ts";
import {
  COMPILE,
  compile,
  type Compiled,
  type CompiledStudent,
  LossError,
} from "../lib/jobs/compile.ts";
import { describeRecipe } from "../lib/variant/recipe.ts";
import { command, print, table } from "./cli.ts";
import { addFlags, givenOptions } from "./flags.ts";
import { trainedRows } from "./training_text.ts";

const base = command(
  "compile",
  "build one variant of a model",
  "compile openai-community/gpt2 --precision q4_k_m",
).argument("<model>", "a checkpoint or PEFT adapter, as a Hub id or a folder; or a GGUF file");

export default addFlags(base, COMPILE.shape).action(async (model, flags, self) => {
  const variant = await compile(
    model,
    givenOptions(self, COMPILE.shape),
  ).catch((error) => {
    if (flags.json && error instanceof LossError) {
      print(flags, { path: null, infeasibility: error.infeasibility }, String);
    }
    throw error;
  }) as Compiled | CompiledStudent;
  variant.warnings.forEach(warn);
  print(flags, variant, () =>
    table([
      ["variant", `${variant.model}, ${describeRecipe(variant)} (${variant.method})`],
      ["path", variant.path],
      ["size", formatBytes(variant.bytes)],
      ["parameters", variant.parameters.toLocaleString("en-US")],
      ["bits per weight", variant.bits_per_weight.toFixed(2)],
      ..."score" in variant ? trainedRows(variant) : [],
    ], 2));
});
