// Judges and ranks variants under a budget.
import { formatBytes, formatPercent } from "../base/units.ts";
import { type Drift, NO_DRIFT } from "../measure/drift.ts";
import { rounded } from "../measure/footprint.ts";
import type { Budget, Capacity, Infeasibility, Limits, Objective, Outcome } from "./result.ts";

/** What a choice rests on, whether measured or predicted. */
export interface Figures {
  latencyMs: number;
  memoryBytes: number;
  /** The rise in perplexity over the baseline. */
  loss: number;
  /** Ranks for the quality objective. KL tells small losses apart far better than perplexity. */
  damage: number;
  /** What each limit is compared with: the bad end of the noise. */
  bounds: Required<Limits>;
  /** What the bounds on time allow for. */
  drift: Drift;
}

const formatNumber = (value: number) => `${rounded(value, 6)}`;
const LIMITS: Record<keyof Limits, { flag: string; format: (value: number) => string }> = {
  max_latency_ms: { flag: "--max-latency-ms", format: formatNumber },
  max_first_token_ms: { flag: "--max-first-token-ms", format: formatNumber },
  max_memory_bytes: { flag: "--max-memory", format: formatBytes },
  max_quality_loss: { flag: "--max-quality-loss", format: (share) => formatPercent(share, 2) },
  max_kl: { flag: "--max-kl", format: formatNumber },
  max_accuracy_loss: { flag: "--max-accuracy-loss", format: formatPercent },
  max_p95_ms: { flag: "--max-p95-ms", format: formatNumber },
};
const QUALITY_LIMITS: string[] = ["max_quality_loss", "max_kl", "max_accuracy_loss"];

export function describeLimit(limit: keyof Limits, value: number): string {
  return `${LIMITS[limit].flag} ${LIMITS[limit].format(value)}`;
}

export function figuresOf(
  { measured, predicted, replay, capacity, drift = NO_DRIFT }: Pick<
    Outcome,
    "measured" | "predicted" | "replay" | "capacity" | "drift"
  >,
): Figures {
  if (!measured) {
    return predictedFigures({ ...predicted!, capacity }, predicted!.quality_loss, { drift });
  }
  // A NaN from a broken variant must rank last, not vanish from comparisons.
  const known = (value: number | null | undefined) => Number.isFinite(value) ? value! : Infinity;
  const loss = known(measured.quality_loss);
  return {
    latencyMs: measured.decode_ms_per_token,
    memoryBytes: measured.peak_memory_bytes,
    loss,
    damage: known(measured.kl ?? Math.log1p(loss)),
    drift,
    bounds: {
      max_latency_ms: Math.max(
        measured.decode_ms_quartiles[1],
        measured.decode_ms_per_token * (1 + drift.decode),
      ),
      max_first_token_ms: Math.max(
        measured.first_token_ms_quartiles[1],
        measured.first_token_ms * (1 + drift.first_token),
      ),
      max_memory_bytes: capacity?.memory_bytes ?? measured.peak_memory_bytes,
      max_quality_loss: known(measured.quality_loss_interval?.[1]),
      max_kl: known(measured.kl_interval?.[1]),
      max_accuracy_loss: known(measured.accuracy_loss_interval?.[1]),
      max_p95_ms: known(replay?.p95_bound_ms),
    },
  };
}

/** `margin` is the noise that a measurement of the loss will have to clear. */
export function predictedFigures(
  speed: {
    decode_ms_per_token: number;
    first_token_ms: number;
    peak_memory_bytes: number;
    p95_bound_ms?: number;
    capacity?: Capacity;
  },
  loss: number,
  { margin = 0, damage = Math.log1p(loss), drift = NO_DRIFT } = {},
): Figures {
  return {
    latencyMs: speed.decode_ms_per_token,
    memoryBytes: speed.peak_memory_bytes,
    loss,
    damage,
    drift,
    bounds: {
      max_latency_ms: speed.decode_ms_per_token * (1 + drift.decode),
      max_first_token_ms: speed.first_token_ms * (1 + drift.first_token),
      max_memory_bytes: speed.capacity?.memory_bytes ?? speed.peak_memory_bytes,
      max_quality_loss: loss + margin,
      max_kl: 1.1 * damage,
      // Accuracy cannot be predicted. Answers are taken to suffer about as much as perplexity.
      max_accuracy_loss: Math.min(1, loss / 2),
      max_p95_ms: speed.p95_bound_ms ?? Infinity,
    },
  };
}

