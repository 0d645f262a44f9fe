import { ranged, Table } from "../report/table.ts";
import type { MainJobResult } from "./benchmarks.ts";
import { modelsIn } from "./scenarios.ts";

/** Nothing, if no job was served beside a stock file. */
export function rivalsBlocks(
  jobs: readonly Pick<MainJobResult, "result" | "rivals">[],
): (string | Table)[] {
  const rows = jobs.flatMap(({ result, rivals }) =>
    (rivals?.rows ?? []).map((row) => ({
      "Model": jobs.length > 1 ? modelsIn(result) : null,
      "Load": row.name,
      "The choice (tokens/s)": row.choice_tokens_per_s,
      "The stock file on Lathe": row.stock_tokens_per_s,
      "The stock file on llama-server": row.peer_tokens_per_s,
      "Times the stock file on Lathe": ranged(row.over_stock, row.over_stock_range),
      "Times llama-server": row.over_peer,
    }))
  );
  return !rows.length ? [] : [
    "Here real servers take turns to answer chats over HTTP, as users would meet them. The " +
    "choice has its draft, if it was given one. The search never saw these chats, and here the " +
    "time to read a prompt counts too, so the gains are lower than its own. The small range " +
    "spans the turns.",
    new Table("Served over HTTP", rows),
  ];
}
