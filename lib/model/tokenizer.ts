import { existsSync } from "node:fs";
import { join } from "node:path";
import { Tokenizer as Encoder } from "@huggingface/tokenizers";
import { InputError, messageOf } from "../base/errors.ts";
import { readJson, readText } from "../base/files.ts";
import { compileTemplate } from "../chat/jinja/render.ts";
import { type SamplingDefaults, samplingFromConfig } from "./sampling_defaults.ts";

/** What a folder needs for `loadTokenizer`. Only tokenizer.json is required. */
export const TOKENIZER_FILES = [
  "config.json",
  "generation_config.json",
  "tokenizer.json",
  "tokenizer_config.json",
  "special_tokens_map.json",
  "chat_template.jinja",
];

export interface Tokenizer {
  /** Ids from 0 below this have a meaning. A model may pad its logits beyond it. */
  vocabSize: number;
  /** Adds no token. Text that spells a special token stays text unless `parseSpecial` is set. */
  encode(text: string, options?: { parseSpecial?: boolean }): number[];
  /** What a token adds to the text, which may be part of a character. A special token's spelling. */
  tokenBytes(id: number): Uint8Array;
  isSpecial(id: number): boolean;
  bosId?: number;
  /** The end-of-sequence token that a chat template calls `eos_token`. */
  eosId?: number;
  /** Every token that ends a generation, `eosId` among them. */
  stopIds: number[];
  /** Whether a plain prompt starts with `bosId`. */
  addsBos: boolean;
  /** Jinja source. */
  chatTemplate?: string;
  /** Go before each chat. A first system message gives way to one that starts the chat. */
  leadingMessages?: { role: "system" | "user" | "assistant"; content: string }[];
  /** What the model's makers advise for chat. */
  sampling?: SamplingDefaults;
}

/** The fields of tokenizer.json that Lathe reads itself. */
export interface TokenizerJson {
  added_tokens: { id: number; content: string; special?: boolean; rstrip?: boolean }[];
  model: { type?: string; vocab: unknown; merges?: (string | string[])[]; byte_fallback?: boolean };
  normalizer: unknown;
  pre_tokenizer: unknown;
  decoder: unknown;
}

type Fields = Record<string, unknown>;

/** Byte-level BPE spells each byte as a printable character; this is that alphabet, by byte. */
export const BYTE_CHARACTERS: readonly string[] = (() => {
  let spare = 256;
  return Array.from({ length: 256 }, (_, byte) => {
    const printable = byte > 32 && (byte < 127 || byte > 160) && byte !== 173;
    return String.fromCodePoint(printable ? byte : spare++);
  });
})();
const BYTE_OF = new Map(BYTE_CHARACTERS.map((character, byte) => [character, byte]));

export async function loadTokenizer(folder: string): Promise<Tokenizer> {
  const optional = async (name: string) =>
    existsSync(join(folder, name)) ? await readJson(join(folder, name)) as Fields ?? {} : {};
  const path = join(folder, "tokenizer.json");
  const json = await readJson(path) as TokenizerJson;
  const config = {
    ...await optional("special_tokens_map.json"),
    ...await optional("tokenizer_config.json"),
  };
  const modelConfig = await optional("config.json");
  const generation = await optional("generation_config.json");

  let encoder: Encoder;
  try {
    // Older files leave the model's type to be inferred.
    if (json.model.merges) json.model.type ??= "BPE";
    json.pre_tokenizer = withUnicodeClasses(json.pre_tokenizer as Step);
    encoder = new Encoder(json, config);
  } catch (error) {
    throw new InputError(`Cannot use ${path}: ${messageOf(error)}`);
  }
  const special = json.added_tokens.filter((token) => token.special);
  const specialIds = new Set(special.map(({ id }) => id));
  const addedIds = new Set(json.added_tokens.map(({ id }) => id));
  let plainEncoder: Encoder | undefined;
  const plain = () =>
    plainEncoder ??= new Encoder(
      { ...json, added_tokens: json.added_tokens.filter((token) => !token.special) },
      config,
    );

  const idOf = (role: "bos" | "eos") => {
    const token = config[`${role}_token`] as string | { content: string } | null | undefined;
    const spelling = typeof token === "string" ? token : token?.content;
    return (spelling ? encoder.token_to_id(spelling) : undefined) ??
      ids(modelConfig[`${role}_token_id`])[0];
  };
  const [bosId, eosId] = [idOf("bos"), idOf("eos")];
  const vocabSize = encoder.model!.vocab.length;
  const byteLevel = JSON.stringify(json.decoder).includes('"ByteLevel"');
  const chatTemplate = await readChatTemplate(folder);
  const spell = (id?: number) => id === undefined ? "" : encoder.id_to_token(id);
  const turnEndId = chatTemplate &&
    endOfTurn(chatTemplate, json, { bos_token: spell(bosId), eos_token: spell(eosId) });
  const stopIds = ids([eosId, turnEndId, modelConfig.eos_token_id, generation.eos_token_id]);
  return {
    vocabSize,
    encode(text, { parseSpecial = false } = {}) {
      const masked = !parseSpecial && special.some(({ content }) => text.includes(content));
      return (masked ? plain() : encoder).encode(text, { add_special_tokens: false }).ids;
    },
    tokenBytes(id) {
      const token = encoder.id_to_token(id) ?? "";
      const verbatim = (byteLevel ? addedIds : specialIds).has(id);
      return verbatim ? new TextEncoder().encode(token) : spelledBytes(token, byteLevel);
    },
    isSpecial: (id) => specialIds.has(id),
    bosId,
    eosId,
    stopIds: [...new Set(stopIds)].filter((id) => id < vocabSize),
    addsBos: bosId !== undefined &&
      (config.add_bos_token === true || encoder.encode("").ids[0] === bosId),
    chatTemplate,
    sampling: samplingFromConfig(
      existsSync(join(folder, "generation_config.json")) ? generation : modelConfig,
    ),
  };
}

