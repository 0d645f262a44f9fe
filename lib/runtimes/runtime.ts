// What the rest of Lathe knows of a runtime. Nothing native loads until `write` or `load` is called.
import type { Tokenizer } from "../model/tokenizer.ts";
import type { FileFormat, Layout, Weights, WeightType } from "../model/weights.ts";
import type { EngineName, EngineSettings, LoadedModel } from "./engine.ts";

export interface Runtime {
  format: FileFormat;
  /** The precision of what a mix does not keep at 8 bits. */
  mixedWith: string;
  /** The head's type in a mix. Without this, the head competes for 8 bits as other matrices do. */
  mixedHead?(type: WeightType): WeightType;
  /** Whether a tied table may be scaled to suit the head, and put right when it is looked up. */
  rescalesTiedTable: boolean;
  /** Whether its files can be loaded with no `Layout`. */
  selfDescribing: boolean;

  /** What `load` takes, of a folder that `write` filled. */
  pathIn(folder: string): string;
  /** Gives the size of the model's own files. */
  write(folder: string, weights: Weights, about: ModelLabel): Promise<number>;
  /** Throws an `InputError` for settings that it cannot honour on any model. */
  checkSettings(settings: EngineSettings): void;
  /** Names the engine that will run a model, built or not. Throws if the one asked for cannot. */
  withEngine(model: Partial<StoredModel>, settings: EngineSettings): Promise<EngineSettings>;
  /** What stored settings mean if they name no engine. */
  firstEngine: string;
  load(model: StoredModel, settings: EngineSettings): Promise<LoadedModel>;
  /** The tokenizer that `load` gives, without the weights. */
  loadTokenizer(path: string): Promise<Tokenizer>;

  /** The precisions that `optimize` weighs besides the mixes, most precise first. */
  searchedPrecisions: readonly string[];
  /** The settings that are worth timing against each other, besides the threads. */
  tunings(totalTokens: number, engine?: EngineName): Partial<EngineSettings>[];
  /** Settings that buy faster prompts with memory and a little quality. */
  fasterPrompts?: Partial<EngineSettings>;
  /** `exact` says that every weight is in f32. */
  execution(settings: EngineSettings, exact: boolean): Execution;
}

export interface StoredModel {
  path: string;
  layout?: Layout;
}

export interface ModelLabel {
  name: string;
  precision: string;
  tokenizerFolder: string;
}

/** How an engine goes about a step, as far as the cost model cares. */
export interface Execution {
  stepTokens: number;
  cacheType: NonNullable<EngineSettings["cache_type"]>;
  flashAttention: boolean;
  /** Whether a prompt and the sequences that decode take a pass over the weights each. */
  promptsApart: boolean;
  /** Whether one kernel serves any number of rows, and computes while it fetches the next weights. */
  overlapsReads?: boolean;
  /** Set if the cache grows in pages of so many tokens, and weights take just their size. */
  pageTokens?: number;
  /** Set if all sequences share one cache, which is held whole and read in runs of so many cells. */
  sharedCacheRun?: number;
  /** From so many tokens, a pass runs on a second copy of the weights in plain int8. */
  int8FromTokens?: number;
}
