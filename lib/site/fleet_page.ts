import { counted } from "../base/units.ts";
import { fleetSections } from "../report/fleet_page.ts";
import { type Block, notMeasured } from "../report/markup.ts";
import { Table } from "../report/table.ts";
import type { Coordination, FleetResult } from "./benchmarks.ts";
import { benchmark } from "./evidence.ts";
import { benchmarkSection, type Topic } from "./topic.ts";

function coordinationBlocks({ one_worker, queue, sweep, workers }: Coordination): Block[] {
  const runs = {
    "The queue, 1 worker": one_worker,
    [`The queue, ${counted(workers, "worker")}`]: queue,
    [`A whole sweep, ${counted(workers, "worker")}`]: sweep,
  };
  return [
    "These jobs do no work, so all of the time is coordination. Every process ran on one machine.",
    new Table(
      "Coordination",
      Object.entries(runs).map(([name, run]) => ({
        "Run": name,
        "Jobs": run.jobs,
        "Lost": run.missing,
        "Stored twice": run.twice,
        "Wall ms a job": run.wall_ms_per_job,
        "CPU ms a job": run.cpu_ms_per_job.all,
      })),
    ),
  ];
}

export const FLEET_PAGE: Topic = {
  name: "fleet",
  label: "Fleet",
  question: "What is best on each kind of host?",
  shippedOnly: true,
  sections(evidence) {
    const { results, options } = benchmark<FleetResult>(evidence, "fleet") ?? {};
    const missing = [notMeasured("lathe bench fleet")];
    return [
      ...results
        ? [
          {
            blocks: [
              "The kinds of host here are one machine under different CPU masks. The options were " +
              `${Object.entries(options ?? {}).map((pair) => pair.join(" ")).join(", ")}.`,
            ],
          },
          ...fleetSections(results),
        ]
        : [{ blocks: missing }],
      ...benchmarkSection<FleetResult>(
        evidence,
        "fleet",
        "What sharing the work costs",
        ({ coordination }) => coordination ? coordinationBlocks(coordination) : missing,
      ),
    ];
  },
};
