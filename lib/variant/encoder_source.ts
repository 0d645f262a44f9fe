// An encoder as a variant: a GGUF file that holds its tokenizer, and a file of its heads.
import { existsSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { InputError } from "../base/errors.ts";
import { sum } from "../math/stats.ts";
import { type EncoderModel, encoderTensors } from "../model/encoder.ts";
import { type EncoderTokenizer, encoderTokenizer } from "../model/encoder_tokenizer.ts";
import { listTensors, readTensor, writeSafetensors } from "../model/safetensors.ts";
import { elementCount } from "../model/transformer.ts";
import { type Encoder, type EncoderSettings, loadEncoder } from "../runtimes/encoder.ts";
import type { Metadata } from "../runtimes/gguf/encode.ts";
import { TOKENIZER_KEY, writeEncoderGguf } from "../runtimes/gguf/encoder_file.ts";
import { type GgufFile, openGguf } from "../runtimes/gguf/file.ts";
import { canonicalPrecision } from "../runtimes/gguf/format.ts";
import { FORMATS } from "../runtimes/registry.ts";
import type { Description, Variant } from "./variant.ts";

/** Apart from the GGUF file, since llama.cpp refuses a file with tensors that it does not know. */
const HEADS = "heads.safetensors";
/** The engine computes in 8 bits at least, so fewer would be no faster. */
const PRECISIONS = ["q8", "f16", "f32"];

/** Small tensors that are applied to the last hidden states, by name. They stay in f32. */
export type Heads = Record<string, { dims: number[]; values: Float32Array }>;

export interface EncoderParts {
  /** The Hub id or path that it was made from. */
  model: string;
  encoder: EncoderModel;
  /** The contents of a tokenizer.json. */
  tokenizerJson: object;
  heads?: Heads;
  precision?: string;
  metadata?: Metadata;
}

export function encoderPrecision(given = PRECISIONS[0]): string {
  const precision = canonicalPrecision(given);
  if (PRECISIONS.includes(precision)) return precision;
  throw new InputError(`An encoder has no precision "${given}": use ${PRECISIONS.join(", ")}`);
}

/** Fills the folder of a variant, as `cachedVariant` asks. */
export async function writeEncoder(folder: string, parts: EncoderParts): Promise<Description> {
  const { model, encoder, tokenizerJson, heads = {}, metadata } = parts;
  const [precision, paths] = [encoderPrecision(parts.precision), [FORMATS.gguf.pathIn(folder)]];
  await writeEncoderGguf(paths[0], encoder, precision, {
    [TOKENIZER_KEY]: ["string", JSON.stringify(tokenizerJson)],
    ...metadata,
  });
  const extra = Object.entries(heads)
    .map(([name, { dims, values }]) => ({ name, dims, values: () => values }));
  if (extra.length) {
    paths.push(join(folder, HEADS));
    writeSafetensors(paths[1], extra);
  }
  const bytes = sum(paths.map((path) => statSync(path).size));
  const parameters = sum([...encoderTensors(encoder.shape), ...extra].map(elementCount));
  return {
    model,
    runtime: "gguf",
    precision,
    prune: 0,
    method: precision === "f32" ? "exact" : "nearest",
    bytes,
    parameters,
    bits_per_weight: 8 * bytes / parameters,
  };
}

export function headsBeside({ paths: [path] }: GgufFile): Heads {
  const file = join(dirname(path), HEADS);
  const tensors = existsSync(file) ? listTensors(file) : [];
  return Object.fromEntries(
    tensors.map((tensor) => [tensor.name, { dims: tensor.dims, values: readTensor(tensor) }]),
  );
}

/** Undefined for a file that Lathe did not make. */
export function tokenizerJsonIn({ metadata }: GgufFile): object | undefined {
  const json = metadata.get(TOKENIZER_KEY);
  const isOwn = typeof json === "string" && metadata.get("tokenizer.ggml.model") === "none";
  return isOwn ? JSON.parse(json) : undefined;
}

export interface LoadedEncoder extends Omit<Encoder, "encode"> {
  tokenizer: EncoderTokenizer;
  heads: Heads;
  /** For each row of ids, the last hidden state of each of its tokens. One call at a time. */
  encode(rows: readonly (readonly number[])[]): Promise<Float32Array[]>;
}

export async function loadEncoderVariant(
  { path }: Pick<Variant, "path">,
  settings: EncoderSettings,
): Promise<LoadedEncoder> {
  const file = openGguf(path);
  const [tokenizer, heads] = [encoderTokenizer(tokenizerJsonIn(file)!, path), headsBeside(file)];
  const encoder = await loadEncoder(file, "none", settings);
  const encode: LoadedEncoder["encode"] = (rows) =>
    encoder.encode(rows.map((tokens) => ({ tokens })));
  return { ...encoder, tokenizer, heads, encode };
}
