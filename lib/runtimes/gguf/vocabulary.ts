// Turns a checkpoint's tokenizer into the metadata from which llama.cpp gives the same ids.
import { join } from "node:path";
import { InputError } from "../../base/errors.ts";
import { readJson } from "../../base/files.ts";
import { samplingMetadata } from "../../model/sampling_defaults.ts";
import { loadTokenizer, type TokenizerJson } from "../../model/tokenizer.ts";
import type { Metadata } from "./encode.ts";
import { NFC_KEY, PREFIX_ONCE_KEY, STOPS_KEY, STRIPS_AFTER_KEY } from "../llama_cpp/tokenizer.ts";
import { O200K, TEKKEN, words } from "../llama_cpp/word_patterns.ts";

/** From `enum llama_token_type`. */
const TOKEN_TYPE = { normal: 1, unknown: 2, control: 3, userDefined: 4, unused: 5, byte: 6 };

/** Qwen 2's words, in which combining marks count as letters. */
const WITH_MARKS = words(String.raw`\p{N}`)
  .replace(String.raw`\p{L}+`, String.raw`[\p{L}\p{M}]+`)
  .replace(String.raw`\s\p{L}`, String.raw`\s\p{L}\p{M}`);

/** llama.cpp knows a pre-tokenizer by name. Each name also fixes BPE's `ignore_merges`. */
const PRE_TOKENIZERS = [
  { name: "gpt-2", steps: ["ByteLevel with its regex"] },
  { name: "smollm", steps: ["single Digits", "ByteLevel with its regex"] },
  { name: "qwen2", steps: [`Split on ${words(String.raw`\p{N}`)}`, "ByteLevel"] },
  { name: "qwen35", steps: [`Split on ${WITH_MARKS}`, "ByteLevel"] },
  { name: "dbrx", steps: [`Split on ${words(String.raw`\p{N}{1,3}`)}`, "ByteLevel"] },
  {
    name: "llama-bpe",
    steps: [`Split on ${words(String.raw`\p{N}{1,3}`)}`, "ByteLevel"],
    ignoresMerges: true,
  },
  { name: "tekken", steps: [`Split on ${TEKKEN}`, "ByteLevel"], ignoresMerges: true },
  { name: "gpt-4o", steps: [`Split on ${O200K}`, "ByteLevel"] },
];

type Step = Record<string, unknown> & {
  type: string;
  pattern?: { Regex?: string; String?: string };
};
type Json = TokenizerJson & { model: Record<string, unknown> };
type Refuse = (what: string) => never;

/** The `tokenizer.*` keys for the tokenizer in `folder`, padded to the model's `vocabSize`. */
export async function vocabularyMetadata(folder: string, vocabSize: number): Promise<Metadata> {
  const tokenizer = await loadTokenizer(folder);
  const path = join(folder, "tokenizer.json");
  const json = await readJson(path) as Json;
  const refuse: Refuse = (what) => {
    throw new InputError(`llama.cpp cannot reproduce ${what} of ${path}: use --runtime onnx`);
  };
  if (!json.model.merges) refuse(`the ${json.model.type} model`);
  for (const option of ["dropout", "continuing_subword_prefix", "end_of_word_suffix"]) {
    if (json.model[option]) refuse(`the ${option}`);
  }
  const merges = json.model.merges.map((pair) => typeof pair === "string" ? pair.split(" ") : pair);
  const { tokens, types } = tokenTable(json, vocabSize, path, tokenizer.chatTemplate);
  const stripping = json.added_tokens.filter(({ rstrip }) => rstrip).map(({ content }) => content);
  const id = (value?: number): Metadata[string] => value === undefined ? undefined : ["u32", value];
  const [eot, eom, ...stops] = tokenizer.stopIds.filter((stop) => stop !== tokenizer.eosId);
  const unknown = types.indexOf(TOKEN_TYPE.unknown);
  return {
    ...json.model.byte_fallback
      ? sentencePiece(json, tokens, merges, refuse)
      : byteLevel(json, merges, refuse),
    "tokenizer.ggml.tokens": ["string", tokens],
    "tokenizer.ggml.token_type": ["i32", types],
    "tokenizer.ggml.bos_token_id": id(tokenizer.bosId),
    "tokenizer.ggml.eos_token_id": id(tokenizer.eosId),
    "tokenizer.ggml.eot_token_id": id(eot),
    "tokenizer.ggml.eom_token_id": id(eom),
    "tokenizer.ggml.unknown_token_id": id(unknown < 0 ? undefined : unknown),
    "tokenizer.ggml.add_bos_token": ["bool", tokenizer.addsBos],
    "tokenizer.ggml.add_eos_token": ["bool", false],
    [STOPS_KEY]: stops.length ? ["u32", stops] : undefined,
    [STRIPS_AFTER_KEY]: stripping.length ? ["string", stripping] : undefined,
    ...samplingMetadata(tokenizer.sampling),
    "tokenizer.chat_template": tokenizer.chatTemplate
      ? ["string", tokenizer.chatTemplate]
      : undefined,
  };
}

