import { formatPercent } from "../../../lib/base/units.ts";
import { median } from "../../../lib/math/stats.ts";
import { rounded } from "../../../lib/measure/footprint.ts";
import type { PeerRow } from "../../../lib/site/benchmarks.ts";
import { table } from "../../cli.ts";
import { type Contender, OUTPUT_TOKENS, type Test } from "./contenders.ts";

export const LATHE = "Lathe";

/** One contender's speed in one test, in each round. */
export interface Turns {
  name: string;
  test: Test;
  contender: Contender;
  speeds: number[];
}

/** A row for each test and contender, at the contender's best setting for that test. */
export function rowsOf(all: readonly Turns[], bandwidthGbPerS: number): PeerRow[] {
  const range = (values: number[]) =>
    [Math.min(...values), Math.max(...values)].map((value) => rounded(value, 3));
  const groups = Map.groupBy(all, ({ name, contender }) => `${name}: ${contender.name}`);
  return [...groups.values()].map((settings) => {
    const [{ name, test, contender, speeds }] = settings
      .toSorted((a, b) => median(b.speeds) - median(a.speeds));
    const [own] = groups.get(`${name}: ${LATHE}`)!;
    const ratios = speeds.map((speed, round) => own.speeds[round] / speed);
    const bytes = bytesPerToken(test, contender.reads);
    return {
      test: name,
      contender: contender.name,
      setting: contender.setting ?? null,
      tokens_per_s: rounded(median(speeds)),
      tokens_per_s_range: range(speeds),
      bandwidth_share: rounded(median(speeds) * bytes / bandwidthGbPerS / 1e9, 3),
      ratio: rounded(median(ratios), 3),
      ratio_range: range(ratios),
    };
  });
}

export function rowsTable(rows: readonly PeerRow[]): string {
  return table([
    ["test", "contender", "tokens/s", "range", "of bandwidth", "Lathe's lead", "range"],
    ...rows.map((row) => [
      row.test,
      row.contender,
      row.tokens_per_s.toFixed(1),
      row.tokens_per_s_range.join(" to "),
      formatPercent(row.bandwidth_share, 0),
      `${row.ratio.toFixed(2)}x`,
      row.ratio_range.join(" to "),
    ]),
  ], 2);
}

/** Tokens that share a step share one reading of the weights. */
function bytesPerToken(
  { kind, promptTokens, clients }: Test,
  { weightBytes, tokenBytes }: Contender["reads"],
): number {
  return kind === "prefill"
    ? weightBytes / promptTokens + tokenBytes
    : weightBytes / clients + tokenBytes * (promptTokens + OUTPUT_TOKENS / 2);
}
