import { formatPercent } from "../lib/base/units.ts";
import { command, print, table, wholeNumber } from "./cli.ts";
import { ENGINE } from "./workload_flags.ts";

export default command(
  "evaluate",
  "score a model's predictions on a text",
  "evaluate model.gguf --text notes.txt --baseline openai-community/gpt2",
)
  .argument("<target>", "a model (in f32), a compiled path or a GGUF file")
  .option("--text <file>", "UTF-8 text (default: 4096 tokens of built-in text)")
  .option(
    "--window <n>",
    "tokens read at once (default: 1024, or the model's context)",
    wholeNumber(2),
  )
  .option("--max-tokens <n>", "keep only the start of the text", wholeNumber(2))
  .option("--baseline <target>", "also compare with this model")
  .option("--threads <n>", "default: all that this process may use", wholeNumber(1, 1024))
  .addOption(ENGINE)
  .action(async (target, flags) => {
    const { evaluateTarget } = await import("../lib/measure/quality_target.ts");
    print(flags, await evaluateTarget(target, flags), (quality) => {
      const row = (
        label: string,
        format: (value: number) => string,
        value?: number,
        range?: number[],
      ) =>
        value === undefined ? [] : [[label, format(value), range?.map(format).join(" to ") ?? ""]];
      const fixed = (digits: number) => (value: number) => value.toFixed(digits);
      return table([
        ["", "value", "95% interval"],
        ...row("scored tokens", String, quality.tokens),
        ...row("perplexity", fixed(3), quality.perplexity, quality.perplexity_interval),
        ...row("bits per byte", fixed(4), quality.bits_per_byte),
        ...row("baseline perplexity", fixed(3), quality.baseline_perplexity),
        ...row("quality loss", percent, quality.quality_loss, quality.quality_loss_interval),
        ...row("KL (nats)", fixed(5), quality.kl, quality.kl_interval),
        ...row("top-1 agreement", percent, quality.top1_agreement, quality.top1_agreement_interval),
      ]);
    });
  });

function percent(share: number): string {
  return formatPercent(share, 2);
}
