import { formatBytes } from "../base/units.ts";
import type { DecodeResult } from "../bench/decode.ts";
import type { LargeResult } from "../bench/large.ts";
import { describeWorkload } from "../report/choice_page.ts";
import { notMeasured, picker, source, tiles } from "../report/markup.ts";
import { bars } from "../report/plots.ts";
import { type Scenario, scenariosOf } from "../report/sweep.ts";
import { figure, ranged, Table } from "../report/table.ts";
import { counted, shortName } from "../report/variants.ts";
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
    `${shortName(row.model)}\n${row.precision}, context ${row.context_tokens}`;
  return [
    `The same files and settings, in turns, over ${rounds} rounds. Lathe's figure includes ` +
    "choosing each token, and llama-bench's does not.",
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
        "Case": label(row).replace("\n", " "),
        "Flash attention": row.flash_attention,
        "Lathe (tokens/s)": row.lathe_tokens_per_s,
        "llama-bench (tokens/s)": row.llama_bench_tokens_per_s,
        "Ratio: median and range": ranged(row.ratio, row.ratio_range),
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

export const RUNTIMES_PAGE: Topic = {
  name: "runtimes",
  label: "Runtimes",
  question: "ONNX Runtime or llama.cpp?",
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
      ...benchmarkSection(evidence, "decode", "The llama.cpp engine", decodeBlocks),
      ...benchmarkSection(evidence, "large", "A large model", largeBlocks),
    ];
  },
};
