import { formatPercent } from "../../lib/base/units.ts";
import { thisHost } from "../../lib/host/identity.ts";
import { type HostProfile, knownHost } from "../../lib/host/profile.ts";
import { driftOf } from "../../lib/measure/drift.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import { Evaluator, type Quality } from "../../lib/measure/quality.ts";
import { race } from "../../lib/measure/race.ts";
import { type Measured, SYNTHETIC, timingRow } from "../../lib/measure/rows.ts";
import { shippedRows } from "../../lib/measure/store.ts";
import { measure } from "../../lib/measure/timing.ts";
import { DEFAULT_WORKLOAD, settingsFor } from "../../lib/measure/workload.ts";
import { costOf, figuresOf, misses, ranked } from "../../lib/optimize/budget.ts";
import { type Candidate, candidateOf } from "../../lib/optimize/candidates.ts";
import { DEFAULT_BUILDS, type Options, parseOptions } from "../../lib/optimize/options.ts";
import type { Budget } from "../../lib/optimize/result.ts";
import { forecast, nextToBuild, type Tried } from "../../lib/optimize/search.ts";
import { planSweep, SWEEP_DEFAULTS } from "../../lib/optimize/sweep_plan.ts";
import { SEARCH_EFFORT } from "../../lib/optimize/trials.ts";
import type { Policy } from "../../lib/policy/policy.ts";
import { Predictor } from "../../lib/policy/predictor.ts";
import { trainPolicy } from "../../lib/policy/train.ts";
import type { EngineSettings } from "../../lib/runtimes/engine.ts";
import type { RuntimeName } from "../../lib/runtimes/registry.ts";
import type { BudgetsResult } from "../../lib/site/benchmarks.ts";
import { Compiler } from "../../lib/variant/compile.ts";
import { describeRecipe } from "../../lib/variant/recipe.ts";
import type { Variant } from "../../lib/variant/variant.ts";
import { benchCommand, publish, recordTable } from "../cli.ts";

/** Gives each variant about as many rounds as a finalist of `optimize` gets. */
const RACE_LIMIT_S = 120;

interface Entry {
  candidate: Candidate;
  variant: Variant;
  quality: Quality;
  /** A short one, as while a search goes on. With the first race, it shows the host's drift. */
  brief: Measured;
  /** The search sees the first. The second only checks it. */
  timings: Measured[];
}

export default benchCommand(
  "budgets",
  "compare the search with an exhaustive sweep, under many budgets",
  "bench budgets",
)
  .action(async (flags) => {
    await publish(
      flags,
      await replay(await exhaustiveSweep()),
      ({ rows }) =>
        recordTable(
          rows.map((row) => ({
            objective: row.objective,
            limit: Object.entries(row.limits).map(([key, value]) => `${key} ${rounded(value, 3)}`)
              .join(),
            choice: row.choice ?? (row.exhaustive_best ? "none found" : "none exists"),
            built: row.built,
            regret: row.regret === null ? "" : formatPercent(row.regret),
            confirmed: row.confirmed ?? "",
          })),
          3,
        ),
    );
  });

/**
 * Lets the search loose on the measured variants of the default sweep, under many budgets. It sees a
 * variant's figures only once it has asked to build it, and its policy knows only synthetic weights.
 */
async function replay(entries: Entry[]): Promise<BudgetsResult> {
  const host = await knownHost();
  const drift = driftOf(
    entries.flatMap(({ variant, brief, timings: [first] }) =>
      [brief, first].map((measured) => rowOf(host, variant, measured))
    ),
  );
  const policy = trainPolicy(
    (await shippedRows()).filter(({ variant }) => variant.method === SYNTHETIC),
  );
  const figures = ({ quality, timings }: Entry, timing = 0) =>
    figuresOf({ measured: { ...timings[timing], ...quality, oes: 0 }, predicted: null, drift });
  const name = (entry?: Entry) =>
    entry ? `${entry.variant.model} ${describeRecipe(entry.variant)}` : null;
  const rows = [];
  for (const budget of budgetsAround(entries[0].timings[0])) {
    const built = await search(
      entries,
      budget,
      policy,
      (entry) => ({ candidate: entry.candidate, figures: figures(entry), faulty: false }),
    );
    const [choice, best] = [built, entries].map((list) =>
      ranked(list, figures, budget).find((entry) => !misses(figures(entry), budget.limits).length)
    );
    const regretBy = (timing: number) =>
      choice && best
        ? costOf(figures(choice, timing), budget.objective) /
            costOf(figures(best, timing), budget.objective) - 1
        : null;
    const again = choice && figures(choice, 1);
    rows.push({
      ...budget,
      built: built.length,
      choice: name(choice),
      exhaustive_best: name(best),
      regret: regretBy(0),
      regret_retimed: regretBy(1),
      confirmed: again
        ? !misses(
          { ...again, bounds: { ...again.bounds, max_latency_ms: again.latencyMs } },
          budget.limits,
        ).length
        : null,
    });
  }
  const bounds_held =
    entries.filter((entry) => figures(entry, 1).latencyMs <= figures(entry).bounds.max_latency_ms)
      .length;
  return { variants: entries.length, drift, bounds_held, rows };
}

