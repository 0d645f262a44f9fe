import type { Chart } from "../report/chart.ts";
import type { Block } from "../report/markup.ts";
import { bars } from "../report/plots.ts";
import { Table } from "../report/table.ts";
import type { SpeculationResult } from "./benchmarks.ts";

function draftChart({ model, rows }: SpeculationResult): Chart {
  return bars(
    `Generating with ${model}`,
    "Tokens a second",
    rows.flatMap(({ workload: label, against }) => [
      { label, series: "Lathe with a draft", value: against[0].drafted_tokens_per_s },
      ...against.map(({ name, tokens_per_s }) => ({ label, series: name, value: tokens_per_s })),
    ]),
  );
}

function draftTable({ rows }: SpeculationResult): Table {
  return new Table(
    "Speed with a draft and without",
    rows.flatMap(({ workload, tokens_per_step, against }) =>
      against.map((other) => ({
        "Workload": workload,
        "Compared with": other.name,
        "Requests": other.requests,
        "Tokens a step, with the draft": tokens_per_step,
        "Tokens/s with the draft": other.drafted_tokens_per_s,
        "Tokens/s of the other": other.tokens_per_s,
        "Ratio": other.speedup,
        "Answers with the same text": other.same_text,
      }))
    ),
  );
}

export function speculationBlocks(result: SpeculationResult): Block[] {
  return [
    `${result.draft} guesses the next few tokens, and ${result.model} checks them in one step. ` +
    "The servers take turns over HTTP, and the times include reading the prompt.",
    draftChart(result),
    draftTable(result),
  ];
}
