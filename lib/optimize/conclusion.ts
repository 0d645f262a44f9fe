import { formatBytes, formatPercent } from "../base/units.ts";
import { describeRecipe } from "../variant/recipe.ts";
import { paretoFront } from "../math/pareto.ts";
import { costOf, describeLimit, figuresOf, infeasibilityOf, misses, ranked } from "./budget.ts";
import { type Budget, type Limits, type Outcome, type Result, RESULT_FORMAT } from "./result.ts";
import { DEFAULT_QUALITY_LOSS } from "./options.ts";

const SUPERLATIVES = {
  speed: "is the fastest",
  oes: "has the best OES",
  memory: "needs the least memory",
  quality: "loses the least",
};

export type Unjudged = Omit<Outcome, "misses">;

/** Chooses among outcomes, and says why. `tied` tells if two could not be told apart in time. */
export function conclude(
  unjudged: readonly Unjudged[],
  baselineIndex: number,
  budget: Budget,
  tied: (a: number, b: number) => boolean = () => false,
): Omit<Result, "candidates" | "report" | "workload" | "host" | "provenance"> {
  const outcomes = unjudged.map((outcome) => ({
    ...outcome,
    misses: misses(figuresOf(outcome), budget.limits),
  }));
  const baseline = outcomes[baselineIndex];
  const order = ranked(outcomes.filter(({ check }) => !check?.fault), figuresOf, budget);
  const choice = order[0]?.misses.length === 0 ? order[0] : null;
  const byLatency = (list: Outcome[]) =>
    list.toSorted((a, b) => figuresOf(a).latencyMs - figuresOf(b).latencyMs);
  const frontier = paretoFront(order, (outcome) => {
    const { latencyMs, memoryBytes, loss } = figuresOf(outcome);
    return [latencyMs, memoryBytes, loss];
  });
  const several = outcomes.some(({ model }) => model !== baseline.model);
  const name = (outcome: Outcome) =>
    `${several ? `${outcome.model} ` : ""}${describeOutcome(outcome)}`;
  const ties = order.filter((other) =>
    choice && other !== choice && !other.misses.length &&
    tied(outcomes.indexOf(choice), outcomes.indexOf(other))
  );
  const loss = choice ? figuresOf(choice).loss : 0;
  return {
    format: RESULT_FORMAT,
    ...budget,
    choice,
    infeasibility: choice
      ? null
      : order.length
      ? infeasibilityOf(figuresOf(order[0]), budget.limits)
      : {
        message: `No variant passed the generation check: ${baseline.check?.fault}`,
        limit: null,
        requested: null,
        nearest: null,
      },
    baseline,
    // A limit on something other than these three can leave the choice beaten on all of them.
    frontier: byLatency(choice && !frontier.includes(choice) ? [...frontier, choice] : frontier),
    variants: byLatency(outcomes),
    reasons: !choice ? [] : [
      whyItWon(name(choice), choice, baseline, budget),
      ...ties.map((other) =>
        `In speed it ties with ${name(other)}: the timing cannot tell them apart.`
      ),
      ...outcomes.filter((other) =>
        other.measured &&
        costOf(figuresOf(other), budget.objective) < costOf(figuresOf(choice), budget.objective)
      )
        .map((other) =>
          `${name(other)} would have won, but ${
            other.check?.fault ?? whatItMisses(other, budget.limits)
          }.`
        ),
      ...baseline.precision === "f32"
        ? []
        : [`The baseline is ${name(baseline)}, the most precise form that runs here.`],
      onPruning(choice, outcomes),
    ],
    warnings: budget.limits.max_quality_loss === undefined && loss > DEFAULT_QUALITY_LOSS
      ? [
        `The choice has ${
          formatPercent(loss)
        } higher perplexity than the baseline; --max-quality-loss limits that.`,
      ]
      : [],
    time: new Date().toISOString(),
  };
}

export function describeOutcome(outcome: Outcome): string {
  const { flash_attention, cache_type, int8_batches } = outcome.settings;
  return `${describeRecipe(outcome)}${flash_attention ? " flash" : ""}${
    cache_type ? ` ${cache_type} cache` : ""
  }${int8_batches ? " int8 batches" : ""}`;
}

function whyItWon(
  name: string,
  choice: Outcome,
  baseline: Outcome,
  { objective, limits }: Budget,
): string {
  const [own, base] = [figuresOf(choice), figuresOf(baseline)];
  const asked = Object.entries(limits).map(([limit, value]) =>
    describeLimit(limit as keyof Limits, value)
  );
  return `${name} ${SUPERLATIVES[objective]}${
    asked.length ? ` within ${asked.join(" and ")}` : ""
  }` +
    `${choice.measured ? "" : ", by prediction"}: ${
      (base.latencyMs / own.latencyMs).toFixed(2)
    } times the baseline's speed, ` +
    `in ${formatBytes(own.memoryBytes)} against ${formatBytes(base.memoryBytes)}, for ${
      formatPercent(own.loss)
    } higher perplexity.`;
}

function whatItMisses(outcome: Outcome, limits: Limits): string {
  const [limit] = outcome.misses;
  const needed = Number(figuresOf(outcome).bounds[limit].toPrecision(3));
  return `allowing for noise it needs ${describeLimit(limit, needed)}, not ${
    describeLimit(limit, limits[limit]!).split(" ").slice(1).join(" ")
  }`;
}

function onPruning(choice: Outcome, outcomes: Outcome[]): string {
  if (choice.prune) {
    return `Pruning paid: the choice lacks ${
      formatPercent(choice.prune, 0)
    } of its attention and MLP weights.`;
  }
  return outcomes.some(({ prune, measured }) => prune && measured)
    ? "Pruning did not pay: no pruned variant that was measured did better within the budget."
    : "Pruning did not pay: no pruned variant was predicted to do better within the budget, so none was built.";
}
