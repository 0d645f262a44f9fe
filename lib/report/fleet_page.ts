import { writeTextAtomically } from "../base/atomic.ts";
import { counted, formatBytes } from "../base/units.ts";
import { figuresOf } from "../optimize/budget.ts";
import type { Result } from "../optimize/result.ts";
import { describeWorkload, variantTable } from "./choice_page.ts";
import { describeBudget } from "./commands.ts";
import { comparisonOf, frontierChart } from "./frontier.ts";
import { list } from "./markup.ts";
import { renderPage, type Section } from "./page.ts";
import { bars } from "./plots.ts";
import { percent, Table } from "./table.ts";
import { nameOf, speedCells } from "./variants.ts";

/** Writes one offline page that compares the results of one request on several kinds of host. */
export async function writeFleetPage(path: string, results: readonly Result[]): Promise<void> {
  const page = { title: "A choice for each kind of host", sections: fleetSections(results) };
  await writeTextAtomically(path, await renderPage(page));
}

export function fleetSections(results: readonly Result[]): Section[] {
  if (!results.length) return [{ blocks: ["No host gave a result."] }];
  const hosts = results.map((result, at) => ({ ...result, label: `Host ${at + 1}` }));
  const describe = ({ host }: Result) =>
    `${counted(host.threads, "thread")}, ${formatBytes(host.memory_bytes)}, ${host.cpu}`;
  const comparison = new Table(
    "Choices by host",
    hosts.map((result) => {
      const { choice, baseline, variants, infeasibility, label, host } = result;
      return {
        "Host": `${label}: ${describe(result)}`,
        "Bandwidth (GB/s)": host.bandwidth_gb_per_s,
        "Choice": choice ? nameOf(choice, variants) : infeasibility?.message,
        ...choice && speedCells(choice),
        "Loss (%)": percent(
          choice?.measured?.quality_loss,
          choice?.measured?.quality_loss_interval,
        ),
        "Times the baseline's speed": choice &&
          figuresOf(baseline).latencyMs / figuresOf(choice).latencyMs,
      };
    }),
  );
  const times = hosts.flatMap(({ label, host, baseline, choice }) =>
    Object.entries({ baseline, choice }).flatMap(([series, outcome]) =>
      outcome
        ? {
          label: `${label}, ${counted(host.threads, "thread")}`,
          series,
          value: figuresOf(outcome).latencyMs,
          interval: outcome.measured?.decode_ms_quartiles,
        }
        : []
    )
  );
  return [
    {
      blocks: [
        `Asked for: ${describeBudget(results[0])}, with ${describeWorkload(results[0].workload)}.`,
        comparison,
        bars("Latency on each kind of host", "Milliseconds per token", times),
      ],
    },
    ...hosts.map((result) => ({
      title: `${result.label}: ${describe(result)}`,
      blocks: [
        list([result.infeasibility?.message ?? [], result.warnings].flat(), "warning"),
        list(result.reasons),
        frontierChart(comparisonOf(result)),
        new Table(`Variants on ${result.label}`, variantTable(result).rows),
      ],
    })),
  ];
}
