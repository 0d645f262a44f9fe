import { statSync } from "node:fs";
import { z } from "zod";
import { InputError } from "../base/errors.ts";
import { readJson } from "../base/files.ts";
import { userPath } from "../base/paths.ts";
import { sum } from "../math/stats.ts";
import { footprintOf } from "../measure/footprint.ts";
import { modelNames, type ModelSize } from "./catalog.ts";
import { parseHubId } from "../model/hub_id.ts";
import { cacheValuesPerToken, parameterCount } from "../model/transformer.ts";
import type { Layout } from "../model/weights.ts";
import { MLPERF_CONFIGS } from "./mlperf_configs.ts";
import { findNamed, unknownName } from "./names.ts";

const MAX_CONFIG_BYTES = 8 * 2 ** 20;

/** What config classes call each figure. Lathe need not be able to compile a model to size it. */
const SPELLINGS = {
  width: ["hidden_size", "n_embd", "d_model", "n_embed"],
  layers: ["num_hidden_layers", "n_layer", "n_layers", "num_layers"],
  heads: ["num_attention_heads", "n_head", "n_heads", "num_heads"],
  vocabulary: ["vocab_size", "padded_vocab_size"],
  kvHeads: ["num_key_value_heads", "num_kv_heads", "multi_query_group_num"],
  headWidth: ["head_dim"],
  mlpWidth: ["intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"],
  experts: ["num_local_experts", "n_routed_experts", "num_experts"],
  activeExperts: ["num_experts_per_tok", "experts_per_token"],
  expertWidth: ["moe_intermediate_size"],
  sharedExperts: ["n_shared_experts"],
  sharedWidth: ["shared_expert_intermediate_size"],
  denseLayers: ["first_k_dense_replace"],
  kvRank: ["kv_lora_rank"],
  queryRank: ["q_lora_rank"],
  rotaryWidth: ["qk_rope_head_dim"],
  plainWidth: ["qk_nope_head_dim"],
  valueWidth: ["v_head_dim"],
};

export interface Resolved {
  size: ModelSize;
  config: unknown;
}

/** The MLPerf model of that name. What starts as a path does is never one. */
export function namedModel(known: readonly ModelSize[], name: string): ModelSize | undefined {
  return /^[./~]/.test(name) ? undefined : findNamed(known, modelNames, name);
}

/** One of the planner's models, else a folder, a config.json or a Hub id, from its config alone. */
export async function resolveModel(known: readonly ModelSize[], name: string): Promise<Resolved> {
  const named = namedModel(known, name);
  if (named) return { size: named, config: MLPERF_CONFIGS[named.name] };
  const path = userPath(name);
  const info = name ? statSync(path, { throwIfNoEntry: false }) : undefined;
  if (info?.isFile()) return await readConfig(path, path);
  const id = info ? path : parseHubId(name);
  const unknown = unknownName(known.map(modelNames), name, "model");
  if (!id) throw new InputError(unknown);
  const { findConfig } = await import("../model/checkpoint.ts");
  const config = await findConfig(id).catch((error) => {
    const misnamed = !info && error instanceof InputError;
    throw misnamed ? new InputError(`${unknown}. ${error.message}`) : error;
  });
  return await readConfig(config.path, id);
}

async function readConfig(path: string, name: string): Promise<Resolved> {
  const config = await readJson(path, MAX_CONFIG_BYTES);
  return { size: modelFromConfig(config, name), config };
}

/** For a built variant. A GPU would run the same shape in its own precision. */
export function modelFromLayout(layout: Layout, name: string): ModelSize {
  const { shape } = layout;
  const read = sum(footprintOf(layout).weights.map(({ layers, head }) => layers + head));
  return {
    name,
    total_params_b: parameterCount(shape) / 1e9,
    active_params_b: (shape.experts ? read : parameterCount(shape)) / 1e9,
    kv_values_per_token: cacheValuesPerToken(shape),
    max_weight_bits: 16,
  };
}

/** Counts the matrices of a decoder: dense or with experts, with grouped or latent attention. */
export function modelFromConfig(json: unknown, name: string): ModelSize {
  const object = z.record(z.string(), z.unknown()).catch({});
  const config = { ...object.parse(json), ...object.parse(object.parse(json).text_config) };
  const fail = (fault: string): never => {
    throw new InputError(`Cannot size ${name}: its config.json ${fault}`);
  };
  const read = (figure: keyof typeof SPELLINGS): number | undefined => {
    const key = SPELLINGS[figure].find((key) => config[key]);
    if (!key) return undefined;
    return z.number().int().min(1).max(2 ** 24).safeParse(config[key]).data ??
      fail(`has a ${key} that is not a whole number in range`);
  };
  const need = (figure: keyof typeof SPELLINGS) =>
    read(figure) ?? fail(`has no ${SPELLINGS[figure][0]}`);
  if (config.is_encoder_decoder) fail("describes an encoder and decoder, not a decoder alone");
  const [width, layers, heads] = [need("width"), need("layers"), need("heads")];

  let attention: number, cacheValues: number;
  const kvRank = read("kvRank");
  if (kvRank) {
    const [rotary, plain, value] = [need("rotaryWidth"), need("plainWidth"), need("valueWidth")];
    const [queries, queryRank] = [heads * (plain + rotary), read("queryRank")];
    cacheValues = kvRank + rotary;
    attention = (queryRank ? queryRank * (width + queries) : width * queries) +
      width * cacheValues + kvRank * heads * (plain + value) + heads * value * width;
  } else {
    const headWidth = read("headWidth") ?? width / heads;
    const kvHeads = config.multi_query && !config.new_decoder_architecture
      ? 1
      : read("kvHeads") ?? heads;
    cacheValues = 2 * kvHeads * headWidth;
    attention = width * (2 * heads * headWidth + cacheValues);
  }

  // No config says whether its MLP has a gate. Those with RMS norms or SiLU do, as a rule.
  const gated = "rms_norm_eps" in config ||
    /silu|swi|gemma/.test(`${config.hidden_act} ${config.model_type}`);
  const mlp = (inner: number) => (gated ? 3 : 2) * width * inner;
  const mlpWidth = read("mlpWidth") ?? 4 * width;
  const experts = read("experts") ?? 1;
  const expertLayers = experts > 1 ? Math.max(0, layers - (read("denseLayers") ?? 0)) : 0;
  const expertWidth = read("expertWidth") ?? mlpWidth;
  const shared = mlp((read("sharedExperts") ?? 0) * expertWidth + (read("sharedWidth") ?? 0));
  // Transformers leaves the flag out where it has its default, which is true but for a few families.
  const tied = config.tie_word_embeddings ??
    !/llama|mistral|mixtral|gptj|qwen/.test(`${config.model_type}`);
  const billions = (expertsUsed: number) =>
    (need("vocabulary") * width * (tied ? 1 : 2) + layers * attention +
      (layers - expertLayers) * mlp(mlpWidth) +
      expertLayers * (expertsUsed * mlp(expertWidth) + shared + width * experts)) / 1e9;
  const quantization = object.parse(config.quantization_config);
  const fourBit = quantization.bits === 4 || /fp4/.test(`${quantization.quant_method}`);
  return {
    name,
    total_params_b: billions(experts),
    active_params_b: billions(experts > 1 ? Math.min(experts, need("activeExperts")) : 1),
    kv_values_per_token: layers * cacheValues,
    max_weight_bits: fourBit ? 4 : 16,
  };
}
