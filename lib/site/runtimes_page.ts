import { counted } from "../base/units.ts";
import { describeWorkload } from "../report/choice_page.ts";
import { notMeasured, picker } from "../report/markup.ts";
import { bars } from "../report/plots.ts";
import type { Scenario } from "../report/sweep.ts";
import { engineName, shortName } from "../report/variants.ts";
import { STOCK_METHOD } from "../variant/stock.ts";
import { agreementBlocks } from "./engine_section.ts";
import { labelOf, scenariosIn, sourceOf } from "./scenarios.ts";
import { benchmarkSection, type Topic } from "./topic.ts";

function runtimeCharts({ variants, workload }: Scenario) {
  const threads = Math.max(...variants.map(({ settings }) => settings.threads));
  const whole = variants.filter(({ prune, settings }) => !prune && settings.threads === threads)
    .map((each) => ({
      ...each,
      label: `${shortName(each.model)} ${
        each.method === STOCK_METHOD ? "stock " : ""
      }${each.precision}`,
    }))
    .sort((a, b) => b.label.localeCompare(a.label) || b.runtime.localeCompare(a.runtime));
  const conditions = `${describeWorkload(workload)}, ${counted(threads, "thread")}`;
  return ([
    ["Decoding", "Milliseconds per token", "decode_ms_per_token", "decode_ms_quartiles"],
    ["The first token", "Milliseconds", "first_token_ms", "first_token_ms_quartiles"],
  ] as const).map(([title, unit, value, interval]) =>
    bars(
      `${title}: ${conditions}`,
      unit,
      whole.map(({ label, runtime, settings, measured }) => (
        {
          label,
          series: engineName({ runtime, settings }),
          value: measured![value],
          interval: measured![interval],
        }
      )),
    )
  );
}

export const RUNTIMES_PAGE: Topic = {
  name: "runtimes",
  label: "Runtimes",
  question: "Which engine runs it best?",
  sections(evidence) {
    // Those that ran on several engines answer the question best.
    const engines = ({ variants }: Scenario) => new Set(variants.map(engineName)).size;
    const scenarios = scenariosIn(evidence).sort((a, b) => engines(b) - engines(a));
    return [
      {
        blocks: scenarios.length
          ? [
            "Unpruned variants on each engine. Shorter is better. One name " +
            "for a precision is not the same quality in both formats: the compression page has that.",
            picker(
              "Model and run",
              scenarios.map((each) => [labelOf(each), [...runtimeCharts(each), sourceOf(each)]]),
            ),
          ]
          : [notMeasured("lathe sweep")],
      },
      ...benchmarkSection(evidence, "agreement", "Do the two GGUF engines agree?", agreementBlocks),
    ];
  },
};
