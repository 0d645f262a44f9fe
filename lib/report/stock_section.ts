// The part of a choice's page that sets it beside the file that most people would download.
import { formatPercent } from "../base/units.ts";
import { figuresOf } from "../optimize/budget.ts";
import type { Result } from "../optimize/result.ts";
import { STOCK_METHOD } from "../variant/stock.ts";
import { comparisonOf } from "./frontier.ts";
import { mebibytes, percent, Table } from "./table.ts";
import { engineName, isSame, type VariantSummary } from "./variants.ts";

/** Losses of one file that are further apart than this need a reason. */
const SAME_LOSS = 0.01;

export function stockBlocks(result: Result): (string | Table)[] {
  const { choice, draft } = result;
  const runs = comparisonOf(result).variants.filter(({ method }) => method === STOCK_METHOD);
  if (!runs.length) return [];
  const chosen = choice && cells(choice);
  const rows = [
    chosen && draft && {
      "What runs": "The choice, with its draft",
      "Tokens/s on chats": 1000 / draft.ms_per_token,
      "Tokens/s with no guessing": null,
      "First token (ms)": null,
      "Memory (MiB)": mebibytes(figuresOf(choice).memoryBytes + draft.memory_bytes),
      "Loss (%)": chosen["Loss (%)"],
    },
    chosen && { "What runs": draft ? "The choice, without it" : "The choice", ...chosen },
    ...runs.map((run) => ({
      "What runs": `The stock file, on ${engineName(run)}` +
        (run.settings.gpu_layers ? " with the GPU" : "") +
        (isSame(run, choice) ? " (the choice)" : ""),
      ...cells(run),
    })),
  ];
  return [
    "The stock file is the 4-bit form of this model that most people download, and it needs no " +
    "search. Loss is the rise in perplexity over the original model: less is better." +
    (draft ? " Chats were timed for one client. With many at once, a draft gains far less." : ""),
    new Table("The choice and the stock file", rows.flatMap((row) => row || [])),
    ...onEngines(runs),
  ];
}

function cells(run: VariantSummary) {
  const { latencyMs, memoryBytes, loss } = figuresOf(run);
  const chat = run.onlyTimed ? undefined : run.chat;
  return {
    "Tokens/s on chats": chat && 1000 / chat.ms_per_token,
    "Tokens/s with no guessing": 1000 / latencyMs,
    "First token (ms)": run.measured?.first_token_ms,
    "Memory (MiB)": mebibytes(memoryBytes),
    "Loss (%)": run.onlyTimed ? null : percent(loss, run.measured?.quality_loss_interval),
  };
}

/** Why one file has no loss on one engine, or two losses on two. */
function onEngines(runs: readonly VariantSummary[]): string[] {
  const timed = runs.find(({ onlyTimed }) => onlyTimed);
  if (timed) {
    return [`On ${engineName(timed)} the file was only timed, so it has no loss of its own here.`];
  }
  const losses = runs.map((run) => figuresOf(run).loss);
  const [least, most] = [Math.min(...losses), Math.max(...losses)];
  return most - least <= SAME_LOSS ? [] : [
    `One file loses ${formatPercent(least)} in one run and ${
      formatPercent(most)
    } in another. The ` +
    "weights are the same, but an engine also rounds the values that it multiplies them by, and " +
    "its cache. A model in which a few of those values are very large is sensitive to how.",
  ];
}
