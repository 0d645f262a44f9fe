import { formatPercent } from "../lib/base/units.ts";
import type { Evaluation } from "../lib/jobs/evaluate.ts";
import type { TaskScore } from "../lib/measure/task_score.ts";
import { table } from "./cli.ts";

const SHOWN_ANSWERS = 5;
const HEAD = ["", "value", "95% interval"];

const percent = (share: number) => formatPercent(share, 2);

function row(label: string, format: (value: number) => string, value?: number, range?: number[]) {
  return value === undefined ? [] : [[label, format(value), range?.map(format).join(" to ") ?? ""]];
}

export function evaluationText(result: Evaluation): string {
  const fixed = (digits: number) => (value: number) => value.toFixed(digits);
  const figures = table([
    HEAD,
    ...row("scored tokens", String, result.tokens),
    ...row("perplexity", fixed(3), result.perplexity, result.perplexity_interval),
    ...row("bits per byte", fixed(4), result.bits_per_byte),
    ...row("baseline perplexity", fixed(3), result.baseline_perplexity),
    ...row("quality loss", percent, result.quality_loss, result.quality_loss_interval),
    ...row("KL (nats)", fixed(5), result.kl, result.kl_interval),
    ...row("top-1 agreement", percent, result.top1_agreement, result.top1_agreement_interval),
  ]);
  return [result.tokens && figures, result.prompts && taskText(result as TaskScore)]
    .filter(Boolean).join("\n\n");
}

export function taskText(result: TaskScore): string {
  const fields = (shares: Record<string, number> = {}, ranges: Record<string, number[]> = {}) =>
    Object.keys(shares).flatMap((name) => row(`  ${name}`, percent, shares[name], ranges[name]));
  const figures = table([
    HEAD,
    ...row("accuracy", percent, result.accuracy, result.accuracy_interval),
    ...fields(result.fields, result.fields_interval),
    ...row("baseline accuracy", percent, result.baseline_accuracy),
    ...row("accuracy loss", percent, result.accuracy_loss, result.accuracy_loss_interval),
    ...fields(result.fields_loss, result.fields_loss_interval),
  ]);
  const listed = result.changed ?? result.wrong;
  if (!listed?.length) return figures;
  const short = (value: unknown) => (JSON.stringify(value) ?? "").slice(0, 160);
  const verdict = (right?: boolean) => right ? "right" : "wrong";
  return [
    figures,
    `${result.changed ? "Changed" : "Wrong"} answers: ${listed.length} of ${result.prompts}` +
    (listed.length > SHOWN_ANSWERS ? ". --json lists them all" : ""),
    ...listed.slice(0, SHOWN_ANSWERS).map((each) =>
      table([
        [`line ${each.line}`, short(each.prompt)],
        ["expected", short(each.expected)],
        ...result.changed
          ? [[`was ${verdict(each.baseline_right)}`, short(each.baseline_answer)]]
          : [],
        [each.cut_off ? "is cut off" : `is ${verdict(each.right)}`, short(each.answer)],
      ], 2)
    ),
  ].join("\n\n");
}