function settingsOf(runtime: RuntimeName): EngineSettings {
  return { threads: thisHost().threads, ...runtime === "gguf" && { engine: "lathe" } };
}

function rowOf(host: HostProfile, variant: Variant, measured: Measured) {
  const workload = DEFAULT_WORKLOAD;
  const settings = settingsFor(settingsOf(variant.runtime), workload);
  return timingRow(host, variant, { settings, workload, measured });
}

function budgetsAround({ decode_ms_per_token: ms, peak_memory_bytes: bytes }: Measured): Budget[] {
  const all: Options[] = [
    ...[0.01, 0.03, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6].map((max_quality_loss) => ({
      max_quality_loss,
    })),
    ...[0.8, 0.5, 0.4, 0.3, 0.25, 0.2, 0.15].map((share) => ({ max_latency_ms: share * ms })),
    ...[0.7, 0.5, 0.4, 0.35, 0.3].map((share) => ({ max_memory: share * bytes })),
    ...[0.05, 0.5].map((max_quality_loss): Options => ({ objective: "memory", max_quality_loss })),
    { objective: "oes" },
    { objective: "oes", max_quality_loss: 0.25 },
  ];
  return all.map((options) => parseOptions(options).budget);
}

async function exhaustiveSweep(): Promise<Entry[]> {
  const entries: Entry[] = [];
  let evaluator: Evaluator | undefined;
  for (
    const [model, jobs] of Map.groupBy(
      (await planSweep()).filter(({ kind }) => kind === "quality"),
      ({ model }) => model,
    )
  ) {
    const compiler = await Compiler.open(model);
    for (const { recipe } of jobs) {
      const variant = await compiler.compile(recipe);
      evaluator ??= await Evaluator.open({
        baseline: variant,
        maxTokens: SWEEP_DEFAULTS.qualityTokens,
      });
      entries.push({
        candidate: candidateOf(variant.model, recipe, variant.layout!),
        variant,
        quality: await evaluator.remembered(variant, settingsOf(recipe.runtime)),
        brief: await measure(variant, settingsOf(recipe.runtime), DEFAULT_WORKLOAD, SEARCH_EFFORT),
        timings: [],
      });
    }
  }
  const entrants = entries.map(({ variant }) => ({
    variant,
    settings: settingsOf(variant.runtime),
  }));
  for (const _ of ["for the search", "for the check"]) {
    const { results } = await race(entrants, DEFAULT_WORKLOAD, { timeLimitS: RACE_LIMIT_S });
    results.forEach(({ measured }, index) => entries[index].timings.push(measured));
  }
  return entries;
}

async function search(
  entries: Entry[],
  budget: Budget,
  policy: Policy,
  tryOut: (entry: Entry) => Tried,
): Promise<Entry[]> {
  const host = await knownHost();
  const workload = DEFAULT_WORKLOAD;
  const built = [...Map.groupBy(entries, ({ variant }) => variant.model).values()].map(([anchor]) =>
    anchor
  );
  const candidates = entries.map(({ candidate }) => candidate);
  for (let builds = 0; builds < DEFAULT_BUILDS; builds++) {
    const rows = built.map(({ variant, timings: [measured] }) => rowOf(host, variant, measured));
    const predictor = new Predictor(policy, host, rows);
    const speedsOf = ({ layout, recipe: { runtime } }: Candidate) =>
      predictor.predict({ layout: layout!, runtime, settings: settingsOf(runtime), workload });
    const tried = built.map(tryOut);
    const next = nextToBuild(forecast(candidates, tried, speedsOf), tried, budget);
    if (next) built.push(entries.find(({ candidate }) => candidate === next.candidate)!);
  }
  return built;
}
