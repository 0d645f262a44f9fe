// Opens a checkpoint of the BERT family, as Transformers saves it.
import { join } from "node:path";
import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { digest, readJson } from "../base/files.ts";
import { type EncoderModel, type EncoderShape, encoderTensors } from "./encoder.ts";
import { fileHash } from "./file_hash.ts";
import { CONFIG, folderWithConfig, has, locate, noTokenizer } from "./model_folder.ts";
import { weightPaths, wholeFolder } from "./model_folder.ts";
import { isFloatType, readTensor, wholeTensors } from "./safetensors.ts";

/** By `model_type`: whether positions are counted from the padding token's id, as in RoBERTa. */
const POSITIONS_AFTER_PADDING: Record<string, boolean> = {
  "bert": false,
  "distilbert": false,
  "camembert": true,
  "roberta": true,
  "xlm-roberta": true,
};

const size = z.int().positive();
const ENCODER_CONFIG = z.looseObject({
  model_type: z.string(),
  vocab_size: size,
  hidden_size: size,
  intermediate_size: size,
  num_hidden_layers: size,
  num_attention_heads: size,
  max_position_embeddings: size,
  type_vocab_size: size.default(2),
  pad_token_id: z.int().min(0).nullish(),
  layer_norm_eps: z.number().positive().default(1e-12),
  hidden_act: z.enum(["gelu", "gelu_new", "gelu_pytorch_tanh"]).default("gelu"),
  position_embedding_type: z.literal("absolute").optional(),
  is_decoder: z.literal(false).optional(),
});
export type EncoderConfig = z.infer<typeof ENCODER_CONFIG>;

/** By GGUF's name for a module: BERT's, and DistilBERT's where that differs. */
const MODULES: Record<string, string[]> = {
  token_embd: ["embeddings.word_embeddings"],
  position_embd: ["embeddings.position_embeddings"],
  token_types: ["embeddings.token_type_embeddings"],
  token_embd_norm: ["embeddings.LayerNorm"],
  attn_q: ["attention.self.query", "attention.q_lin"],
  attn_k: ["attention.self.key", "attention.k_lin"],
  attn_v: ["attention.self.value", "attention.v_lin"],
  attn_output: ["attention.output.dense", "attention.out_lin"],
  attn_output_norm: ["attention.output.LayerNorm", "sa_layer_norm"],
  ffn_up: ["intermediate.dense", "ffn.lin1"],
  ffn_down: ["output.dense", "ffn.lin2"],
  layer_output_norm: ["output.LayerNorm", "output_layer_norm"],
};

export interface EncoderCheckpoint extends EncoderModel {
  /** The Hub id, or the folder's absolute path. */
  model: string;
  folder: string;
  /** Follows the contents of the files, not their place. */
  fingerprint: string;
  config: EncoderConfig;
  /** The contents of tokenizer.json. */
  tokenizerJson: object;
  /** Any tensor, such as a classifier's, by its name in the checkpoint less the model's prefix. */
  readStored(name: string, dims: readonly number[]): Float32Array;
}

/** Undefined for a model of another family. Downloads only the config. */
export async function findEncoderConfig(model: string): Promise<EncoderConfig | undefined> {
  const location = locate(model);
  const folder = await folderWithConfig(location);
  const json = Object(has(folder, CONFIG) && await readJson(join(folder, CONFIG)));
  return isEncoderConfig(json) ? parseEncoderConfig(json, location.name) : undefined;
}

export function isEncoderConfig(json: unknown): boolean {
  return Object.hasOwn(POSITIONS_AFTER_PADDING, Object(json).model_type);
}

export function parseEncoderConfig(json: Record<string, unknown>, model: string): EncoderConfig {
  const { data, error } = ENCODER_CONFIG.safeParse({
    // DistilBERT's names.
    hidden_size: json.dim,
    intermediate_size: json.hidden_dim,
    num_hidden_layers: json.n_layers,
    num_attention_heads: json.n_heads,
    hidden_act: json.activation,
    ...json,
  });
  const refusal = (fault: string) => new InputError(`Cannot run ${model}: in its config, ${fault}`);
  if (error) throw refusal(`${error.issues[0].path}: ${error.issues[0].message}`);
  if (data.hidden_size % data.num_attention_heads) {
    throw refusal("the heads do not divide the width");
  }
  return data;
}

