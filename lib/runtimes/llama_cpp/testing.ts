// Tiny seeded files of architectures that Lathe has no description of.
import { join } from "node:path";
import { bytesOf } from "../../base/files.ts";
import { seededRandom } from "../../base/random.ts";
import { tinyCheckpoint } from "../../model/testing.ts";
import { elementCount } from "../../model/transformer.ts";
import { encodeHeader } from "../gguf/encode.ts";
import { alignUp, DEFAULT_ALIGNMENT } from "../gguf/header.ts";
import { ggmlType } from "../gguf/types.ts";
import { vocabularyMetadata } from "../gguf/vocabulary.ts";

type Tensors = Record<string, number[]>;

const [VOCABULARY, WIDTH] = [320, 64];
const MLP = { ffn_gate: [256, WIDTH], ffn_up: [256, WIDTH], ffn_down: [WIDTH, 256] };
const ATTENTION = {
  attn_q: [WIDTH, WIDTH],
  attn_k: [32, WIDTH],
  attn_v: [32, WIDTH],
  attn_output: [WIDTH, WIDTH],
};
const HEAD_NORMS = { attn_q_norm: [16], attn_k_norm: [16] };
const HYBRID = { "feed_forward_length": 256, "attention.head_count": 4 };

/** As llama.cpp's loaders want them. A name gets `.weight` unless it ends in `.bias` or a dot. */
const ARCHITECTURES = {
  mamba: {
    keys: {
      "ssm.conv_kernel": 4,
      "ssm.inner_size": 128,
      "ssm.state_size": 16,
      "ssm.time_step_rank": 2,
    },
    outputNorm: "output_norm",
    shared: {},
    layers: [{
      "ssm_in": [256, WIDTH],
      "ssm_conv1d": [128, 4],
      "ssm_conv1d.bias": [128],
      "ssm_x": [34, 128],
      "ssm_dt": [128, 2],
      "ssm_dt.bias": [128],
      "ssm_a.": [128, 16],
      "ssm_d.": [128],
      "ssm_out": [WIDTH, 128],
    }],
  },
  // Short convolutions, then attention.
  lfm2: {
    keys: { ...HYBRID, "attention.head_count_kv": [0, 2], "shortconv.l_cache": 3 },
    outputNorm: "token_embd_norm",
    shared: { ffn_norm: [WIDTH], ...MLP },
    layers: [{
      "shortconv.conv": [WIDTH, 3],
      "shortconv.in_proj": [3 * WIDTH, WIDTH],
      "shortconv.out_proj": [WIDTH, WIDTH],
    }, { ...ATTENTION, ...HEAD_NORMS }],
  },
  // A gated delta net, then gated attention.
  qwen35: {
    keys: {
      ...HYBRID,
      "attention.head_count_kv": 2,
      "full_attention_interval": 2,
      "rope.dimension_sections": [3, 3, 2, 0],
      "ssm.conv_kernel": 4,
      "ssm.inner_size": 64,
      "ssm.state_size": 16,
      "ssm.time_step_rank": 4,
      "ssm.group_count": 2,
    },
    outputNorm: "output_norm",
    shared: { post_attention_norm: [WIDTH], ...MLP },
    layers: [{
      "attn_qkv": [128, WIDTH],
      "attn_gate": [64, WIDTH],
      "ssm_conv1d": [128, 4],
      "ssm_dt.bias": [4],
      "ssm_a.": [4],
      "ssm_beta": [4, WIDTH],
      "ssm_alpha": [4, WIDTH],
      "ssm_norm": [16],
      "ssm_out": [WIDTH, 64],
    }, { ...ATTENTION, ...HEAD_NORMS, attn_q: [2 * WIDTH, WIDTH] }],
  },
  // Mamba-2, then attention, each with experts.
  granitehybrid: {
    keys: {
      ...HYBRID,
      "attention.head_count_kv": [0, 2],
      "feed_forward_length": 64,
      "expert_count": 4,
      "expert_used_count": 2,
      "ssm.conv_kernel": 4,
      "ssm.inner_size": 128,
      "ssm.state_size": 16,
      "ssm.time_step_rank": 8,
      "ssm.group_count": 1,
    },
    outputNorm: "output_norm",
    shared: {
      ffn_norm: [WIDTH],
      ffn_gate_inp: [4, WIDTH],
      ffn_gate_exps: [4, 64, WIDTH],
      ffn_up_exps: [4, 64, WIDTH],
      ffn_down_exps: [4, WIDTH, 64],
    },
    layers: [{
      "ssm_in": [296, WIDTH],
      "ssm_conv1d": [160, 4],
      "ssm_conv1d.bias": [160],
      "ssm_dt.bias": [8],
      "ssm_a.": [8, 1],
      "ssm_d.": [8, 1],
      "ssm_norm": [1, 128],
      "ssm_out": [WIDTH, 128],
    }, ATTENTION],
  },
};

export type ForeignName = keyof typeof ARCHITECTURES;

/** Writes a file in F32 into `folder`, and gives its path. */
export async function foreignGguf(
  folder: string,
  architecture: ForeignName,
  moreKeys: Record<string, number> = {},
): Promise<string> {
  const { keys, outputNorm, shared, layers } = ARCHITECTURES[architecture];
  const inLayers = layers.flatMap((own, layer) =>
    Object.entries<number[]>({ attn_norm: [WIDTH], ...own, ...shared } as Tensors)
      .map(([name, dims]) => [`blk.${layer}.${name}`, dims] as const)
  );
  const outer: Tensors = { token_embd: [VOCABULARY, WIDTH], [outputNorm]: [WIDTH] };
  const tensors = [...Object.entries(outer), ...inLayers].map(([name, dims]) => ({
    name: /\.(bias)?$/.test(name) ? name.replace(/\.$/, "") : `${name}.weight`,
    dims,
    type: ggmlType("F32"),
    bytes: 4 * elementCount({ dims }),
  }));
  const sizes = { context_length: 256, embedding_length: WIDTH, block_count: layers.length };
  const header = encodeHeader({
    "general.architecture": ["string", architecture],
    [`${architecture}.attention.layer_norm_rms_epsilon`]: ["f32", 1e-5],
    ...Object.fromEntries(
      Object.entries({ ...sizes, ...keys, ...moreKeys })
        .map(([key, value]) => [`${architecture}.${key}`, ["u32", value]]),
    ),
    ...await vocabularyMetadata(await tinyCheckpoint(folder), VOCABULARY),
  }, tensors);
  const random = seededRandom(1);
  const path = join(folder, `${architecture}.gguf`);
  await Deno.writeFile(path, header);
  for (const { name, dims, bytes } of tensors) {
    // A state must decay, and slowly enough that one which is wrong shows in the logits.
    const draw = name.endsWith("ssm_a")
      ? () => -0.2 * random()
      : name.includes("norm")
      ? () => 0.5 + random()
      : () => 3 * (random() - 0.5) / Math.sqrt(dims.at(-1)!);
    const values = Float32Array.from({ length: alignUp(bytes, DEFAULT_ALIGNMENT) / 4 }, draw);
    await Deno.writeFile(path, bytesOf(values), { append: true });
  }
  return path;
}
