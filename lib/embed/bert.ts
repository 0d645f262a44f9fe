// The BERT family: reads a checkpoint's config and tensors, and writes them as a GGUF file.
import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { bytesOf, writeAll } from "../base/files.ts";
import { isFloatType, readTensor, type StoredTensor } from "../model/safetensors.ts";
import { encodeHeader } from "../runtimes/gguf/encode.ts";
import { alignUp, DEFAULT_ALIGNMENT } from "../runtimes/gguf/header.ts";
import { ggmlType } from "../runtimes/gguf/types.ts";

/** By `model_type`: whether positions are counted from the padding token's id, as in RoBERTa. */
const POSITIONS_AFTER_PADDING: Record<string, boolean> = {
  "bert": false,
  "distilbert": false,
  "camembert": true,
  "roberta": true,
  "xlm-roberta": true,
};

const size = z.int().positive();
const CONFIG = z.object({
  model_type: z.string(),
  vocab_size: size,
  hidden_size: size,
  intermediate_size: size,
  num_hidden_layers: size,
  num_attention_heads: size,
  max_position_embeddings: size,
  pad_token_id: z.int().min(0).nullish(),
  layer_norm_eps: z.number().positive().default(1e-12),
  hidden_act: z.enum(["gelu", "gelu_new", "gelu_pytorch_tanh"]).optional(),
  position_embedding_type: z.literal("absolute").optional(),
  is_decoder: z.literal(false).optional(),
});
export type BertConfig = z.infer<typeof CONFIG>;

/** GGUF's name for a layer's part, BERT's, DistilBERT's, and the sizes of its weight. */
const LAYER_PARTS = [
  ["attn_q", "attention.self.query", "attention.q_lin", ["hidden_size", "hidden_size"]],
  ["attn_k", "attention.self.key", "attention.k_lin", ["hidden_size", "hidden_size"]],
  ["attn_v", "attention.self.value", "attention.v_lin", ["hidden_size", "hidden_size"]],
  ["attn_output", "attention.output.dense", "attention.out_lin", ["hidden_size", "hidden_size"]],
  ["attn_output_norm", "attention.output.LayerNorm", "sa_layer_norm", ["hidden_size"]],
  ["ffn_up", "intermediate.dense", "ffn.lin1", ["intermediate_size", "hidden_size"]],
  ["ffn_down", "output.dense", "ffn.lin2", ["hidden_size", "intermediate_size"]],
  ["layer_output_norm", "output.LayerNorm", "output_layer_norm", ["hidden_size"]],
] as const;

export interface BertTensor {
  name: string;
  /** Its name in the checkpoint, without the prefix of a model that has a head. */
  source: string;
  dims: number[];
  /** The rows of the source that are used. Default: all. */
  rows?: [start: number, end: number];
}

export function isBert(config: unknown): boolean {
  return Object.hasOwn(POSITIONS_AFTER_PADDING, Object(config).model_type);
}

export function parseBertConfig(json: Record<string, unknown>, model: string): BertConfig {
  const { data, error } = CONFIG.safeParse({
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

/** The most tokens that a text can have. */
export function positionsOf(config: BertConfig): number {
  const unused = POSITIONS_AFTER_PADDING[config.model_type] ? (config.pad_token_id ?? 1) + 1 : 0;
  return config.max_position_embeddings - unused;
}

export function bertTensors(config: BertConfig): BertTensor[] {
  const { hidden_size: width, max_position_embeddings: positions } = config;
  const isDistilled = config.model_type === "distilbert";
  const table = (name: string, source: string, rows: number) => (
    {
      name: `${name}.weight`,
      source: `embeddings.${source}_embeddings.weight`,
      dims: [rows, width],
    }
  );
  const withBias = (name: string, source: string, dims: number[]) => [
    { name: `${name}.weight`, source: `${source}.weight`, dims },
    { name: `${name}.bias`, source: `${source}.bias`, dims: [dims[0]] },
  ];
  return [
    table("token_embd", "word", config.vocab_size),
    {
      ...table("position_embd", "position", positionsOf(config)),
      rows: [positions - positionsOf(config), positions],
    },
    // Every text is of the first type.
    ...isDistilled
      ? []
      : [{ ...table("token_types", "token_type", 1), rows: [0, 1] } as BertTensor],
    ...withBias("token_embd_norm", "embeddings.LayerNorm", [width]),
    ...Array.from(
      { length: config.num_hidden_layers },
      (_, layer) =>
        LAYER_PARTS.flatMap(([name, bert, distilled, sizes]) =>
          withBias(
            `blk.${layer}.${name}`,
            isDistilled
              ? `transformer.layer.${layer}.${distilled}`
              : `encoder.layer.${layer}.${bert}`,
            sizes.map((key) => config[key]),
          )
        ),
    ).flat(),
  ];
}

/** In f32 and with no vocabulary, since the checkpoint's own tokenizer is the exact one. */
export function writeBertGguf(
  path: string,
  { model, config, pooling }: { model: string; config: BertConfig; pooling: number },
  stored: readonly StoredTensor[],
): void {
  const sources = new Map(stored.map((tensor) => [plainName(tensor.name), tensor]));
  const tensors = bertTensors(config).map((tensor) => (
    { ...tensor, type: ggmlType("F32"), bytes: tensor.dims.reduce((a, b) => a * b, 4) }
  ));
  using file = Deno.createSync(path);
  writeAll(
    file,
    encodeHeader({
      "general.architecture": ["string", "bert"],
      "bert.vocab_size": ["u32", config.vocab_size],
      "bert.context_length": ["u32", positionsOf(config)],
      "bert.embedding_length": ["u32", config.hidden_size],
      "bert.feed_forward_length": ["u32", config.intermediate_size],
      "bert.block_count": ["u32", config.num_hidden_layers],
      "bert.attention.head_count": ["u32", config.num_attention_heads],
      "bert.attention.layer_norm_epsilon": ["f32", config.layer_norm_eps],
      "bert.attention.causal": ["bool", false],
      "bert.pooling_type": ["u32", pooling],
      "tokenizer.ggml.model": ["string", "none"],
      "tokenizer.ggml.token_type_count": ["u32", 1],
    }, tensors),
  );
  for (const { source, dims, rows, bytes } of tensors) {
    const tensor = sources.get(source);
    if (!tensor) throw new InputError(`${model} lacks ${source}, which its config calls for`);
    const needed = rows ? [Math.max(rows[1], tensor.dims[0]), dims[1]] : dims;
    if (!isFloatType(tensor.dtype) || `${tensor.dims}` !== `${needed}`) {
      throw new InputError(
        `${model} stores ${source} as ${tensor.dtype} [${tensor.dims}], but its config calls ` +
          `for floats in [${needed}]`,
      );
    }
    const values = readTensor(tensor).subarray(...rows?.map((row) => row * dims[1]) ?? []);
    if (!values.every(Number.isFinite)) {
      throw new InputError(`${model} has NaN or infinity in ${source}`);
    }
    writeAll(file, bytesOf(values));
    writeAll(file, new Uint8Array(alignUp(bytes, DEFAULT_ALIGNMENT) - bytes));
  }
}

/** The oldest checkpoints call a norm's weight and bias gamma and beta. */
function plainName(name: string): string {
  return name.replace(/^(bert|distilbert|roberta)\./, "").replace(/\.gamma$/, ".weight")
    .replace(/\.beta$/, ".bias");
}
