import { InputError } from "../base/errors.ts";
import { digest, readText } from "../base/files.ts";
import { userPath } from "../base/paths.ts";
import { progress } from "../base/progress.ts";
import { loadVariant } from "../compress/target.ts";
import type { Variant } from "../compress/variant.ts";
import type { EngineSettings, LoadedModel } from "../engine/engine.ts";
import { usableThreads } from "../host/limits.ts";
import { knownHost } from "../host/profile.ts";
import { sum } from "../learn/stats.ts";
import { defaultText } from "../model/corpus.ts";
import { type Predictions, type Scores, scoreWindows } from "./quality_scores.ts";
import {
  type Estimate,
  estimateLoss,
  estimateMean,
  type Interval,
  type TextLosses,
  through,
} from "./quality_summary.ts";
import { qualityRow } from "./rows.ts";
import { appendRows, findQuality } from "./store.ts";

export const DEFAULT_WINDOW_TOKENS = 1024;
/** How much of the built-in text is read. A user's file is read whole. */
export const DEFAULT_TEXT_TOKENS = 4096;
const MIN_TOKENS = 32;
/** A baseline's predictions are held for this many logits at a time, at two bytes each. */
const STRETCH_VALUES = 2 ** 28;
/** No tokenizer averages more, so a long text is cut here before it is tokenized. */
const MAX_CHARACTERS_PER_TOKEN = 32;

export interface QualityOptions {
  /** The path of a text file. Default: built-in text that calibration never sees. */
  text?: string;
  /** Default 1024, or the model's context if that is shorter. */
  window?: number;
  /** Keeps the first so many tokens. */
  maxTokens?: number;
  baseline?: Variant;
  threads?: number;
  /** False leaves out KL and agreement, which on a long text need the baseline run again and again. */
  divergence?: boolean;
}

export interface Quality {
  perplexity: number;
  perplexity_interval: Interval;
  /** Those that were scored: all but each window's first. */
  tokens: number;
  window_tokens: number;
  bits_per_byte: number;
  baseline_perplexity?: number;
  /** The rise in perplexity over the baseline: 0.05 is 5%. */
  quality_loss?: number;
  quality_loss_interval?: Interval;
  /** These need a baseline with the same tokenizer. KL is in nats a token. */
  kl?: number;
  kl_interval?: Interval;
  top1_agreement?: number;
  top1_agreement_interval?: Interval;
}

/** Scores a variant on a text, through the engine that serves it. */
export async function evaluate(variant: Variant, options: QualityOptions = {}): Promise<Quality> {
  return await (await Evaluator.open(options)).evaluate(variant);
}

/** A text as one model reads it. */
interface Reading {
  windows: number[][];
  windowTokens: number;
  vocabSize: number;
  spans: TextLosses["spans"];
}

