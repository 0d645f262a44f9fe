// The options that say what to make of a model, and how. Several jobs share them.
import { z } from "zod";
import { BYTES, NAME, option, SHARE, wholeNumber } from "../base/options.ts";
import { DEFAULT_CALIBRATION_TOKENS, METHODS } from "../compress/method.ts";
import { RUNTIME_NAME } from "../runtimes/registry.ts";

/** Well above what 4 bits usually cost. A user who names a precision has accepted that much. */
export const RUINOUS_LOSS = 0.3;

export const RECIPE_OPTIONS = {
  runtime: option(
    z.string().toLowerCase().pipe(RUNTIME_NAME),
    "<name>",
    "the file's format: gguf, or onnx to take the model elsewhere (default: by the precision)",
  ),
  precision: option(
    NAME,
    "<name>",
    "f32, bf16, f16, q8, q4, q4_k_m, …, or bits a weight like bpw4.5 (default: lose nothing)",
  ),
  prune: option(SHARE, "<share>", "attention and MLP weights to remove, like 0.2 or 20%"),
};

export const METHOD_OPTIONS = {
  calibration: option(
    NAME,
    "<file>",
    "text or chats like what the model will see (default: built-in text)",
  ),
  calibration_tokens: option(
    wholeNumber(256, 2 ** 20),
    "<n>",
    `how much of it to use (default: ${DEFAULT_CALIBRATION_TOKENS}, or half that of the built-in text above 1B parameters)`,
  ),
  method: option(z.enum(METHODS), "<name>", "how to round and prune (default: calibrated)"),
};

export const COMPILE_OPTIONS = {
  ...RECIPE_OPTIONS,
  max_size: option(BYTES, "<size>", "in place of --precision: the least loss within, say, 900MB"),
  max_quality_loss: option(SHARE, "<share>", "exit with 3 if perplexity rises by more")
    .default(RUINOUS_LOSS),
  ...METHOD_OPTIONS,
  method: option(
    z.enum([...METHODS, "stock"]),
    "<name>",
    "how to round and prune (default: calibrated)",
  ),
};
