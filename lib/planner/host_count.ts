// The fewest servers that carry some traffic within limits on waiting, and their slots.
import { saturationRate, type Service, simulate, type Waits, waitsP95 } from "./queue.ts";

/** Past this share of what a server can finish, waits grow steeply with any error in its speed. */
export const MAX_LOAD = 0.8;
/** More slots take more memory, so they must shorten answers by this much. */
const CLEAR_GAIN = 1.05;
/** The search for a server's rate goes down to this share of its most, and is good to 0.5%. */
const LEAST_SHARE = 1e-4;
const HALVINGS = 11;

export interface HostCount {
  hosts: number;
  service: Service;
  /** The most that one carries within the limits. */
  maxRequestsPerS: number;
  /** These two are for an even share of the traffic. */
  load: number;
  p95: Waits;
}

/** Takes a service for each count of slots, the fewest first. Nothing if none keeps the limits. */
export function countHosts(
  services: readonly Service[],
  requestsPerS: number,
  limits: Partial<Waits>,
): HostCount | undefined {
  const counts = services.flatMap((service): HostCount[] => {
    const maxRequestsPerS = maxRate(service, limits);
    if (!maxRequestsPerS) return [];
    const hosts = Math.ceil(requestsPerS / maxRequestsPerS);
    const share = requestsPerS / hosts;
    const load = share / saturationRate(service);
    // At less, the gaps between requests would be too long to add a step's time to.
    const p95 = waitsP95(service, Math.max(share, LEAST_SHARE * maxRequestsPerS));
    return [{ hosts, service, maxRequestsPerS, load, p95 }];
  });
  const fewest = counts.filter(({ hosts }) => counts.every((other) => hosts <= other.hosts));
  return fewest.find(({ p95 }) =>
    fewest.every((other) => p95.answerMs <= CLEAR_GAIN * other.p95.answerMs)
  );
}

/** What a request meets on an idle server. No count of hosts does better. */
export function waitsAlone(service: Service): Waits {
  return simulate(service, [0])[0];
}

export function missedLimits(waits: Waits, limits: Partial<Waits>): (keyof Waits)[] {
  return (Object.keys(waits) as (keyof Waits)[])
    .filter((name) => waits[name] > (limits[name] ?? Infinity));
}

function maxRate(service: Service, limits: Partial<Waits>): number {
  const holds = (rate: number) => !missedLimits(waitsP95(service, rate), limits).length;
  let high = MAX_LOAD * saturationRate(service);
  if (holds(high)) return high;
  let low = LEAST_SHARE * high;
  if (!holds(low)) return 0;
  for (let step = 0; step < HALVINGS; step++) {
    const middle = Math.sqrt(low * high);
    if (holds(middle)) low = middle;
    else high = middle;
  }
  return low;
}
