// Writes an ONNX variant as one folder that both onnxruntime-genai and Transformers.js open.
import { existsSync } from "node:fs";
import { copyFile, mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { readJson } from "../base/files.ts";
import { generationConfig } from "../model/sampling_defaults.ts";
import { loadTokenizer } from "../model/tokenizer.ts";
import { GRAPH_FILE } from "../runtimes/onnx/format.ts";
import { portableShape, writePortableOnnx } from "../runtimes/onnx/portable.ts";
import type { Variant } from "../variant/variant.ts";

/** The graph holds the architecture. Both programs take from the type only how to size a cache. */
const MODEL_TYPE = "llama";

export async function writeOnnxFolder({ path, layout }: Variant, folder: string): Promise<void> {
  const { shape } = layout!;
  const { heads, kvHeads, layers, headWidth, contextTokens, takesPositions } = portableShape(shape);
  await mkdir(join(folder, "onnx"));
  await writePortableOnnx(path, join(folder, "onnx"), shape);
  await copyFile(join(path, "tokenizer.json"), join(folder, "tokenizer.json"));

  const tokenizer = await loadTokenizer(path);
  const spell = (id?: number) =>
    id === undefined ? undefined : new TextDecoder().decode(tokenizer.tokenBytes(id));
  const givenPath = join(path, "tokenizer_config.json");
  const tokens = {
    bos_token_id: tokenizer.bosId ?? tokenizer.eosId,
    eos_token_id: tokenizer.stopIds,
    pad_token_id: tokenizer.eosId,
  };
  const sizes = {
    hidden_size: shape.width,
    num_attention_heads: heads,
    num_key_value_heads: kvHeads,
    num_hidden_layers: layers,
  };
  const files = {
    "tokenizer_config.json": {
      tokenizer_class: "GPT2Tokenizer",
      bos_token: spell(tokenizer.bosId),
      eos_token: spell(tokenizer.eosId),
      ...existsSync(givenPath) && await readJson(givenPath) as object,
      chat_template: tokenizer.chatTemplate,
    },
    "generation_config.json": { ...tokens, ...generationConfig(tokenizer.sampling) },
    "config.json": {
      model_type: MODEL_TYPE,
      ...sizes,
      ...tokens,
      head_dim: headWidth,
      vocab_size: shape.vocabSize,
      max_position_embeddings: contextTokens,
      "transformers.js_config": { dtype: "fp32", use_external_data_format: true },
    },
    "genai_config.json": {
      model: {
        type: MODEL_TYPE,
        ...tokens,
        vocab_size: shape.vocabSize,
        context_length: contextTokens,
        decoder: {
          filename: `onnx/${GRAPH_FILE}`,
          ...sizes,
          head_size: headWidth,
          inputs: {
            input_ids: "input_ids",
            attention_mask: "attention_mask",
            ...takesPositions && { position_ids: "position_ids" },
            past_key_names: "past_key_values.%d.key",
            past_value_names: "past_key_values.%d.value",
          },
          outputs: {
            logits: "logits",
            present_key_names: "present.%d.key",
            present_value_names: "present.%d.value",
          },
        },
      },
      search: { max_length: contextTokens, do_sample: false, past_present_share_buffer: true },
    },
  };
  for (const [file, contents] of Object.entries(files)) {
    await writeFile(join(folder, file), JSON.stringify(contents, null, 2) + "\n");
  }
}
