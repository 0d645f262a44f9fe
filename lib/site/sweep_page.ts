import { isDisturbed, SYNTHETIC } from "../measure/rows.ts";
import { explorer } from "../report/explorer.ts";
import { RANGES_KEY } from "../report/frontier.ts";
import { notMeasured, picker, source } from "../report/markup.ts";
import { latestTimings } from "../report/sweep.ts";
import { mebibytes, ranged, Table } from "../report/table.ts";
import { engineName, recipeName } from "../report/variants.ts";
import type { Evidence } from "./evidence.ts";
import { labelOf, scenariosIn, sourceOf } from "./scenarios.ts";
import type { Topic } from "./topic.ts";

const MAX_TABLE_ROWS = 1000;

/** Real weights first, so that those are what a long table keeps. */
export function timingTable({ rows }: Pick<Evidence, "rows">): Table {
  const timings = latestTimings(rows.filter((row) => row.kind === "timing"));
  const real = timings.filter(({ variant }) => variant.method !== SYNTHETIC);
  const shown = real.length ? real : timings;
  return new Table(
    shown.length > MAX_TABLE_ROWS ? `The last ${MAX_TABLE_ROWS} timings` : "Timings",
    shown.slice(-MAX_TABLE_ROWS).map(({ variant, settings, workload, measured, host }) => ({
      "Model": variant.model + (variant.method === SYNTHETIC ? " (synthetic)" : ""),
      "Recipe": recipeName(variant),
      "Engine": engineName({ ...variant, settings }),
      "Threads": settings.threads,
      "Prompt tokens": workload.prompt_tokens,
      "Sequences": workload.concurrency,
      "ms per token": ranged(measured.decode_ms_per_token, measured.decode_ms_quartiles),
      "First token (ms)": ranged(measured.first_token_ms, measured.first_token_ms_quartiles),
      "Memory (MiB)": mebibytes(measured.peak_memory_bytes),
      "Host": host.key.slice(0, 6),
      "Note": isDisturbed(measured) ? "busy host" : "",
    })),
  );
}

export const SWEEP_PAGE: Topic = {
  name: "frontier",
  label: "Frontier",
  question: "Which variant should I run?",
  sections(evidence) {
    const scenarios = scenariosIn(evidence);
    const timings = timingTable(evidence);
    return [
      {
        blocks: scenarios.length
          ? [
            "Set a budget, and the page picks a variant by the rule that optimize follows. The " +
            "table lists those within the budget; clear the limits to see them all.",
            picker(
              "Model and run",
              scenarios.map((each, at) => [labelOf(each), [
                explorer(each, `Variants of run ${at + 1}`),
                sourceOf(each),
              ]]),
            ),
            "These times are with no draft. Where the table has the memory with full contexts, a " +
            "limit on memory is held against that.",
            `${RANGES_KEY} Where one model is compared with another, the interval of its loss ` +
            "leaves out the noise between the two.",
          ]
          : ["No variant has both a timing and a quality score.", notMeasured("lathe sweep")],
      },
      ...timings.rows.length
        ? [{
          title: "Every timing",
          blocks: [timings, source("lathe sweep", "and optimize store them.")],
        }]
        : [],
    ];
  },
};