export function encoderShapeOf(config: EncoderConfig): EncoderShape {
  const { model_type: family, hidden_size: width, num_attention_heads: heads } = config;
  const unusedPositions = POSITIONS_AFTER_PADDING[family] ? (config.pad_token_id ?? 1) + 1 : 0;
  return {
    vocabSize: config.vocab_size,
    width,
    headWidth: width / heads,
    positions: config.max_position_embeddings - unusedPositions,
    tokenTypes: family === "distilbert" ? 0 : config.type_vocab_size,
    normEpsilon: config.layer_norm_eps,
    activation: config.hidden_act === "gelu" ? "gelu_erf" : "gelu_tanh",
    layers: Array.from(
      { length: config.num_hidden_layers },
      () => ({ heads, mlpWidth: config.intermediate_size }),
    ),
  };
}

/** By GGUF's name for each tensor, its name and sizes in the checkpoint. */
export function encoderSources(
  config: EncoderConfig,
): Map<string, { name: string; dims: number[] }> {
  const isDistilled = config.model_type === "distilbert";
  const shape = { ...encoderShapeOf(config), positions: config.max_position_embeddings };
  return new Map(
    encoderTensors(shape).map(({ name, dims }) => {
      const [parameter, module, layer] = name.split(".").reverse();
      const prefix = layer ? `${isDistilled ? "transformer" : "encoder"}.layer.${layer}.` : "";
      return [name, {
        name: `${prefix}${MODULES[module].at(isDistilled ? -1 : 0)}.${parameter}`,
        dims,
      }];
    }),
  );
}

/** Opens a folder or a Hub model. A model that is whole in the cache needs no network. */
export async function openEncoderCheckpoint(model: string): Promise<EncoderCheckpoint> {
  const location = locate(model);
  const { name } = location;
  const config = await findEncoderConfig(model);
  if (!config) {
    const families = Object.keys(POSITIONS_AFTER_PADDING).join(", ");
    throw new InputError(`${name} is not an encoder of these families: ${families}`);
  }
  const folder = await wholeFolder(location);
  if (!has(folder, "tokenizer.json")) throw noTokenizer(name);
  const [paths, tokenizerPath] = [await weightPaths(folder, name), join(folder, "tokenizer.json")];
  const stored = new Map((await wholeTensors(paths)).map((each) => [plainName(each.name), each]));
  const find = (source: string, dims: readonly number[]) => {
    const tensor = stored.get(source);
    if (!tensor) throw new InputError(`${name} lacks ${source}, which its config calls for`);
    if (isFloatType(tensor.dtype) && `${tensor.dims}` === `${dims}`) return tensor;
    throw new InputError(
      `${name} stores ${source} as ${tensor.dtype} [${tensor.dims}], but its config calls for ` +
        `floats in [${dims}]`,
    );
  };
  const readStored = (source: string, dims: readonly number[]) => {
    const values = readTensor(find(source, dims));
    for (let i = 0; i < values.length; i++) {
      if (!Number.isFinite(values[i])) {
        throw new InputError(`${name} has NaN or infinity in ${source}`);
      }
    }
    return values;
  };
  const [shape, sources] = [encoderShapeOf(config), encoderSources(config)];
  for (const source of sources.values()) find(source.name, source.dims);
  const hashes = [];
  for (const path of [...paths, tokenizerPath]) hashes.push(await fileHash(path));
  return {
    model: name,
    folder,
    fingerprint: digest(shape, hashes),
    config,
    shape,
    tokenizerJson: Object(await readJson(tokenizerPath)),
    readStored,
    read(tensor) {
      const source = sources.get(tensor)!;
      const values = readStored(source.name, source.dims);
      const isPositions = tensor === "position_embd.weight";
      return isPositions ? values.slice(-shape.positions * shape.width) : values;
    },
  };
}

/** The oldest checkpoints call a norm's weight and bias gamma and beta. */
function plainName(name: string): string {
  return name.replace(/^(bert|distilbert|roberta)\./, "").replace(/\.gamma$/, ".weight")
    .replace(/\.beta$/, ".bias");
}
