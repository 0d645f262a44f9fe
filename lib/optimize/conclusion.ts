// Chooses among measured or predicted variants, and says why in sentences.
import { formatBytes, formatPercent } from "../base/units.ts";
import { paretoFront } from "../math/pareto.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import { describeRecipe } from "../variant/recipe.ts";
import { STOCK_METHOD } from "../variant/stock.ts";
import type { Recipe } from "../variant/variant.ts";
import {
  costOf,
  describeLimit,
  type Figures,
  figuresOf,
  infeasibilityOf,
  misses,
  ranked,
} from "./budget.ts";
import { describeCapacity } from "./capacity.ts";
import { SAME_SPEED } from "./gain.ts";
import { DEFAULT_QUALITY_LOSS } from "./options.ts";
import {
  type Budget,
  type Limits,
  type Objective,
  type Outcome,
  type Result,
  RESULT_FORMAT,
} from "./result.ts";
import { describeReplayed } from "./traffic.ts";

const SUPERLATIVES = {
  speed: "is the fastest",
  oes: "has the best OES",
  memory: "needs the least memory",
  quality: "loses the least",
};
/** A variant that is so many times as fast as the choice is named, though it did not win. */
const FAR_FASTER = 1.5;

export type Unjudged = Omit<Outcome, "misses">;
/** Of two speeds that were timed in turns, and that the timing did not part. */
export type Tie = "equal" | "too noisy" | undefined;

/** What a search knows besides the outcomes, by their indexes. */
interface Circumstances {
  stock?: number;
  peer?: number;
  /** For those that were timed on chats: the milliseconds a token, with the best draft. */
  chatMs?(index: number): number | undefined;
  eligible?(index: number): boolean;
  tie?(a: number, b: number): Tie;
  /** Whether it ran in the last race, and may win by it. */
  finalist?(index: number): boolean;
  /** Whether pruned variants were among the candidates. */
  weighedPruning?: boolean;
}

/** The first outcome is the baseline. */
export function conclude(
  unjudged: readonly Unjudged[],
  budget: Budget,
  circumstances: Circumstances = {},
): Omit<Result, "candidates" | "report" | "workload" | "host" | "provenance"> {
  const { stock: stockIndex = -1, eligible = () => true, finalist = () => true, tie } =
    circumstances;
  const all = unjudged.map((each) => ({ ...each, misses: misses(figuresOf(each), budget.limits) }));
  const [baseline] = all;
  const stock = all[stockIndex] ?? null;
  const outcomes = all.filter((_, index) => eligible(index));
  const order = ranked(outcomes.filter(({ check }) => !check?.fault), figuresOf, budget);
  const finalists = order.filter((outcome) => finalist(all.indexOf(outcome)));
  const chatMs = (outcome: Outcome) => circumstances.chatMs?.(all.indexOf(outcome));
  const allowed = finalists.filter(({ misses }) => !misses.length);
  const choice = winnerOf(allowed, figuresOf, budget.objective, chatMs) ?? null;
  const byLatency = (list: Outcome[]) =>
    list.toSorted((a, b) => figuresOf(a).latencyMs - figuresOf(b).latencyMs);
  const frontier = paretoFront(order, (outcome) => {
    const { latencyMs, memoryBytes, loss } = figuresOf(outcome);
    return [latencyMs, memoryBytes, loss];
  });
  const tieWith = (other: Outcome) => tie?.(all.indexOf(choice!), all.indexOf(other));
  const loss = choice ? figuresOf(choice).loss : 0;
  return {
    format: RESULT_FORMAT,
    ...budget,
    choice,
    infeasibility: choice
      ? null
      : finalists.length
      ? infeasibilityOf(figuresOf(finalists[0]), budget.limits, order.map(figuresOf))
      : {
        message: `No variant passed the generation check: ${baseline.check?.fault}`,
        limit: null,
        requested: null,
        nearest: null,
      },
    baseline,
    stock,
    peer: all[circumstances.peer ?? -1] ?? null,
    // A limit on something other than these three can leave the choice beaten on all of them.
    frontier: byLatency(choice && !frontier.includes(choice) ? [...frontier, choice] : frontier),
    variants: byLatency(outcomes),
    reasons: choice
      ? [
        ...reasonsFor({ choice, baseline, finalists }, outcomes, budget, tieWith),
        ...circumstances.weighedPruning ? [onPruning(choice, outcomes)] : [],
      ]
      : [],
    warnings: budget.limits.max_quality_loss === undefined && loss > DEFAULT_QUALITY_LOSS
      ? [`The choice has ${describeLoss(loss)} than the baseline; --max-quality-loss limits that.`]
      : [],
    time: new Date().toISOString(),
  };
}

/**
 * Of those within the budget, which come best first. Chats decide where they were timed, and of
 * those that are as fast as the fastest, the one that loses least wins.
 */
export function winnerOf<T>(
  allowed: readonly T[],
  figuresOf: (item: T) => Figures,
  objective: Objective,
  chatMs: (item: T) => number | undefined = () => undefined,
): T | undefined {
  if (objective !== "speed" && objective !== "oes") return allowed[0];
  const field = allowed.some(chatMs) ? allowed.filter(chatMs) : allowed;
  const cost = (item: T) => {
    const figures = figuresOf(item);
    return costOf({ ...figures, latencyMs: chatMs(item) ?? figures.latencyMs }, objective);
  };
  // OES has put its price on the loss already.
  const bar = Math.min(...field.map(cost)) * (objective === "speed" ? 1 + SAME_SPEED : 1);
  return field.filter((item) => cost(item) <= bar)
    .sort((a, b) => figuresOf(a).loss - figuresOf(b).loss)[0];
}

