import { digest } from "../base/files.ts";
import { progress } from "../base/progress.ts";
import { loadVariant, withEngine } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";
import type { EngineName, EngineSettings, LoadedModel } from "../runtimes/engine.ts";
import { availableMemoryBytes, usableThreads } from "../host/limits.ts";
import { knownHost } from "../host/profile.ts";
import type { Matrix } from "../math/matrix.ts";
import type { Tokenizer } from "../model/tokenizer.ts";
import { FORMATS } from "../runtimes/registry.ts";
import { sum } from "../math/stats.ts";
import type { QuestionOptions } from "./accuracy.ts";
import {
  DEFAULT_WINDOW_TOKENS,
  type Reader,
  sameTokens,
  type ScoredText,
  scoredTokens,
  stretchesOf,
  type TokenizedText,
  tokenizeText,
} from "./quality_reading.ts";
import { type Predictions, scoreLogits, type Scores, scoreWindows } from "./quality_scores.ts";
import { estimateLoss, named, type Quality, summarize } from "./quality_summary.ts";
import { DEFAULT_TEXT_TOKENS, readEvaluationText } from "./quality_text.ts";
import { qualityRow } from "./rows.ts";
import { appendRows, findQuality } from "./store.ts";

export type { Quality };

export interface QualityOptions extends QuestionOptions {
  /** The path of prose or chats. Default: built-in text that calibration never sees. */
  text?: string;
  /** Default 1024, or the model's context if that is shorter. */
  window?: number;
  /** Keeps the first so many tokens. */
  maxTokens?: number;
  baseline?: Variant;
  threads?: number;
  /** What runs the baseline. */
  baselineEngine?: EngineName;
  baselineGpuLayers?: EngineSettings["gpu_layers"];
  /** Gives the baseline's logits on prose without its engine: a row for each token of each window. */
  baselineLogits?: (windows: readonly number[][]) => AsyncIterable<Matrix>;
  /** False leaves out KL and agreement, which on a long text need the baseline run again and again. */
  divergence?: boolean;
}

/** Scores a variant on a text, through the engine that serves it. */
export async function evaluate(variant: Variant, options: QualityOptions = {}): Promise<Quality> {
  return await (await Evaluator.open(options)).evaluate(variant);
}

/** Scores any number of variants on one text. A baseline's work is done once for all of them. */
export class Evaluator {
  /** Names the text and how it is read. */
  readonly key: string;
  #baseline?: {
    reading: TokenizedText;
    stretches: number[][][];
    losses: number[][];
    held?: { stretch: number; predictions?: Predictions };
  };

  private constructor(private text: ScoredText, private options: QualityOptions) {
    this.key = digest(text, options.window, options.maxTokens);
  }

  static async open(options: QualityOptions): Promise<Evaluator> {
    const builtIn = options.text === undefined;
    const maxTokens = options.maxTokens ?? (builtIn ? DEFAULT_TEXT_TOKENS : undefined);
    const text = await readEvaluationText(options.text, maxTokens, options);
    return new Evaluator(text, { ...options, maxTokens });
  }

  /** Names the text, the baseline, and those settings that change a model's logits. */
  async keyFor(variant: Variant, settings: Partial<EngineSettings> = {}): Promise<string> {
    const { baseline, divergence } = this.options;
    const { cache_type, engine } = await withEngine(variant, {
      ...settings,
      threads: 1,
    });
    return digest(
      this.key,
      baseline?.id,
      ...cache_type || divergence === false ? [cache_type, divergence] : [],
      ...engine === "lathe" ? [engine] : [],
    );
  }

  /** As `evaluate`, but from this host's measurement store if it is there, and into it if not. */
  async remembered(variant: Variant, settings: Partial<EngineSettings> = {}): Promise<Quality> {
    const { cache_type, engine, gpu_layers } = settings;
    // A host's key says nothing of its GPU.
    if (gpu_layers) return await this.evaluate(variant, { cache_type, engine, gpu_layers });
    const evaluation = await this.keyFor(variant, settings);
    const stored = await findQuality(variant, evaluation);
    if (stored) return stored as unknown as Quality;
    const quality = await this.evaluate(
      variant,
      { cache_type, engine },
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
        const reading = tokenizeText(model, this.text, this.options);
        return summarize(reading, await this.#score("Scoring", model, reading.windows));
      });
    }
    if (!this.#baseline) {
      const reading = await this.#readingOf(baseline);
      const stretches = this.options.divergence === false
        ? [reading.windows]
        : stretchesOf(reading, availableMemoryBytes());
      this.#baseline = { reading, stretches, losses: [] };
    }
    const { reading: reference, stretches } = this.#baseline;
    const scores: Scores = { losses: [], kls: [], agreements: [] };
    let reading: TokenizedText | undefined;
    const isBaseline = variant.id === baseline.id && !settings.cache_type &&
      settings.engine === this.options.baselineEngine &&
      !settings.gpu_layers === !this.options.baselineGpuLayers;
    for (const [stretch, windows] of stretches.entries()) {
      const against = await this.#predict(stretch, windows);
      if (isBaseline) {
        reading = reference;
        const losses = this.#baseline.losses[stretch];
        append(scores, { losses, kls: losses.map(() => 0), agreements: losses.map(() => 1) });
        continue;
      }
      await this.#withModel(variant, settings, async (model) => {
        reading ??= tokenizeText(model, this.text, this.options, reference.windowTokens);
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

  get #baselineSettings(): Partial<EngineSettings> {
    return { engine: this.options.baselineEngine, gpu_layers: this.options.baselineGpuLayers };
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
      baseline.losses[stretch] = (await this.#scoreBaseline(windows, record)).losses;
      baseline.held = { stretch, predictions: record };
    }
    return baseline.held.predictions;
  }

  async #readingOf(baseline: Variant): Promise<TokenizedText> {
    const read = (model: Reader) => tokenizeText(model, this.text, this.options);
    const { runtime, path, layout } = baseline;
    if (!layout) {
      return await this.#withModel(baseline, this.#baselineSettings, read);
    }
    const tokenizer: Tokenizer & Partial<Disposable> = await FORMATS[runtime].loadTokenizer(path);
    try {
      const { window = DEFAULT_WINDOW_TOKENS } = this.options;
      const contextTokens = Math.min(window, FORMATS[runtime].contextTokens(layout.shape));
      return read({ tokenizer, engine: { contextTokens, vocabSize: layout.shape.vocabSize } });
    } finally {
      tokenizer[Symbol.dispose]?.();
    }
  }

  #scoreBaseline(windows: number[][], record?: Predictions): Promise<Scores> {
    const { baseline, baselineLogits } = this.options;
    // An engine reads only once the start that many chats share.
    if (baselineLogits && typeof this.text === "string") {
      const fed = windows.map((window) => window.slice(0, -1));
      return scoreLogits(baselineLogits(fed), windows, { record, onTokens() {} });
    }
    return this.#withModel(
      baseline!,
      this.#baselineSettings,
      (model) => this.#score("Scoring the baseline", model, windows, { record }),
    );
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
      context_tokens: window,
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
}

function append(scores: Scores, more: Scores): void {
  for (const key of ["losses", "kls", "agreements"] as const) {
    scores[key] = scores[key].concat(more[key]);
  }
}
