import { digest } from "../base/files.ts";
import { mean } from "../math/stats.ts";
import { rounded } from "./footprint.ts";
import { isDisturbed, type Row } from "./rows.ts";

/** The share by which a timing may come out slower when it is taken again later. */
export interface Drift {
  decode: number;
  first_token: number;
}

export const NO_DRIFT: Drift = { decode: 0, first_token: 0 };

const RECENT_PAIRS = 40;
/** Until it shows otherwise, a host is taken to repeat itself as a shared virtual machine does. */
const PRIOR_GAPS = [0.08, 0.08];
/** Two deviations of a normal variable, in mean gaps. One later timing in forty lies beyond. */
const REACH = 2 * Math.sqrt(Math.PI / 2);

/**
 * Learns a host's drift from whatever it has timed twice. The rounds of one timing cannot show it,
 * since they share their minute with the same neighbours.
 */
export function driftOf(rows: readonly Row[]): Drift {
  const timings = rows.filter((row) => row.kind === "timing")
    .filter(({ measured }) => !isDisturbed(measured));
  const repeats = Map.groupBy(timings, (row) => digest(row.variant.id, row.settings, row.workload));
  const pairs = [...repeats.values()]
    .flatMap((same) => same.slice(1).map((later, index) => ({ earlier: same[index], later })))
    .sort((a, b) => a.later.time.localeCompare(b.later.time))
    .slice(-RECENT_PAIRS);
  const share = (key: "decode_ms_per_token" | "first_token_ms") => {
    const gaps = pairs.map(({ earlier, later }) =>
      Math.abs(Math.log(later.measured[key] / earlier.measured[key]))
    );
    return rounded(Math.expm1(REACH * mean([...PRIOR_GAPS, ...gaps])), 3);
  };
  return { decode: share("decode_ms_per_token"), first_token: share("first_token_ms") };
}