/**
 * The token that a chat template puts after an answer. The model was trained to stop with it,
 * though a fine-tune's config often names only its base's end token.
 */
function endOfTurn(template: string, json: TokenizerJson, variables: Fields): number | undefined {
  const answer = "An answer.";
  const messages = [{ role: "user", content: "Hi" }, { role: "assistant", content: answer }];
  let text: string;
  try {
    text = compileTemplate(template)({
      ...variables,
      messages,
      tools: null,
      add_generation_prompt: false,
    });
  } catch {
    // The model can still complete text, and a chat request reports the template's fault.
    return undefined;
  }
  const after = text.split(answer)[1]?.trimStart();
  // Trainers often add ChatML's tokens without marking them as special.
  return json.added_tokens.find(({ content, special }) =>
    (special || /^<\|.+\|>$/.test(content)) && after?.startsWith(content)
  )?.id;
}

type Step = Fields & { type?: string; pretokenizers?: Step[] } | null;

/** The pattern that a ByteLevel step splits on, as GPT-2 defined it. */
const BYTE_LEVEL_WORDS =
  String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\p{White_Space}\p{L}\p{N}]+|` +
  String.raw`\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+`;

/** The library's own steps know only ASCII digits and JavaScript's spaces, unlike Transformers'. */
function withUnicodeClasses(step: Step): Step {
  const split = (Regex: string) => ({
    type: "Split",
    pattern: { Regex },
    behavior: "Isolated",
    invert: false,
  });
  if (step?.pretokenizers) {
    return { ...step, pretokenizers: step.pretokenizers.map(withUnicodeClasses) };
  }
  if (step?.type === "Digits") return split(step.individual_digits ? "\\p{N}" : "\\p{N}+");
  if (step?.type !== "ByteLevel" || step.use_regex === false || step.add_prefix_space) return step;
  return {
    type: "Sequence",
    pretokenizers: [split(BYTE_LEVEL_WORDS), { ...step, use_regex: false }],
  };
}

function ids(value: unknown): number[] {
  return [value].flat(2).filter((id): id is number => Number.isInteger(id) && (id as number) >= 0);
}

function spelledBytes(token: string, byteLevel: boolean): Uint8Array {
  if (byteLevel) return Uint8Array.from(token, (character) => BYTE_OF.get(character) ?? 0x3f);
  const byte = /^<0x([0-9A-F]{2})>$/.exec(token)?.[1];
  if (byte) return Uint8Array.of(parseInt(byte, 16));
  return new TextEncoder().encode(token.replaceAll("▁", " "));
}

export async function readChatTemplate(folder: string): Promise<string | undefined> {
  const [path, configPath] = ["chat_template.jinja", "tokenizer_config.json"].map((name) =>
    join(folder, name)
  );
  if (existsSync(path)) return await readText(path);
  const templates = Object(existsSync(configPath) && await readJson(configPath)).chat_template;
  if (typeof templates === "string") return templates;
  if (Array.isArray(templates)) return templates.find(({ name }) => name === "default")?.template;
}
