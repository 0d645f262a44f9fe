import { formatBytes } from "../base/units.ts";
import { describeWorkload } from "../report/choice_page.ts";
import { notMeasured, picker, source, tiles } from "../report/markup.ts";
import { bars } from "../report/plots.ts";
import { type Scenario, scenariosOf } from "../report/sweep.ts";
import { figure, percent, ranged, Table } from "../report/table.ts";
import { counted, shortName } from "../report/variants.ts";
import type { ContextResult, DecodeResult, LargeResult, ParityResult } from "./benchmarks.ts";
import { agreementBlocks } from "./engine_section.ts";
import { describeScenario } from "./sweep_page.ts";
import { benchmarkSection, type Topic } from "./topic.ts";

function runtimeCharts({ variants, workload }: Scenario) {
  const threads = Math.max(...variants.map(({ settings }) => settings.threads));
  const whole = variants.filter(({ prune, settings }) => !prune && settings.threads === threads)
    .map((each) => ({ ...each, label: `${shortName(each.model)} ${each.precision}` }))
    .sort((a, b) => b.label.localeCompare(a.label) || b.runtime.localeCompare(a.runtime));
  const conditions = `${describeWorkload(workload)}, ${counted(threads, "thread")}`;
  return ([
    ["Decoding", "Milliseconds per token", "decode_ms_per_token", "decode_ms_quartiles"],
    ["The first token", "Milliseconds", "first_token_ms", "first_token_ms_quartiles"],
  ] as const).map(([title, unit, value, interval]) =>
    bars(
      `${title}: ${conditions}`,
      unit,
      whole.map(({ label, runtime, measured }) => (
        { label, series: runtime, value: measured![value], interval: measured![interval] }
      )),
    )
  );
}

function decodeBlocks({ rows, rounds }: DecodeResult) {
  const label = (row: typeof rows[number]) =>
    `${shortName(row.model)} ${row.precision}, context ${row.context_tokens}`;
  return [
    `The same files and settings, in turns, over ${rounds} rounds. Lathe's figure includes ` +
    "choosing each token, and llama-bench's does not. It steps in place, as the server does; " +
    "other callers hand each step to a thread.",
    bars(
      "Decoding beside llama-bench",
      "Tokens a second",
      rows.flatMap((row) => [
        { label: label(row), series: "Lathe", value: row.lathe_tokens_per_s },
        { label: label(row), series: "llama-bench", value: row.llama_bench_tokens_per_s },
      ]),
    ),
    new Table(
      "Decoding beside llama-bench",
      rows.map((row) => ({
        "Case": label(row),
        "Flash attention": row.flash_attention,
        "Lathe (tokens/s)": row.lathe_tokens_per_s,
        "llama-bench (tokens/s)": row.llama_bench_tokens_per_s,
        "Ratio: median and range": ranged(row.ratio, row.ratio_range),
        "Ratio on a thread": row.threaded_ratio,
      })),
    ),
  ];
}

function largeBlocks(result: LargeResult) {
  return [
    `${
      figure(result.parameters / 1e9)
    } billion ${result.weights} weights in ${result.precision}. ` +
    "They show speed and memory, and say nothing of quality.",
    tiles([
      [
        `${figure(result.tokens_per_s)} tokens/s`,
        `where bandwidth allows ${figure(result.limit_tokens_per_s)}`,
      ],
      [formatBytes(result.file_bytes), `at ${figure(result.bits_per_weight)} bits a weight`],
      [formatBytes(result.compile_peak_memory_bytes), "peak memory to compile"],
      [formatBytes(result.run_peak_memory_bytes), "peak memory to run"],
    ]),
  ];
}

function parityBlocks({ rows, transformers, text_tokens, wikitext }: ParityResult) {
  return [
    `The f32 forms against Transformers ${transformers}, on the same ${
      counted(text_tokens, "token")
    }.`,
    new Table(
      "Agreement with Transformers",
      rows.map((row) => ({
        "Model": `${shortName(row.model)} on ${row.runtime}`,
        "Perplexity": row.perplexity.toFixed(4),
        "Transformers": row.transformers_perplexity.toFixed(4),
        "Difference (%)": percent(row.difference),
        "Greedy tokens": `${
          row.greedy_tokens_equal ? "all" : "not all"
        } ${row.greedy_tokens} equal`,
      })),
    ),
    ...wikitext
      ? [
        `On all ${counted(wikitext.tokens, "token")} of WikiText-2's test split, ` +
        `${shortName(wikitext.model)} has a perplexity of ${wikitext.perplexity.toFixed(2)}. The ` +
        `published figure is ${wikitext.published_perplexity}.`,
      ]
      : [],
  ];
}

function contextBlocks({ model, rows }: ContextResult) {
  return [
    new Table(
      `A step of ${shortName(model)} on ONNX Runtime`,
      rows.map((row) => ({
        "Precision": row.precision,
        "ms at context 64": row.ms_at_64,
        "ms at context 512": row.ms_at_512,
        "Ratio": row.ratio,
      })),
    ),
  ];
}

export const RUNTIMES_PAGE: Topic = {
  name: "runtimes",
  label: "Runtimes",
  question: "Which engine runs it best?",
  sections(evidence) {
    const scenarios = scenariosOf(evidence.rows);
    return [
      {
        blocks: scenarios.length
          ? [
            "Unpruned variants on each runtime; gguf is llama.cpp. Shorter is better. One name " +
            "for a precision is not the same quality on both: the compression page has that.",
            picker(
              "Host and workload",
              scenarios.map((each) => [describeScenario(each), runtimeCharts(each)]),
            ),
            source("lathe sweep", ""),
          ]
          : [notMeasured("lathe sweep")],
      },
      ...benchmarkSection(evidence, "agreement", "Do the two GGUF engines agree?", agreementBlocks),
      ...benchmarkSection(evidence, "decode", "The llama.cpp engine", decodeBlocks),
      ...benchmarkSection(evidence, "context", "What a longer context adds", contextBlocks),
      ...benchmarkSection(evidence, "parity", "Are the answers right?", parityBlocks),
      ...benchmarkSection(evidence, "large", "A large model", largeBlocks),
    ];
  },
};