/** The variants, and the stock file on both engines even if it did not compete. */
export function shownVariants(
  { variants, stock, peer }: Pick<Result, "variants" | "stock" | "peer">,
): Outcome[] {
  return [stock, peer].reduce<Outcome[]>(
    (shown, extra) =>
      !extra || shown.some(({ path, engine }) => path === extra.path && engine === extra.engine)
        ? shown
        : [...shown, extra],
    variants,
  );
}

/** With `others`, it adds the model and the threads where those tell it from them. */
export function describeOutcome(outcome: Outcome, others: readonly Outcome[] = []): string {
  const { model, threads } = outcome;
  const run = describeRun(outcome);
  const hasTwin = others.some((other) =>
    other.model === model && describeRun(other) === run && other.threads !== threads
  );
  const prefix = others.some((other) => other.model !== model) ? `${model} ` : "";
  return `${prefix}${run}${hasTwin ? ` with --threads ${threads}` : ""}`;
}

export function describeRun(run: Recipe & { settings: EngineSettings }): string {
  const { engine, gpu_layers, flash_attention, cache_type } = run.settings;
  return [
    run.method === STOCK_METHOD && "stock",
    describeRecipe(run),
    engine && `on ${engine}`,
    gpu_layers && "with the GPU",
    flash_attention && "flash",
    cache_type && `${cache_type} cache`,
  ].filter(Boolean).join(" ");
}

function reasonsFor(
  { choice, baseline, finalists }: { choice: Outcome; baseline: Outcome; finalists: Outcome[] },
  outcomes: Outcome[],
  budget: Budget,
  tieWith: (other: Outcome) => Tie,
): string[] {
  const { objective, limits } = budget;
  const name = (outcome: Outcome) => describeOutcome(outcome, outcomes);
  const own = figuresOf(choice);
  const times = (slow: Outcome, fast: Outcome) =>
    `${(figuresOf(slow).latencyMs / figuresOf(fast).latencyMs).toFixed(2)} times`;
  const memory = (other: Outcome) =>
    `in ${formatBytes(own.memoryBytes)} against ${formatBytes(figuresOf(other).memoryBytes)}`;
  const asked = Object.entries(limits)
    .map(([limit, value]) => describeLimit(limit as keyof Limits, value)).join(" and ");
  const verdict = `${name(choice)} ${SUPERLATIVES[objective]}${asked && ` within ${asked}`}` +
    (choice.measured ? "" : ", by prediction");
  const reasons = [
    choice === baseline
      ? `${verdict}: it is the baseline itself.`
      : `${verdict}: ${times(baseline, choice)} the baseline's speed, ${memory(baseline)}, for ${
        describeLoss(own.loss)
      }.`,
  ];
  if (choice.capacity) reasons.push(describeCapacity(choice.capacity));
  if (choice.replay) reasons.push(describeReplayed(choice.replay));

  const rivals = outcomes.filter((other) => other !== choice);
  const allowed = rivals.filter((other) => !other.misses.length && !other.check?.fault);
  const [passedOver] = allowed
    .filter((other) => FAR_FASTER * figuresOf(other).latencyMs <= own.latencyMs)
    .sort((a, b) => figuresOf(a).damage - figuresOf(b).damage);
  if (passedOver) {
    reasons.push(
      `${name(passedOver)} is ${passedOver.measured ? "" : "predicted to be "}${
        times(choice, passedOver)
      } as fast, for ` +
        `${
          describeLoss(figuresOf(passedOver).loss)
        } than the baseline: --objective speed looks for such variants.`,
    );
  }
  for (const other of allowed.filter(tieWith)) {
    reasons.push(
      tieWith(other) === "equal"
        ? `In speed it ties with ${name(other)}.`
        : `The timing was too noisy to tell its speed from that of ${name(other)}: ` +
          `${own.latencyMs} against ${figuresOf(other).latencyMs} ms a token.`,
    );
  }
  for (const other of rivals.filter(({ measured }) => measured)) {
    if (costOf(figuresOf(other), objective) >= costOf(own, objective)) continue;
    const obstacle = other.check?.fault ?? whatItMisses(other, limits) ??
      (!finalists.includes(other)
        ? "it was not timed beside the others on a quiet host"
        : other.chat && figuresOf(other).loss <= own.loss
        ? "it was slower on chats"
        : "it is hardly faster, and loses more");
    reasons.push(`${name(other)} would have won, but ${obstacle}.`);
  }
  for (const each of outcomes) {
    const tokens = each.measured?.quality_loss_tokens;
    if (tokens) {
      reasons.push(
        `The loss of ${name(each)} was near its limit, so it was scored on ${tokens} tokens.`,
      );
    }
  }
  if (baseline.precision !== "f32" && baseline.method !== "exact") {
    reasons.push(
      `The baseline is ${
        name(baseline)
      }, since a form that loses nothing is too large or was not given.`,
    );
  }
  return reasons;
}

function describeLoss(loss: number): string {
  return `${formatPercent(Math.abs(loss))} ${loss < 0 ? "lower" : "higher"} perplexity`;
}

function whatItMisses(outcome: Outcome, limits: Limits): string | undefined {
  const [limit] = outcome.misses;
  if (!limit) return undefined;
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
