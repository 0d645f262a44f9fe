import { formatPercent } from "../../lib/base/units.ts";
import { benchCommand, publish, table } from "../cli.ts";

export default benchCommand(
  "budgets",
  "compare the search with an exhaustive sweep, under many budgets",
  "bench budgets",
)
  .action(async (flags) => {
    const result = await (await import("../../lib/bench/budgets.ts")).benchBudgets();
    await publish(flags, result, ({ rows }) =>
      table([
        ["objective", "limit", "choice", "built", "regret", "confirmed"],
        ...rows.map((row) => [
          row.objective,
          Object.entries(row.limits).map(([limit, value]) => `${limit} ${+value.toPrecision(3)}`)
            .join(),
          row.choice ?? (row.exhaustive_best ? "none found" : "none exists"),
          `${row.built}`,
          row.regret === null ? "" : formatPercent(row.regret),
          `${row.confirmed ?? ""}`,
        ]),
      ], 3));
  });
