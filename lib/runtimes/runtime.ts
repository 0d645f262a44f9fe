// The rows of the two tables in registry.ts. Nothing native loads until a file is written or loaded.
import type { Tokenizer } from "../model/tokenizer.ts";
import type { Shape } from "../model/transformer.ts";
import type { FileFormat, Layout, Weights } from "../model/weights.ts";
import type { EngineSettings, LoadedModel } from "./engine.ts";

/** How a model is stored. Flags, manifests and stored rows call it the `runtime`. */
export interface Format extends FileFormat {
  /** Those of its precisions that `optimize` weighs, most precise first. */
  searchedPrecisions: readonly string[];
  /** Whether a tied table may be scaled to suit the head, and put right when it is looked up. */
  rescalesTiedTable: boolean;
  /** Whether its files can be loaded with no `Layout`. */
  selfDescribing: boolean;
  /** The engine of stored settings that name none. */
  firstEngine: string;

  /** The longest context that its files give a model. */
  contextTokens(shape: Shape): number;
  /** What an engine loads, of a folder that `write` filled. */
  pathIn(folder: string): string;
  /** Gives the size of the model's own files. */
  write(folder: string, weights: Weights, about: ModelLabel): Promise<number>;
  /** Throws an `InputError` if its files cannot hold a checkpoint's tokenizer. */
  checkTokenizer?(folder: string, vocabSize: number): Promise<unknown>;
  /** The tokenizer of a stored model, without the weights. */
  loadTokenizer(path: string): Promise<Tokenizer>;
}

/** What runs the files of one format. */
export interface EngineKind<FormatName> {
  format: FormatName;
  /** Whether, on a CPU, it rounds activations to 16 bits where the weights have 16. */
  roundsActivations?: boolean;
  /** How long after a step its idle threads have surely stopped spinning. */
  spinMs: number;
  /** A clause, if it cannot run a model in this way. One that is not built yet has no `path`. */
  whyNot(model: Partial<StoredModel>, settings: EngineSettings): Promise<string | false | void>;
  load(model: StoredModel, settings: EngineSettings): Promise<LoadedModel>;
  /** The settings that are worth timing against each other, besides the threads. */
  tunings(totalTokens: number): Partial<EngineSettings>[];
  /** `types` has the name of each type that the model's weights have. */
  execution(settings: EngineSettings, types: readonly string[]): Execution;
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
}