/** Scores any number of variants on one text. A baseline's work is done once for all of them. */
export class Evaluator {
  /** Names the text and how it is read. */
  readonly key: string;
  #baseline?: {
    reading: Reading;
    losses: number[][];
    held?: { stretch: number; predictions?: Predictions };
  };

  private constructor(private text: string, private options: QualityOptions) {
    this.key = digest(text, options.window, options.maxTokens);
  }

  static async open(options: QualityOptions): Promise<Evaluator> {
    const builtIn = options.text === undefined;
    const maxTokens = options.maxTokens ?? (builtIn ? DEFAULT_TEXT_TOKENS : undefined);
    const text = builtIn ? defaultText("evaluation") : await readText(userPath(options.text!));
    const kept = maxTokens ? text.slice(0, 1024 + maxTokens * MAX_CHARACTERS_PER_TOKEN) : text;
    return new Evaluator(kept.toWellFormed(), { ...options, maxTokens });
  }

  /** As `evaluate`, but from this host's measurement store if it is there, and into it if not. */
  async remembered(
    variant: Variant,
    { cacheType }: Partial<EngineSettings> = {},
  ): Promise<Quality> {
    const { baseline, divergence } = this.options;
    const evaluation = digest(
      this.key,
      baseline?.id,
      ...cacheType || divergence === false ? [cacheType, divergence] : [],
    );
    const stored = await findQuality(variant, evaluation);
    if (stored) return stored as unknown as Quality;
    const quality = await this.evaluate(
      variant,
      cacheType ? { cacheType, flashAttention: true } : {},
    );
    if (Number.isFinite(quality.perplexity)) {
      await appendRows([qualityRow(await knownHost(), variant, evaluation, quality)]);
    }
    return quality;
  }

  /** Only one model is in memory at a time. `settings` are those that it would be served with. */
  async evaluate(variant: Variant, settings: Partial<EngineSettings> = {}): Promise<Quality> {
    const { baseline } = this.options;
    if (!baseline) {
      return await this.#withModel(variant, settings, async (model) => {
        const reading = this.#read(model);
        return summarize(reading, await this.#score("Scoring", model, reading.windows));
      });
    }
    this.#baseline ??= {
      reading: await this.#withModel(baseline, {}, (model) => this.#read(model)),
      losses: [],
    };
    const reference = this.#baseline.reading;
    const stretches = this.options.divergence === false
      ? [reference.windows]
      : stretchesOf(reference);
    const scores: Scores = { losses: [], kls: [], agreements: [] };
    let reading: Reading | undefined;
    for (const [stretch, windows] of stretches.entries()) {
      const against = await this.#predict(stretch, windows);
      if (variant.id === baseline.id && !settings.cacheType) {
        reading = reference;
        const losses = this.#baseline.losses[stretch];
        append(scores, { losses, kls: losses.map(() => 0), agreements: losses.map(() => 1) });
        continue;
      }
      await this.#withModel(variant, settings, async (model) => {
        reading ??= this.#read(model, reference.windowTokens);
        const label = stretches.length > 1
          ? `Scoring part ${stretch + 1} of ${stretches.length}`
          : "Scoring";
        if (sameTokens(reading, reference)) {
          append(scores, await this.#score(label, model, windows, { against }));
        } else if (stretch === 0) {
          append(scores, await this.#score("Scoring", model, reading.windows));
        }
      });
    }
    const losses = this.#baseline.losses.flat();
    return {
      ...summarize(reading!, scores),
      baseline_perplexity: Math.exp(sum(losses) / losses.length),
      ...named("quality_loss", estimateLoss({ ...reference, losses }, { ...reading!, ...scores })),
    };
  }

  /** Gives back the memory of the baseline's predictions now, without waiting for the collector. */
  release(): void {
    (this.#baseline?.held?.predictions?.halfLogits.buffer as ArrayBuffer | undefined)?.transfer(0);
    if (this.#baseline) this.#baseline.held = undefined;
  }

  async #predict(stretch: number, windows: number[][]): Promise<Predictions | undefined> {
    const baseline = this.#baseline!;
    if (baseline.held?.stretch !== stretch) {
      this.release();
      const tokens = scoredTokens(windows);
      const record = this.options.divergence === false ? undefined : {
        halfLogits: new Float16Array(tokens * baseline.reading.vocabSize),
        best: new Int32Array(tokens),
      };
      const { losses } = await this.#withModel(
        this.options.baseline!,
        {},
        (model) => this.#score("Scoring the baseline", model, windows, { record }),
      );
      baseline.losses[stretch] = losses;
      baseline.held = { stretch, predictions: record };
    }
    return baseline.held.predictions;
  }

  async #withModel<T>(
    variant: Variant,
    settings: Partial<EngineSettings>,
    use: (model: LoadedModel) => T | Promise<T>,
  ): Promise<T> {
    const { threads = usableThreads(), window = DEFAULT_WINDOW_TOKENS } = this.options;

    await using model = await loadVariant(variant, {
      ...settings,
      threads,
      sequences: 1,
      contextTokens: window,
    });
    return await use(model);
  }

  async #score(
    label: string,
    { engine }: LoadedModel,
    windows: number[][],
    options: { record?: Predictions; against?: Predictions } = {},
  ): Promise<Scores> {
    using bar = progress(label, scoredTokens(windows));
    return await scoreWindows(engine, windows, { ...options, onTokens: bar.advance });
  }

  #read({ engine, tokenizer }: LoadedModel, mostTokens = Infinity): Reading {
    const { window, maxTokens, text: path } = this.options;
    if (window !== undefined && (window < 2 || window > engine.contextTokens)) {
      throw new InputError(
        `--window must be from 2 to the model's context of ${engine.contextTokens}, not ${window}`,
      );
    }
    const tokens = tokenizer.encode(this.text).slice(0, maxTokens);
    if (tokens.length < MIN_TOKENS) {
      throw new InputError(
        `Too little text: ${
          path ?? "--max-tokens"
        } gives ${tokens.length} tokens, and ${MIN_TOKENS} are the least`,
      );
    }
    const windowTokens = Math.min(
      mostTokens,
      window ?? Math.min(DEFAULT_WINDOW_TOKENS, engine.contextTokens),
    );
    const windows = Array.from(
      { length: Math.ceil((tokens.length - 1) / windowTokens) },
      (_, index) => tokens.slice(index * windowTokens, (index + 1) * windowTokens),
    );
    let end = 0;
    const spans = tokens.map((
      token,
    ): [number, number] => [end, end += tokenizer.tokenBytes(token).length])
      .filter((_, index) => index % windowTokens);
    return { windows, windowTokens, vocabSize: engine.vocabSize, spans };
  }
}

function scoredTokens(windows: number[][]): number {
  return sum(windows.map(({ length }) => length - 1));
}

function stretchesOf({ windows, windowTokens, vocabSize }: Reading): number[][][] {
  const size = Math.max(1, Math.floor(STRETCH_VALUES / vocabSize / windowTokens));
  return [...Map.groupBy(windows, (_, index) => Math.floor(index / size)).values()];
}

function sameTokens(a: Reading, b: Reading): boolean {
  return a.vocabSize === b.vocabSize && digest(a.windows) === digest(b.windows);
}

function append(scores: Scores, more: Scores): void {
  for (const key of ["losses", "kls", "agreements"] as const) {
    scores[key] = scores[key].concat(more[key]);
  }
}

function summarize({ windowTokens, spans }: Reading, { losses, kls, agreements }: Scores): Quality {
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

function named<Key extends string>(key: Key, { value, interval }: Estimate) {
  return { [key]: value, [`${key}_interval`]: interval } as
    & Record<Key, number>
    & Record<`${Key}_interval`, Interval>;
}
