import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { tinyEncoder } from "../model/encoder_testing.ts";

export { cosine } from "./compile.ts";

/** Between them these use every layout and pooling, and both forms of a pooling's config. */
export const TINY_EMBEDDERS = {
  bert: { pooling: { pooling_mode_mean_tokens: true }, normalizes: true },
  roberta: { pooling: { pooling_mode: "cls" }, normalizes: false },
  distilbert: {
    pooling: { pooling_mode_lasttoken: true, pooling_mode_mean_tokens: false },
    normalizes: true,
  },
};

/** Writes a seeded sentence-transformers checkpoint under `parent`, and returns its folder. */
export async function tinyEmbedder(
  parent: string,
  model_type: keyof typeof TINY_EMBEDDERS = "bert",
): Promise<string> {
  const { pooling, normalizes } = TINY_EMBEDDERS[model_type];
  const folder = await tinyEncoder(parent, model_type);
  await mkdir(join(folder, "1_Pooling"), { recursive: true });
  const modules = ["Transformer", "Pooling", ...normalizes ? ["Normalize"] : []];
  const files = {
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
  };
  for (const [name, json] of Object.entries(files)) {
    await Deno.writeTextFile(join(folder, name), JSON.stringify(json));
  }
  return folder;
}

/** Between them these use every classifier, and each place where its activation can be named. */
export const TINY_RERANKERS = {
  bert: {
    layers: ["pooler.dense", "classifier"],
    config: {
      architectures: ["BertForSequenceClassification"],
      sbert_ce_default_activation_function: "torch.nn.modules.linear.Identity",
    },
  },
  roberta: {
    layers: ["classifier.dense", "classifier.out_proj"],
    config: { architectures: ["RobertaForSequenceClassification"], type_vocab_size: 1 },
  },
  distilbert: {
    layers: ["pre_classifier", "classifier"],
    config: {
      architectures: ["DistilBertForSequenceClassification"],
      sentence_transformers: { activation_fn: "torch.nn.modules.activation.Tanh" },
    },
  },
};

/** Writes a seeded cross-encoder under `parent`, and returns its folder. It reads 32 tokens. */
export async function tinyReranker(
  parent: string,
  model_type: keyof typeof TINY_RERANKERS = "bert",
): Promise<string> {
  const { layers: [hidden, score], config } = TINY_RERANKERS[model_type];
  const folder = await tinyEncoder(join(parent, "rerankers"), model_type, {
    ...config,
    id2label: { 0: "LABEL_0" },
  }, {
    [`${hidden}.weight`]: [32, 32],
    [`${hidden}.bias`]: [32],
    [`${score}.weight`]: [1, 32],
    [`${score}.bias`]: [1],
  });
  const inputs = [
    "input_ids",
    "attention_mask",
    ...model_type === "bert" ? ["token_type_ids"] : [],
  ];
  await Deno.writeTextFile(
    join(folder, "tokenizer_config.json"),
    JSON.stringify({
      tokenizer_class: "PreTrainedTokenizerFast",
      pad_token: "[PAD]",
      model_max_length: 32,
      model_input_names: inputs,
    }),
  );
  return folder;
}

/** What sentence-transformers gives, by model; testdata/record.py wrote it. */
export async function referenceVectors(
  model: string,
): Promise<{ texts: string[]; vectors: number[][] }> {
  return (await recorded("vectors.json"))[model];
}

/** The same for cross-encoders. It cuts a pair that is too long. */
export async function referenceScores(
  model: string,
): Promise<{ query: string; documents: string[]; scores: number[] }[]> {
  return (await recorded("scores.json"))[model];
}

async function recorded(file: string) {
  return JSON.parse(await Deno.readTextFile(new URL(`testdata/${file}`, import.meta.url)));
}
