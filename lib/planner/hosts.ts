// Is this host enough for some traffic, and if not, how many like it are?
import { counted, formatBytes } from "../base/units.ts";
import type { Host } from "../host/identity.ts";
import { rounded } from "../measure/footprint.ts";
import { MAX_SLOTS } from "../runtimes/engine.ts";
import { countHosts, missedLimits, waitsAlone } from "./host_count.ts";
import type { HostPlan, PlanRequest } from "./host_schemas.ts";
import type { HostTimings } from "./host_timings.ts";
import type { Waits } from "./queue.ts";
import { HOURS_A_MONTH } from "./recommend.ts";

/** A variant as it would be served here. */
export interface Hosted {
  variant: NonNullable<HostPlan["variant"]>;
  timings: HostTimings;
  /** Of a server with so many slots, all full. */
  memoryBytes(slots: number): number;
  /** The commands that time these batches. */
  commandsFor(batches: number[]): string[];
}

export type HostRequest =
  & Pick<PlanRequest, "batch_size" | "output_tokens" | "price_per_host_hr" | LimitName>
  & { requests_per_s: number };
type Machine = Pick<Host, "cpu" | "memory_bytes">;
type LimitName = typeof LIMITS[keyof Waits]["name"];

const LIMITS = {
  firstTokenMs: { name: "max_first_token_ms", of: "its first token" },
  tokenMs: { name: "max_latency_ms", of: "each token" },
  answerMs: { name: "max_p95_ms", of: "its whole answer" },
} as const;

export function planHosts(host: Machine, hosted: Hosted, request: HostRequest): HostPlan {
  const { variant, timings } = hosted;
  const { requests_per_s: rate, price_per_host_hr: price } = request;
  const most = Math.min(MAX_SLOTS, request.batch_size);
  const powers = Array.from({ length: Math.ceil(Math.log2(most)) }, (_, power) => 2 ** power);
  const fitting = [...powers, most].filter((each) => hosted.memoryBytes(each) <= host.memory_bytes);
  if (!fitting.length) return { ...tooLarge(host, request, hosted.memoryBytes(1)), variant };

  const limits: Partial<Waits> = Object.fromEntries(
    Object.entries(LIMITS).map(([wait, { name }]) => [wait, request[name] || undefined]),
  );
  const countAt = (end?: 0 | 1) =>
    countHosts(fitting.map((slots) => timings.service(slots, end)), rate, limits);
  const count = countAt();
  const slots = count?.service.stepMs.length ?? 1;
  const basis = timings.basis(slots);
  const interval = basis === "measured"
    ? null
    : ([0, 1] as const).map((end) => countAt(end)?.hosts ?? null);
  const evidence = {
    variant,
    basis,
    hosts_needed_interval: interval,
    measure_commands: hosted.commandsFor(timings.untimed(slots)),
  };
  const by = basis === "measured" ? "By its own timings" : "By prediction";
  if (!count) {
    const alone = waitsAlone(timings.service(1));
    const misses = missedLimits(alone, limits).map((wait) =>
      `${rounded(alone[wait], 3)} ms for ${LIMITS[wait].of}, over the limit of ${limits[wait]}`
    );
    const reason = `${by}, even a lone request takes ${misses.join(", and ")}`;
    return { ...noHosts(host, request, "latency", reason), ...evidence };
  }

  const { hosts, maxRequestsPerS, load, p95 } = count;
  const carries = `${by}, it carries up to ${rounded(maxRequestsPerS, 2)} requests a second`;
  const isDoubtful = interval?.some((end) => (end === 1) !== (hosts === 1));
  const is = isDoubtful ? "is probably" : "is";
  return {
    verdict: hosts === 1
      ? `This host ${is} enough. ${carries}, and you have ${rate}.`
      : `This host ${is} not enough. ${carries}, so ${rate} takes ${
        counted(hosts, "host")
      } like it.`,
    enough: hosts === 1,
    hosts_needed: hosts,
    obstacle: null,
    ...evidence,
    ...factsOf(host, request),
    each_host: {
      slots,
      max_requests_per_s: rounded(maxRequestsPerS),
      load: rounded(load),
      first_token_p95_ms: rounded(p95.firstTokenMs),
      token_p95_ms: rounded(p95.tokenMs),
      answer_p95_ms: rounded(p95.answerMs),
      memory_bytes: hosted.memoryBytes(slots),
    },
    cost_per_month: price ? hosts * price * HOURS_A_MONTH : null,
    cost_per_million_tokens_at_load: price
      ? 1e6 * hosts * price / (3600 * rate * request.output_tokens)
      : null,
  };
}

export function tooLarge(host: Machine, request: HostRequest, bytes: number): HostPlan {
  const [needs, has] = [bytes, host.memory_bytes].map(formatBytes);
  return noHosts(host, request, "memory", `The model needs ${needs} or more, and it has ${has}`);
}

/** For where no count of hosts would do. */
export function noHosts(
  host: Machine,
  request: HostRequest,
  obstacle: NonNullable<HostPlan["obstacle"]>,
  reason: string,
): HostPlan {
  const opening = obstacle === "unsupported"
    ? "Lathe cannot plan CPU hosts for this model"
    : "This host is not enough, and more like it would not help";
  return {
    verdict: `${opening}. ${reason}.`,
    enough: false,
    hosts_needed: null,
    obstacle,
    variant: null,
    basis: null,
    hosts_needed_interval: null,
    measure_commands: [],
    ...factsOf(host, request),
    each_host: null,
    cost_per_month: null,
    cost_per_million_tokens_at_load: null,
  };
}

function factsOf({ cpu, memory_bytes }: Machine, { price_per_host_hr }: HostRequest) {
  return { cpu, usable_memory_bytes: memory_bytes, price_per_host_hr: price_per_host_hr || null };
}