export function misses({ bounds }: Figures, limits: Limits): (keyof Limits)[] {
  return (Object.keys(LIMITS) as (keyof Limits)[])
    .filter((limit) => limits[limit] !== undefined && !(bounds[limit] <= limits[limit]));
}

/** Lower is better, and ratios of it are meaningful. */
export function costOf(figures: Figures, objective: Objective): number {
  const { latencyMs, memoryBytes, loss, damage } = figures;
  return {
    speed: latencyMs,
    memory: memoryBytes,
    oes: latencyMs * (1 + loss),
    quality: Math.exp(damage),
  }[objective];
}

/**
 * Best first: those within the budget by the objective, then the others by how little they miss it.
 * A variant that is too slow comes before one that is too poor, so the nearest miss keeps its quality.
 */
export function ranked<T>(
  items: readonly T[],
  figures: (item: T) => Figures,
  { objective, limits }: Budget,
): T[] {
  const keyed = items.map((item) => {
    const own = figures(item);
    const missed = misses(own, limits);
    const excess = missed.reduce(
      (sum, limit) => sum + Math.log((own.bounds[limit] + 1e-9) / (limits[limit]! + 1e-9)),
      0,
    );
    const poor = missed.filter((limit) => QUALITY_LIMITS.includes(limit)).length;
    return { item, key: [poor, missed.length, excess, costOf(own, objective), own.latencyMs] };
  });
  const compare = (a: number[], b: number[]) =>
    a.map((value, i) => value - b[i]).find(Boolean) ?? 0;
  return keyed.sort((a, b) => compare(a.key, b.key)).map(({ item }) => item);
}

/** Says what the nearest miss would need, and what loss would let one of the `others` in. */
export function infeasibilityOf(
  nearest: Figures,
  limits: Limits,
  others: readonly Figures[] = [],
): Infeasibility {
  const needs = needsOf(nearest, limits);
  const [{ limit, value }] = needs;
  const [poorer] = others.filter((each) =>
    each !== nearest && misses(each, limits).every((missed) => QUALITY_LIMITS.includes(missed))
  ).sort((a, b) => a.loss - b.loss).map((each) => needsOf(each, limits))
    .filter((own) => own.length && own.every(({ value }) => value < Infinity));
  const describe = (list: typeof needs) =>
    list.map(({ limit, value }) => describeLimit(limit, value)).join(" with ");
  const asked = needs.map(({ limit }) => ({ limit, value: limits[limit]! }));
  const orElse = poorer && !QUALITY_LIMITS.includes(limit)
    ? `. A variant that loses more does meet it, if you allow ${describe(poorer)}`
    : "";
  return {
    message: `No variant meets ${describe(asked)}; the nearest that can be met is ${
      describe(needs)
    }${orElse}`,
    limit,
    requested: limits[limit]!,
    nearest: value,
  };
}

function needsOf(nearest: Figures, limits: Limits): { limit: keyof Limits; value: number }[] {
  // A run that is given this value measures the variant anew, and the host drifts meanwhile.
  const { decode, first_token } = nearest.drift;
  const room: Limits = {
    max_latency_ms: decode / 2,
    max_first_token_ms: first_token / 2,
    max_p95_ms: decode / 2,
    max_memory_bytes: 0.02,
  };
  return misses(nearest, limits).map((limit) => ({
    limit,
    value: roundUp(nearest.bounds[limit] * (1 + (room[limit] ?? 0))),
  }));
}

/** With a little room, so that the value still holds as it is printed and typed back. */
function roundUp(value: number): number {
  return Number((value * 1.02).toPrecision(3));
}