function tokenTable(
  json: Json,
  vocabSize: number,
  path: string,
  chatTemplate = "",
): { tokens: string[]; types: number[] } {
  const tokens = Array.from({ length: vocabSize }, (_, id) => `[PAD${id}]`);
  const types = new Array<number>(vocabSize).fill(TOKEN_TYPE.unused);
  const set = (id: number, token: string, type: number) => {
    if (!(id < vocabSize)) {
      throw new InputError(
        `${path} has token ${id}, beyond the model's vocabulary of ${vocabSize}`,
      );
    }
    const isUnknown = json.model.byte_fallback && token === json.model.unk_token;
    const isByte = json.model.byte_fallback && /^<0x[0-9A-F]{2}>$/.test(token);
    tokens[id] = token;
    types[id] = isUnknown ? TOKEN_TYPE.unknown : isByte ? TOKEN_TYPE.byte : type;
  };
  for (const [token, id] of Object.entries(json.model.vocab as Record<string, number>)) {
    set(id, token, TOKEN_TYPE.normal);
  }
  for (const { id, content, special } of json.added_tokens) {
    // Gemma's text models share a tokenizer with those that see images, but have no row for that.
    if (id >= vocabSize && special && !chatTemplate.includes(content)) continue;
    // Gemma lists its runs of spaces here too. llama.cpp turns ▁ into a space only in normal tokens.
    if (!special && tokens[id] === content && content.includes("▁")) continue;
    set(id, content, special ? TOKEN_TYPE.control : TOKEN_TYPE.userDefined);
  }
  return { tokens, types };
}

function byteLevel(json: Json, merges: string[][], refuse: Refuse): Metadata {
  const normalizers = stepsOf(json.normalizer);
  if (normalizers.some((step) => step !== "NFC")) refuse(`the normalizer (${normalizers})`);
  const steps = stepsOf(json.pre_tokenizer);
  const ignoresMerges = Boolean(json.model.ignore_merges);
  const known =
    PRE_TOKENIZERS.find((each) =>
      `${each.steps}` === `${steps}` && Boolean(each.ignoresMerges) === ignoresMerges
    ) ?? refuse(`the pre-tokenizer (${steps.join(", ")}${ignoresMerges ? ", ignore_merges" : ""})`);
  return {
    "tokenizer.ggml.model": ["string", "gpt2"],
    "tokenizer.ggml.pre": ["string", known.name],
    "tokenizer.ggml.merges": ["string", merges.map((pair) => pair.join(" "))],
    [NFC_KEY]: ["bool", normalizers.length > 0],
  };
}

/** How each known set of steps puts a space before the text. */
const SPACE_PREFIXES: Record<string, "each piece" | "once" | "never"> = {
  "Prepend ▁,Replace   with ▁": "each piece",
  "Replace   with ▁": "never",
  // Gemma's split finds no space, since all have been replaced.
  'Replace   with ▁,Split (MergedWithPrevious) on " "': "never",
  "Metaspace always": "each piece",
  "Metaspace first": "once",
  "Metaspace never": "never",
};

function sentencePiece(json: Json, tokens: string[], merges: string[][], refuse: Refuse): Metadata {
  const steps = [...stepsOf(json.normalizer), ...stepsOf(json.pre_tokenizer)];
  const prefix = SPACE_PREFIXES[`${steps}`] ?? refuse(`the pre-tokenizer (${steps.join(", ")})`);
  // llama.cpp joins the pair whose result scores highest, where tokenizer.json ranks the pairs.
  const ranks = new Map(merges.map((pair, rank) => [pair.join(""), rank] as const).reverse());
  return {
    "tokenizer.ggml.model": ["string", "llama"],
    "tokenizer.ggml.pre": ["string", "default"],
    "tokenizer.ggml.scores": ["f32", tokens.map((token) => -(ranks.get(token) ?? merges.length))],
    "tokenizer.ggml.add_space_prefix": ["bool", prefix !== "never"],
    [PREFIX_ONCE_KEY]: prefix === "once" ? ["bool", true] : undefined,
  };
}

/** Names each step of a normalizer or pre-tokenizer, with the options that change what it does. */
function stepsOf(definition: unknown): string[] {
  const step = definition as Step | null;
  switch (step?.type) {
    case undefined:
      return [];
    case "Sequence":
      return ((step.normalizers ?? step.pretokenizers) as unknown[]).flatMap(stepsOf);
    case "ByteLevel":
      return [
        `ByteLevel${step.use_regex === false ? "" : " with its regex"}` +
        (step.add_prefix_space ? " and add_prefix_space" : ""),
      ];
    case "Digits":
      return [step.individual_digits ? "single Digits" : "Digits"];
    case "Split": {
      // These patterns match every character, so to keep the matches alone is to isolate them.
      const isolates = step.behavior === (step.invert ? "Removed" : "Isolated");
      const pattern = step.pattern?.Regex ?? JSON.stringify(step.pattern?.String);
      return [`Split${isolates ? "" : ` (${step.behavior})`} on ${pattern}`];
    }
    case "Prepend":
      return [`Prepend ${step.prepend}`];
    case "Replace":
      return [`Replace ${step.pattern?.String} with ${step.content}`];
    case "Metaspace": {
      const scheme = step.prepend_scheme ?? (step.add_prefix_space === false ? "never" : "always");
      return [`Metaspace ${scheme}${step.split === false ? "" : " with split"}`];
    }
    default:
      return [step!.type];
  }
}
