import { formatBytes, formatPercent } from "../lib/base/units.ts";
import { rounded } from "../lib/measure/footprint.ts";
import type { Miss } from "../lib/measure/gate.ts";
import { LIMIT_MISSED } from "./cli.ts";

/** Names each limit that was missed, and sets the exit code for it. */
export function reportMisses(misses: readonly Miss[]): void {
  for (const { flag, limit, value } of misses) {
    const format = (figure: number) =>
      /-(loss|accuracy)$/.test(flag)
        ? formatPercent(figure, 2)
        : flag.endsWith("-memory")
        ? formatBytes(figure)
        : rounded(figure);
    const found = value === null
      ? "there is no such figure"
      : `the figure held against it is ${format(value)}`;
    console.error(`error: ${flag} ${format(limit)} is missed: ${found}`);
    Deno.exitCode = LIMIT_MISSED;
  }
}
