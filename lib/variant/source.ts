import type { Method } from "../compress/method.ts";
import type { TensorLosses } from "../compress/quantize/allocate.ts";
import type { Matrix } from "../math/matrix.ts";
import type { Shape } from "../model/transformer.ts";
import type { Layout } from "../model/weights.ts";
import type { RuntimeName } from "../runtimes/registry.ts";
import type { Recipe, Variant, Wanted } from "./variant.ts";

/** Where a variant's tensors come from. It takes them through a recipe's steps, and into a file. */
export interface Source {
  /** The Hub id or path. */
  readonly model: string;
  /** Follows the contents. */
  readonly fingerprint: string;
  readonly parameters: number;
  /** Only for a checkpoint. */
  readonly shape?: Shape;
  /** What `given` can mean here, the best first. Refuses what the source cannot honour. */
  recipesFor(given: Wanted): Recipe[];
  /** Why a format that has a recipe cannot be written after all. It may take a second to tell. */
  whyNot?(runtime: RuntimeName): Promise<string | undefined>;
  /** What is really done when `method` is asked for. */
  methodOf(recipe: Recipe, method: Method): string;
  /** `leastBytes` is of the smallest tensors, and `otherBytes` of all else in the files. */
  room(recipe: Recipe): Promise<{ parameters: number; leastBytes: number; otherBytes: number }>;
  /** What calibration foretells, at a fraction of the cost of writing. */
  predict(recipe: Recipe): Promise<{ layout?: Layout; bytes: number; predictedKl: number }>;
  /** Only for a checkpoint: the KL that calibration foretells for each tensor and type. */
  tensorLosses?(recipe: Recipe): Promise<TensorLosses>;
  /** Only for a checkpoint: a row for each token of each window, with nothing rounded or built. */
  logits?(windows: readonly number[][]): AsyncIterable<Matrix>;
  /** Whether `write` takes this recipe by the stock method. If not, a GGUF file's source must. */
  writesStock(recipe: Recipe): Promise<boolean>;
  write(folder: string, recipe: Recipe, method: string): Promise<Written>;
}

export type Written = Pick<Variant, "bytes" | "parameters" | "layout" | "rounding_key">;
