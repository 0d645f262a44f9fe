import type { HostPlan } from "../planner/host_schemas.ts";
import { type Cell, mebibytes, percent, ranged } from "./table.ts";

const BASES = {
  measured: "this variant's timings",
  scaled: "its timings of other work, scaled by the policy",
  predicted: "predictions",
};

/** The waits are from a simulation of one host's queue. */
export function hostCells(plan: HostPlan): Record<string, Cell> {
  const { each_host: each, hosts_needed_interval: ends, basis } = plan;
  return {
    "Hosts": ranged(plan.hosts_needed, ends?.every(Boolean) ? ends as number[] : null),
    "Requests/s that one carries": each?.max_requests_per_s,
    "Load (%)": percent(each?.load),
    "Slots": each?.slots,
    "First token, p95 (ms)": each?.first_token_p95_ms,
    "Whole answer, p95 (ms)": each?.answer_p95_ms,
    "Memory (MiB)": mebibytes(each?.memory_bytes),
    "$ a month": plan.cost_per_month,
    "Rests on": basis && BASES[basis],
  };
}
