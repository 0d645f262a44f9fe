import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { digest } from "../base/files.ts";
import { seededRandom } from "../base/random.ts";
import { encoderSources, parseEncoderConfig } from "./encoder_checkpoint.ts";
import { writeSafetensors } from "./safetensors.ts";
import { elementCount } from "./transformer.ts";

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

export const TINY_ENCODERS = {
  bert: BERT,
  roberta: BERT,
  distilbert: { ...SHARED, dim: 32, hidden_dim: 64, n_layers: 2, n_heads: 2 },
};

/**
 * Writes a seeded checkpoint under `parent`, and returns its folder. Each letter is a token, and a
 * word with any other character is one unknown token.
 *
 * @param changes To its config.
 * @param extra The sizes of more tensors, by their names in the checkpoint.
 */
export async function tinyEncoder(
  parent: string,
  model_type: keyof typeof TINY_ENCODERS = "bert",
  changes: Record<string, unknown> = {},
  extra: Record<string, number[]> = {},
): Promise<string> {
  const folder = join(parent, `tiny-${model_type}`);
  await mkdir(folder, { recursive: true });
  const config = { ...TINY_ENCODERS[model_type], model_type, ...changes };
  const files = {
    "config.json": config,
    "tokenizer.json": tokenizerJson(),
    "tokenizer_config.json": { tokenizer_class: "PreTrainedTokenizerFast", pad_token: "[PAD]" },
  };
  for (const [name, json] of Object.entries(files)) {
    await Deno.writeTextFile(join(folder, name), JSON.stringify(json));
  }
  const sources = encoderSources(parseEncoderConfig(config, folder));
  for (const [name, dims] of Object.entries(extra)) sources.set(name, { name, dims });
  const tensors = [...sources].map(([name, source]) => {
    const random = seededRandom(parseInt(digest(name).slice(0, 8), 16));
    const [centre, length] = [Number(name.endsWith("norm.weight")), elementCount(source)];
    const values = () => Float32Array.from({ length }, () => centre + 0.7 * (random() - 0.5));
    return { ...source, values };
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
