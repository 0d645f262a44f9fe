import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { digest } from "../base/files.ts";
import { seededRandom } from "../base/random.ts";
import { writeSafetensors } from "../model/safetensors.ts";
import { bertTensors, parseBertConfig } from "./bert.ts";

const LETTERS = [..."abcdefghijklmnopqrstuvwxyzοδσ"];
const SPECIAL = ["[UNK]", "[PAD]", "[CLS]", "[SEP]"];
const VOCABULARY = [...SPECIAL, ...LETTERS, ...LETTERS.map((letter) => `##${letter}`)];
const SHARED = { vocab_size: VOCABULARY.length, max_position_embeddings: 40, pad_token_id: 1 };
const BERT = {
  ...SHARED,
  hidden_size: 32,
  intermediate_size: 64,
  num_hidden_layers: 2,
  num_attention_heads: 2,
  type_vocab_size: 2,
};

/** Between them these use every layout and pooling, and both forms of a pooling's config. */
export const TINY_EMBEDDERS = {
  bert: { config: BERT, pooling: { pooling_mode_mean_tokens: true }, normalizes: true },
  roberta: { config: BERT, pooling: { pooling_mode: "cls" }, normalizes: false },
  distilbert: {
    config: { ...SHARED, dim: 32, hidden_dim: 64, n_layers: 2, n_heads: 2 },
    pooling: { pooling_mode_lasttoken: true, pooling_mode_mean_tokens: false },
    normalizes: true,
  },
};

/** Writes a seeded sentence-transformers checkpoint under `parent`, and returns its folder. */
export async function tinyEmbedder(
  parent: string,
  model_type: keyof typeof TINY_EMBEDDERS = "bert",
): Promise<string> {
  const { config, pooling, normalizes } = TINY_EMBEDDERS[model_type];
  const folder = join(parent, `tiny-${model_type}`);
  await mkdir(join(folder, "1_Pooling"), { recursive: true });
  const modules = ["Transformer", "Pooling", ...normalizes ? ["Normalize"] : []];
  const files = {
    "config.json": { ...config, model_type },
    "modules.json": modules.map((kind, idx) => (
      {
        idx,
        name: `${idx}`,
        path: idx ? `${idx}_${kind}` : "",
        type: `sentence_transformers.models.${kind}`,
      }
    )),
    "1_Pooling/config.json": { word_embedding_dimension: 32, ...pooling },
    "sentence_bert_config.json": { max_seq_length: 24 },
    "tokenizer.json": tokenizerJson(),
    "tokenizer_config.json": { tokenizer_class: "PreTrainedTokenizerFast", pad_token: "[PAD]" },
  };
  for (const [name, json] of Object.entries(files)) {
    await Deno.writeTextFile(join(folder, name), JSON.stringify(json));
  }
  const tensors = bertTensors(parseBertConfig(files["config.json"], folder)).map((tensor) => {
    const rows = tensor.name === "token_types.weight" ? BERT.type_vocab_size : tensor.rows?.[1];
    const dims = rows ? tensor.dims.with(0, rows) : tensor.dims;
    const random = seededRandom(parseInt(digest(tensor.name).slice(0, 8), 16));
    const centre = Number(tensor.name.endsWith("norm.weight"));
    const length = dims.reduce((a, b) => a * b);
    const values = () => Float32Array.from({ length }, () => centre + 0.7 * (random() - 0.5));
    return { name: tensor.source, dims, values };
  });
  writeSafetensors(join(folder, "model.safetensors"), tensors);
  return folder;
}

function tokenizerJson(): object {
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false };
  return {
    version: "1.0",
    added_tokens: SPECIAL.map((content, id) => ({ id, content, special: true, ...flags })),
    normalizer: {
      type: "BertNormalizer",
      clean_text: true,
      handle_chinese_chars: true,
      lowercase: true,
    },
    pre_tokenizer: { type: "BertPreTokenizer" },
    post_processor: { type: "BertProcessing", cls: ["[CLS]", 2], sep: ["[SEP]", 3] },
    decoder: null,
    model: {
      type: "WordPiece",
      unk_token: "[UNK]",
      continuing_subword_prefix: "##",
      max_input_chars_per_word: 100,
      vocab: Object.fromEntries(VOCABULARY.map((token, id) => [token, id])),
    },
  };
}

export function cosine(a: ArrayLike<number>, b: ArrayLike<number>): number {
  const [x, y] = [Array.from(a), Array.from(b)];
  return x.reduce((sum, value, i) => sum + value * y[i], 0) / Math.hypot(...x) / Math.hypot(...y);
}

/** What sentence-transformers gives, by model; testdata/record.py wrote it. */
export async function referenceVectors(
  model: string,
): Promise<{ texts: string[]; vectors: number[][] }> {
  return JSON.parse(
    await Deno.readTextFile(new URL("testdata/vectors.json", import.meta.url)),
  )[model];
}
