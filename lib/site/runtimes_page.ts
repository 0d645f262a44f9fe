import { describeWorkload } from "../report/choice_page.ts";
import { notMeasured, picker, source } from "../report/markup.ts";
import { bars } from "../report/plots.ts";
import { type Scenario, scenariosOf } from "../report/sweep.ts";
import { counted, shortName } from "../report/variants.ts";
import { engineOf } from "../runtimes/registry.ts";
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
      whole.map(({ label, runtime, settings, measured }) => (
        {
          label,
          series: engineOf(runtime, settings),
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
    const scenarios = scenariosOf(evidence.rows);
    return [
      {
        blocks: scenarios.length
          ? [
            "Unpruned variants on each engine. Shorter is better. One name " +
            "for a precision is not the same quality in both formats: the compression page has that.",
            picker(
              "Host and workload",
              scenarios.map((each) => [describeScenario(each), runtimeCharts(each)]),
            ),
            source("lathe sweep", ""),
          ]
          : [notMeasured("lathe sweep")],
      },
      ...benchmarkSection(evidence, "agreement", "Do the two GGUF engines agree?", agreementBlocks),
    ];
  },
};
