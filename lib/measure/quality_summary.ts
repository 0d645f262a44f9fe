import { mean, sum } from "../math/stats.ts";
import type { TokenizedText } from "./quality_reading.ts";
import type { Scores } from "./quality_scores.ts";

/** Neighbouring tokens err together, so the noise is judged between runs of this many. */
const RUN_TOKENS = 64;
const MIN_RUNS = 16;

/** `[low, high]`, at 95%. */
export type Interval = [number, number];

export interface Quality {
  /** How badly it predicts the text. */
  perplexity: number;
  perplexity_interval: Interval;
  /** Those that were scored: all but each window's first. */
  tokens: number;
  window_tokens: number;
  /** Like perplexity, but it compares between tokenizers. */
  bits_per_byte: number;
  baseline_perplexity?: number;
  /** The rise in perplexity over the baseline: 0.05 is 5%. */
  quality_loss?: number;
  quality_loss_interval?: Interval;
  /** The divergence from a baseline with the same tokenizer, in nats a token. */
  kl?: number;
  kl_interval?: Interval;
  /** How often its likeliest token is that baseline's too. */
  top1_agreement?: number;
  top1_agreement_interval?: Interval;
}

interface Estimate {
  value: number;
  interval: Interval;
}

/** The mean of a series, with an interval from the spread among its consecutive runs. */
export function estimateMean(values: readonly number[]): Estimate {
  const runs = Math.min(values.length, Math.max(MIN_RUNS, Math.floor(values.length / RUN_TOKENS)));
  const value = mean(values);
  const bound = (run: number) => Math.round(run * values.length / runs);
  const misses = Array.from(
    { length: runs },
    (_, run) => sum(values.slice(bound(run), bound(run + 1)).map((each) => each - value)),
  );
  const error = Math.sqrt(sum(misses.map((miss) => miss * miss)) * runs / (runs - 1)) /
    values.length;
  // Student's t at 97.5%, by the first terms of its Cornish-Fisher expansion.
  const margin = (1.96 + 2.372 / (runs - 1) + 2.823 / (runs - 1) ** 2) * error;
  return { value, interval: [value - margin, value + margin] };
}

/** Carries an estimate through a function that never decreases. */
function through(
  { value, interval: [low, high] }: Estimate,
  change: (value: number) => number,
): Estimate {
  return { value: change(value), interval: [change(low), change(high)] };
}

/** A model's loss on each scored token of a text, and where in the text's bytes that token ends. */
interface TextLosses {
  losses: number[];
  spans: TokenizedText["spans"];
}

/**
 * The rise in perplexity from `baseline` to `other`, per token of the baseline. Both read the same
 * text, so most of the noise cancels. Where the tokenizers differ, each token's loss is spread over
 * its bytes, and the two are compared on the bytes that both scored.
 */
export function estimateLoss(baseline: TextLosses, other: TextLosses): Estimate {
  const sameTokens = `${baseline.spans}` === `${other.spans}`;
  const perByte = new Float64Array(other.spans.at(-1)![1]).fill(NaN);
  other.spans.forEach(([from, to], token) =>
    perByte.fill(other.losses[token] / (to - from), from, to)
  );
  const rises = baseline.spans.flatMap(([from, to], token) => {
    if (sameTokens) return other.losses[token] - baseline.losses[token];
    const bytes = [...perByte.subarray(from, to)];
    const unscored = to > perByte.length || from === to || bytes.some(Number.isNaN);
    return unscored ? [] : [sum(bytes) - baseline.losses[token]];
  });
  const broken = other.losses.some((loss) => !Number.isFinite(loss));
  return through(estimateMean(rises), (rise) => broken ? NaN : Math.expm1(rise));
}

export function summarize(
  { windowTokens, spans }: TokenizedText,
  { losses, kls, agreements }: Scores,
): Quality {
  return {
    ...named("perplexity", through(estimateMean(losses), Math.exp)),
    tokens: losses.length,
    window_tokens: windowTokens,
    bits_per_byte: sum(losses) / Math.LN2 / sum(spans.map(([from, to]) => to - from)),
    ...kls.length && {
      ...named("kl", through(estimateMean(kls), (kl) => Math.max(0, kl))),
      ...named(
        "top1_agreement",
        through(estimateMean(agreements), (share) => Math.max(0, Math.min(1, share))),
      ),
    },
  };
}

export function named<Key extends string>(key: Key, { value, interval }: Estimate) {
  return { [key]: value, [`${key}_interval`]: interval } as
    & Record<Key, number>
    & Record<`${Key}_interval`, Interval>;
}
