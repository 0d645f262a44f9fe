import { InputError } from "../lib/base/errors.ts";
import { readJson } from "../lib/base/files.ts";
import { userPath } from "../lib/base/paths.ts";
import { warn } from "../lib/base/progress.ts";
import { missesOf } from "../lib/measure/gate.ts";
import { command, positiveNumber, print, share, wholeNumber } from "./cli.ts";
import { evaluationText } from "./evaluate_text.ts";
import { addTaskFlags, exampleOptionsFrom } from "./example_flags.ts";
import { reportMisses } from "./gate.ts";
import { ENGINE } from "./workload_flags.ts";

const base = command(
  "evaluate",
  "score a model on a text, or on your prompts",
  "evaluate model.gguf --text notes.txt --baseline openai-community/gpt2",
)
  .argument("<target>", "a model (in f32), a compiled path or a GGUF file")
  .option(
    "--text <file>",
    "UTF-8 text, or chats as for --prompts (default: 4096 tokens of built-in text)",
  )
  .option(
    "--window <n>",
    "tokens read at once (default: 1024, or the model's context)",
    wholeNumber(2),
  )
  .option("--max-tokens <n>", "keep only the start of the text", wholeNumber(2))
  .option("--baseline <target>", "also compare with this model")
  .option("--threads <n>", "default: all that this process may use", wholeNumber(1, 1024))
  .addOption(ENGINE)
  .option("--prompts <file>", "also grade its answers to these: JSON Lines or CSV");

export default addTaskFlags(base)
  .option("--max-quality-loss <share>", "exit with 3 if perplexity may have risen by more", share)
  .option("--max-kl <nats>", "the same for the divergence from the baseline", positiveNumber)
  .option("--max-accuracy-loss <share>", "the same for points of accuracy, like 5%", share)
  .option("--min-accuracy <share>", "exit with 3 if fewer answers are right", share)
  .action(async (target, flags) => {
    const { maxQualityLoss, maxKl, maxAccuracyLoss, minAccuracy } = flags;
    if ((maxQualityLoss ?? maxKl ?? maxAccuracyLoss) !== undefined && !flags.baseline) {
      throw new InputError("A limit on loss or KL needs --baseline, the model to compare with");
    }
    if ((maxAccuracyLoss ?? minAccuracy ?? flags.schema) !== undefined && !flags.prompts) {
      throw new InputError("--schema and limits on accuracy need --prompts");
    }
    const { evaluateTarget } = await import("../lib/measure/quality_target.ts");
    const result = await evaluateTarget(target, {
      ...flags,
      ...await exampleOptionsFrom(flags),
      schema: flags.schema && await readJson(userPath(flags.schema)),
    });
    // As in `optimize`, a limit on loss is met only if the bad end of the interval meets it.
    const misses = missesOf([
      {
        flag: "--max-quality-loss",
        limit: maxQualityLoss,
        value: result.quality_loss_interval?.[1],
      },
      { flag: "--max-kl", limit: maxKl, value: result.kl_interval?.[1] },
      {
        flag: "--max-accuracy-loss",
        limit: maxAccuracyLoss,
        value: result.accuracy_loss_interval?.[1],
      },
      { flag: "--min-accuracy", limit: minAccuracy, value: result.accuracy },
    ]);
    print(flags, { ...result, misses }, evaluationText);
    result.warnings?.forEach(warn);
    reportMisses(misses);
  });
