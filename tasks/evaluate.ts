import { warn } from "../lib/base/progress.ts";
import { EVALUATE, evaluate } from "../lib/jobs/evaluate.ts";
import { TARGET_HELP } from "../lib/optimize/target.ts";
import { command, print } from "./cli.ts";
import { evaluationText } from "./evaluate_text.ts";
import { addFlags, givenOptions } from "./flags.ts";
import { reportMisses } from "./gate.ts";

const base = command(
  "evaluate",
  "score a model on a text, or on your prompts",
  "evaluate model.gguf --text notes.txt --baseline openai-community/gpt2",
).argument("<target>", `${TARGET_HELP}; or a URL with OpenAI's API`);

export default addFlags(base, EVALUATE.shape).action(async (target: string, flags, self) => {
  const result = await evaluate(target, givenOptions(self, EVALUATE.shape));
  print(flags, result, evaluationText);
  result.warnings?.forEach(warn);
  reportMisses(result.misses);
});
