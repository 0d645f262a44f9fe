import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { digest } from "../base/files.ts";
import { seededRandom } from "../base/random.ts";
import type { TensorSpec } from "./block.ts";
import { shapeFromConfig } from "./config.ts";
import { basePrefix, isStoredLessOne, sourcesOf, type TensorSource } from "./layouts.ts";
import { type FloatType, writeSafetensors } from "./safetensors.ts";
import { BYTE_CHARACTERS } from "./tokenizer.ts";
import { elementCount, type Shape, tensorSpecs } from "./transformer.ts";

const SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];
const CHAT_TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}" +
  "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/**
 * Writes a checkpoint with seeded random weights and a made-up byte-level tokenizer, as Transformers
 * would save it. Speed and memory do not depend on weight values; quality figures mean nothing.
 * The vocabulary needs at least 260 tokens.
 */
export async function writeSyntheticCheckpoint(
  folder: string,
  config: Record<string, unknown>,
  { dtype = "F32", shards = 1 }: { dtype?: FloatType; shards?: number } = {},
): Promise<void> {
  const shape = shapeFromConfig(config, "the synthetic model");
  const prefix = basePrefix(shape);
  const tensors = [...new Map(
    tensorSpecs(shape).flatMap((spec) =>
      sourcesOf(shape, spec).map((source) => {
        const name = spec.kind === "head" ? source.name : prefix + source.name;
        const values = () => randomValues(shape, spec, source);
        return [name, { name, dims: source.dims, values }] as const;
      })
    ),
  ).values()];
  await mkdir(folder, { recursive: true });
  const save = (name: string, value: unknown) => saveJson(folder, name, value);

  const fileOf = (index: number) =>
    shards === 1 ? "model.safetensors" : `model-${index % shards + 1}-of-${shards}.safetensors`;
  for (const [file, part] of Map.groupBy(tensors, (_, index) => fileOf(index))) {
    writeSafetensors(join(folder, file), part, dtype);
  }
  if (shards > 1) {
    const weight_map = Object.fromEntries(tensors.map(({ name }, index) => [name, fileOf(index)]));
    await save("model.safetensors.index.json", { metadata: {}, weight_map });
  }
  const [bos_token_id, eos_token_id] = [shape.vocabSize - 3, shape.vocabSize - 1];
  await save("config.json", { bos_token_id, eos_token_id, ...config });
  await writeSyntheticTokenizer(folder, shape.vocabSize);
}

function saveJson(folder: string, name: string, value: unknown): Promise<void> {
  return Deno.writeTextFile(join(folder, name), JSON.stringify(value));
}

export async function writeSyntheticTokenizer(folder: string, vocabSize: number): Promise<void> {
  await saveJson(folder, "tokenizer.json", tokenizerJson(vocabSize));
  await saveJson(folder, "tokenizer_config.json", {
    tokenizer_class: "PreTrainedTokenizerFast",
    bos_token: SPECIAL_TOKENS[0],
    eos_token: SPECIAL_TOKENS[2],
    chat_template: CHAT_TEMPLATE,
  });
}

/** Matrices keep activations near unit size, and no norm or bias is trivial. */
function randomValues(shape: Shape, spec: TensorSpec, source: TensorSource): Float32Array {
  const random = seededRandom(parseInt(digest(source.name).slice(0, 8), 16));
  const isGain = spec.kind === "vector" && spec.parameter === "weight";
  // With this logarithm of its decay rate, a state remembers some tens of tokens.
  const centre = spec.role === "ssm_a" ? -3 : Number(isGain && !isStoredLessOne(shape, spec));
  const range = spec.kind === "vector" ? 0.4 : Math.sqrt(12 / spec.dims[1]);
  const values = new Float32Array(elementCount(source));
  for (let i = 0; i < values.length; i++) values[i] = centre + range * (random() - 0.5);
  return values;
}

/** The 256 bytes, then strings of letters in order of length, then the special tokens. */
function tokenizerJson(vocabSize: number): unknown {
  const letters = [..."etaoinshrdlucmfwypvbgkqjxz"];
  const tokens = [...BYTE_CHARACTERS];
  const merges: string[][] = [];
  const stems = [BYTE_CHARACTERS[32], ...letters];
  for (let i = 0; tokens.length < vocabSize - SPECIAL_TOKENS.length; i++) {
    const merge = [stems[Math.floor(i / letters.length)], letters[i % letters.length]];
    merges.push(merge);
    stems.push(merge.join(""));
    tokens.push(merge.join(""));
  }
  const byteLevel = {
    type: "ByteLevel",
    add_prefix_space: false,
    trim_offsets: true,
    use_regex: true,
  };
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false };
  return {
    version: "1.0",
    added_tokens: SPECIAL_TOKENS.map((content, index) => (
      { id: tokens.length + index, content, ...flags, special: true }
    )),
    normalizer: null,
    pre_tokenizer: byteLevel,
    post_processor: byteLevel,
    decoder: byteLevel,
    model: {
      type: "BPE",
      vocab: Object.fromEntries(tokens.map((token, id) => [token, id])),
      merges,
    },
  };
}
