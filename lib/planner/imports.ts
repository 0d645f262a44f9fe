import { InputError } from "../base/errors.ts";
import { readText } from "../base/files.ts";
import { changeAdditions } from "./additions.ts";
import { shippedResults } from "./catalog.ts";
import { MAX_SUMMARY_BYTES, readSummary, resultKey } from "./mlperf.ts";
import { catalogWith, predictorFor } from "./planner.ts";
import { overlay, readUserTable } from "./user_tables.ts";

export interface Imported {
  rounds: string[];
  results_added: number;
  gpus_added: number;
  prices_added: number;
  /** Rows left out, by reason. */
  skipped: Record<string, number>;
}

/** Keeps an MLPerf summary_results.json, or a CSV table of prices or GPUs, under `LATHE_HOME`. */
export async function importPlannerData(path: string): Promise<Imported> {
  const isSummary = /\.json$/i.test(path) ||
    /^\s*[[{]/.test(await readText(path, MAX_SUMMARY_BYTES));
  return await changeAdditions(async (additions) => {
    const catalog = catalogWith(additions);
    const imported: Imported = {
      rounds: [],
      results_added: 0,
      gpus_added: 0,
      prices_added: 0,
      skipped: {},
    };
    if (isSummary) {
      const { results, skipped } = await readSummary(path, catalog);
      if (!results.length) {
        const reasons = Object.entries(skipped).map(([reason, rows]) => `${reason} (${rows})`);
        throw new InputError(
          `${path} has no result that the planner can use: ${reasons.join("; ")}`,
        );
      }
      const known = new Set([...shippedResults(), ...additions.results].map(resultKey));
      const added = results.filter((result) => !known.has(resultKey(result)));
      if (added.length < results.length) skipped["already known"] = results.length - added.length;
      additions.results = additions.results.concat(added);
      const rounds = [...new Set(results.map(({ round }) => round))];
      Object.assign(imported, { rounds, results_added: added.length, skipped });
    } else {
      const { gpus, prices } = await readUserTable(path, catalog.gpus);
      additions.gpus = overlay(additions.gpus, gpus);
      additions.prices = overlay(additions.prices, prices);
      Object.assign(imported, { gpus_added: gpus.length, prices_added: prices.length });
    }
    // Trained before the additions are stored, so that a running server never has to.
    await predictorFor(additions).saved;
    return imported;
  });
}

/** Drops the imported `prices`, `gpus` or round such as `v6.1`. Gives the number of rows dropped. */
export function forgetPlannerData(what: string): Promise<number> {
  return changeAdditions(async (additions) => {
    const rows = () => additions.gpus.length + additions.prices.length + additions.results.length;
    const before = rows();
    const rounds = new Set(additions.results.map(({ round }) => round));
    if (what === "prices" || what === "gpus") additions[what] = [];
    else if (rounds.has(what)) {
      additions.results = additions.results.filter((r) => r.round !== what);
    } else {
      const choices = ["prices", "gpus", ...rounds].join(", ");
      throw new InputError(`Cannot forget ${JSON.stringify(what)}: choose one of ${choices}`);
    }
    await predictorFor(additions).saved;
    return before - rows();
  });
}
