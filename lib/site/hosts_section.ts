// What the planner would say on the host that made the shipped timings.
import { shippedPath } from "../base/paths.ts";
import type { Workload } from "../measure/workload.ts";
import { parseOptions } from "../optimize/options.ts";
import { HostTimings } from "../planner/host_timings.ts";
import { planHosts } from "../planner/hosts.ts";
import { MAX_SLOTS } from "../runtimes/engine.ts";
import { type Observation, observations } from "../policy/features.ts";
import { type Policy, readPolicy } from "../policy/policy.ts";
import { Predictor } from "../policy/predictor.ts";
import { describeWorkload } from "../report/choice_page.ts";
import { describeHost } from "../report/host.ts";
import { hostCells } from "../report/hosts.ts";
import { type Block, command, notMeasured } from "../report/markup.ts";
import { chosen } from "../report/sweep.ts";
import { Table } from "../report/table.ts";
import { recipeName, shortName } from "../report/variants.ts";
import { engineOf } from "../runtimes/registry.ts";
import { ladderOf } from "./compression_page.ts";
import type { Evidence } from "./evidence.ts";

const REQUESTS_PER_S = [0.1, 1, 10];

export async function hostsBlocks({ rows, choices }: Evidence): Promise<Block[]> {
  const timings = observations(rows).sort((a, b) => b.variant.bytes - a.variant.bytes);
  const served = [...new Set(timings.map(({ variant }) => variant.model))].flatMap((model) => {
    const ladder = ladderOf(rows, model);
    const choice = ladder
      ? chosen(ladder, parseOptions({}).budget).choice
      : Object.values(choices).find(({ choice }) => choice?.model === model)?.choice;
    return timings.find(({ variant }) =>
      choice && variant.model === model && recipeName(variant) === recipeName(choice)
    ) ?? [];
  });
  const yours = command(
    "For your own host, traffic and price, beside the GPUs:",
    "lathe plan MODEL --requests-per-s 1 --input-tokens 256 --output-tokens 64 --price-per-host-hr 0.10",
  );
  if (!served.length) return [notMeasured("lathe sweep"), yours];
  const policy = await readPolicy(shippedPath("data", "policy.json"));
  return [
    "Each model is in the fastest form that was found to lose at most 5%, with no draft. One " +
    "request was timed, the policy scales that to several at once, and the waits come from a " +
    "simulation of the queue.",
    ...served.flatMap((row) => [
      hostsTable(row, policy),
      `Requests have ${describeWorkload(row.workload)}. A host is ${describeHost(row.host)}.`,
    ]),
    yours,
  ];
}

function hostsTable(row: Observation, policy: Policy): Table {
  const { host, variant, settings, workload: { concurrency: _, ...lengths } } = row;
  const predictor = new Predictor(policy, host);
  const predict = (workload: Workload) =>
    predictor.predictCase({
      ...row,
      workload,
      settings: { ...settings, sequences: workload.concurrency },
    });
  const hosted = {
    variant: { ...variant, ...settings, path: null, engine: engineOf(variant.runtime, settings) },
    timings: new HostTimings(lengths, predict, [row]),
    memoryBytes: (concurrency: number) => predict({ ...lengths, concurrency }).peak_memory_bytes,
    commandsFor: () => [],
  };
  return new Table(
    `Hosts for ${shortName(variant.model)}, ${recipeName(variant)}`,
    REQUESTS_PER_S.map((requests_per_s) => ({
      "Requests a second": requests_per_s,
      ...hostCells(planHosts(host, hosted, { ...lengths, requests_per_s, batch_size: MAX_SLOTS })),
      // These leave out the server's own process, vary with the slots, or are said above.
      "Memory (MiB)": null,
      "Requests/s that one carries": null,
      "Rests on": null,
    })),
  );
}
