// The tokenizer of a GGUF file that has llama.cpp's kind of vocabulary.
import { type EncoderTokenizer, encoderTokenizer } from "../model/encoder_tokenizer.ts";
import type { GgufFile } from "../runtimes/gguf/file.ts";
import { loadVocabulary } from "../runtimes/llama_cpp/encoder.ts";

type GgufTokenizer = Pick<EncoderTokenizer, "ids"> & Disposable;

export async function ggufTokenizer(file: GgufFile): Promise<GgufTokenizer> {
  const { metadata, paths } = file;
  const own = await loadVocabulary(file);
  const setting = (key: string) => metadata.get(`tokenizer.ggml.${key}`);
  // A text may spell special tokens, as in sentence-transformers.
  const encode = (text: string) => Promise.resolve(own.encode(text, { parseSpecial: true }));
  const pieces = setting("model") === "bert" &&
    Array.from({ length: own.vocabSize }, (_, id) => new TextDecoder().decode(own.tokenBytes(id)));
  const tokenize = !pieces ? encode : encoderTokenizer({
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
  }, paths[0]).ids;
  return {
    ids: async (text, framed) => framed ? own.framed(text) : await tokenize(text),
    [Symbol.dispose]: () => own[Symbol.dispose](),
  };
}

const SPECIAL = {
  special: true,
  single_word: false,
  lstrip: false,
  rstrip: false,
  normalized: false,
};
