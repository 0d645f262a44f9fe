// An embedding model's tokenizer, on Hugging Face's own library. The ports of it, in JavaScript and in
// llama.cpp, normalize some scripts otherwise.
import { join } from "node:path";
import { Tokenizer } from "tokenizers";
import { InputError, messageOf } from "../base/errors.ts";
import { readJson } from "../base/files.ts";
import type { GgufFile } from "../runtimes/gguf/file.ts";
import type { Encoder } from "../runtimes/llama_cpp/encoder.ts";
import type { SentenceTransformer } from "./target.ts";

/** `framed` adds the special tokens around a text. */
export type Tokenize = (text: string, framed?: boolean) => Promise<number[]>;

export async function checkpointTokenizer(
  folder: string,
  { prompt, lowercases }: SentenceTransformer,
): Promise<Tokenize> {
  const path = join(folder, "tokenizer.json");
  const json = await readJson(path) as { normalizer?: object };
  const normalizers = [lowercases && { type: "Lowercase" }, json.normalizer].filter(Boolean);
  const tokenize = libraryTokenizer(path, {
    ...json,
    normalizer: { type: "Sequence", normalizers },
    truncation: null,
    padding: null,
  });
  return (text, framed) => tokenize(prompt + text, framed);
}

export function ggufTokenizer({ metadata, paths }: GgufFile, encoder: Encoder): Tokenize {
  const own = encoder.tokenizer();
  const setting = (key: string) => metadata.get(`tokenizer.ggml.${key}`);
  // A text may spell special tokens, as in sentence-transformers.
  const encode = (text: string) => Promise.resolve(own.encode(text, { parseSpecial: true }));
  const pieces = setting("model") === "bert" &&
    Array.from({ length: own.vocabSize }, (_, id) => new TextDecoder().decode(own.tokenBytes(id)));
  const tokenize = !pieces ? encode : libraryTokenizer(paths[0], {
    added_tokens: pieces.flatMap((content, id) =>
      own.isSpecial(id) ? { id, content, ...SPECIAL } : []
    ),
    normalizer: {
      type: "BertNormalizer",
      clean_text: true,
      handle_chinese_chars: true,
      lowercase: setting("normalizer.lowercase") ??
        !pieces.some((piece, id) =>
          /^ [A-Z]/.test(piece) && !own.isSpecial(id) && piece.length === 2
        ),
      strip_accents: setting("normalizer.strip_accents") ?? null,
    },
    pre_tokenizer: { type: "BertPreTokenizer" },
    model: {
      type: "WordPiece",
      unk_token: pieces[Number(setting("unknown_token_id") ?? 100)],
      continuing_subword_prefix: "##",
      max_input_chars_per_word: 100,
      // GGUF marks the pieces that start a word, and WordPiece those that do not.
      vocab: Object.fromEntries(pieces.map((piece, id) => [
        own.isSpecial(id) ? piece : piece[0] === " " ? piece.slice(1) : `##${piece}`,
        id,
      ])),
    },
  });
  return async (text, framed) => framed ? own.framed(text) : await tokenize(text);
}

const SPECIAL = {
  special: true,
  single_word: false,
  lstrip: false,
  rstrip: false,
  normalized: false,
};

function libraryTokenizer(path: string, json: object): Tokenize {
  try {
    const tokenizer = Tokenizer.fromString(JSON.stringify(json));
    return async (text, addSpecialTokens = false) =>
      (await tokenizer.encode(text, null, { addSpecialTokens })).getIds();
  } catch (error) {
    throw new InputError(`Cannot use the tokenizer of ${path}: ${messageOf(error)}`);
  }
}
