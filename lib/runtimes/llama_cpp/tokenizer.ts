import { samplingFromGguf } from "../../model/sampling_defaults.ts";
import type { Tokenizer } from "../../model/tokenizer.ts";
import type { GgufFile } from "../gguf/file.ts";
import { readModelfile, withModelfile } from "../gguf/modelfile.ts";
import { TOKEN_ATTRIBUTE } from "./abi.ts";
import { loadModel, type ModelOptions, native, tokenize } from "./native.ts";
import { openTriedGguf } from "./trial.ts";
import { OWN_SPLITS, WHOLE_WORDS } from "./word_patterns.ts";

/** Steps of tokenizer.json that GGUF has no key for. llama.cpp's own tools skip them. */
export const NFC_KEY = "lathe.tokenizer.nfc";
export const PREFIX_ONCE_KEY = "lathe.tokenizer.space_prefix_once";
/** The tokens that swallow the white space after them, as Phi's do. */
export const STRIPS_AFTER_KEY = "lathe.tokenizer.strips_after";
/** The tokens that end a generation, beyond the three that GGUF has keys for. */
export const STOPS_KEY = "lathe.tokenizer.stop_token_ids";

/** llama.cpp splits for these by hand. For others, std::regex overflows the stack on a long run. */
const SPLIT_WITHOUT_REGEX = ["gpt-2", "smollm", "llama-bpe", "qwen2", "deepseek-r1-qwen"];
const MAX_RUN = 1024;
const RUN = new RegExp(
  [String.raw`[\p{L}\p{M}]`, String.raw`\p{N}`, String.raw`\s`, String.raw`[^\s\p{L}\p{N}]`]
    .map((kind) => `${kind}{1,${MAX_RUN}}`).join("|"),
  "gu",
);

/** A file's tokenizer without its weights. */
export async function loadGgufTokenizer(path: string): Promise<Tokenizer & Disposable> {
  return await tokenizerIn(await openTriedGguf(path));
}

/** Takes a file from `openTriedGguf`. */
export async function tokenizerIn(file: GgufFile): Promise<Tokenizer & Disposable> {
  const options = { ...vocabularyOptions(file), only: "vocabulary" } as const;
  const model = await loadModel(native(), file.paths, options);
  if (!model) throw new Error(`llama.cpp cannot load the vocabulary of ${file.paths[0]}`);
  const stack = new DisposableStack();
  stack.defer(() => native().llama_model_free(model));
  const tokenizer = stack.use(tokenizerOf(file, model));
  return { ...tokenizer, [Symbol.dispose]: () => stack.dispose() };
}

/** What a model must be loaded with for `tokenizerOf`. */
export function vocabularyOptions(file: GgufFile): ModelOptions {
  return {
    noSpacePrefix: file.metadata.get(PREFIX_ONCE_KEY) === true,
    preTokenizer: ownSplitOf(file) && WHOLE_WORDS,
  };
}

function ownSplitOf({ metadata }: GgufFile) {
  return Object.entries(OWN_SPLITS).find(([pre]) => pre === metadata.get("tokenizer.ggml.pre"))
    ?.[1];
}

/** Dispose of it before the model is freed: later calls then throw rather than crash. */
export function tokenizerOf(file: GgufFile, model: Deno.PointerValue): Tokenizer & Disposable {
  const lib = native();
  let live = lib.llama_model_get_vocab(model);
  const vocab = () => {
    if (!live) throw new Error(`The tokenizer of ${file.paths[0]} was used after its model closed`);
    return live;
  };
  const setting = (key: string) => file.metadata.get(`tokenizer.ggml.${key}`);
  const attributes = Int32Array.from(
    { length: lib.llama_vocab_n_tokens(live) },
    (_, id) => lib.llama_vocab_get_attr(live, id),
  );
  const isSpecial = (id: number) =>
    (attributes[id] & (TOKEN_ATTRIBUTE.control | TOKEN_ATTRIBUTE.unknown)) > 0;

  // Where a BPE file names no such token, llama.cpp makes up the id 11.
  const isBpe = setting("model") === "gpt2";
  const real = (role: string, id: number) =>
    id < 0 || (isBpe && setting(`${role}_token_id`) === undefined) ? undefined : id;
  const bosId = real("bos", lib.llama_vocab_bos(live));
  const eosId = real("eos", lib.llama_vocab_eos(live));
  const madeUpEos = eosId === undefined ? lib.llama_vocab_eos(live) : undefined;

  const cutsRuns = isBpe && !SPLIT_WITHOUT_REGEX.includes(setting("pre") as string);
  const ownSplit = ownSplitOf(file);
  let byWords: ReturnType<typeof wordEncoder> | undefined;
  const split = (text: string, parseSpecial: boolean): number[] => {
    if (ownSplit) {
      byWords ??= wordEncoder(
        tokenizer,
        attributes,
        ownSplit,
        (w) => tokenize(lib, vocab(), w, false),
      );
      return byWords(text, parseSpecial);
    }
    return (cutsRuns ? cutLongRuns(text) : [text])
      .flatMap((piece) => tokenize(lib, vocab(), piece, parseSpecial));
  };
  const moreStops = (file.metadata.get(STOPS_KEY) as { items?: number[] })?.items ?? [];
  const template = file.metadata.get("tokenizer.chat_template");
  const stripping = (file.metadata.get(STRIPS_AFTER_KEY) as { items?: string[] })?.items;
  const swallowed = stripping &&
    new RegExp(`(${stripping.map(RegExp.escape).join("|")})\\p{White_Space}+`, "gu");
  // Every Qwen tokenizer does, though other tools' files cannot say so.
  const composes = file.metadata.get(NFC_KEY) ??
    /^qwen.* qwen/.test(`${file.architecture} ${setting("pre")}`);
  let piece = new Uint8Array(64);
  const tokenizer: Tokenizer = {
    vocabSize: attributes.findLastIndex((bits) => !(bits & TOKEN_ATTRIBUTE.unused)) + 1,
    encode(text, { parseSpecial = false } = {}) {
      if (composes) text = text.normalize("NFC");
      if (swallowed && parseSpecial) text = text.replace(swallowed, "$1");
      const ids = split(text, parseSpecial);
      if (!file.metadata.get(PREFIX_ONCE_KEY) || !text || /^[ ▁]/.test(text)) return ids;
      const startsAdded = isSpecial(ids[0]) || attributes[ids[0]] & TOKEN_ATTRIBUTE.userDefined;
      return startsAdded ? ids : split(` ${text}`, parseSpecial);
    },
    tokenBytes(id) {
      if (attributes[id] === undefined) return new Uint8Array();
      for (;;) {
        const length = lib.llama_token_to_piece(vocab(), id, piece, piece.length, 0, true);
        if (length >= 0) return piece.slice(0, length);
        piece = new Uint8Array(-length);
      }
    },
    isSpecial,
    bosId,
    eosId,
    stopIds: [...attributes.keys()]
      .filter((id) =>
        moreStops.includes(id) || (id !== madeUpEos && lib.llama_vocab_is_eog(live, id))
      ),
    addsBos: bosId !== undefined &&
      (lib.llama_vocab_get_add_bos(live) ||
        (setting("pre") === "tekken" && setting("add_bos_token") === undefined)),
    sampling: samplingFromGguf((key) => file.metadata.get(key)),
    chatTemplate: typeof template === "string" ? template : undefined,
  };
  const modelfile = readModelfile(file.paths[0]);
  return {
    ...tokenizer,
    ...modelfile && withModelfile(tokenizer, modelfile),
    [Symbol.dispose]: () => void (live = null),
  };
}

/** Splits a text at its added tokens and into words, and leaves only the merges to llama.cpp. */
function wordEncoder(
  { tokenBytes, isSpecial }: Tokenizer,
  attributes: Int32Array,
  { pattern, ignoresMerges }: typeof OWN_SPLITS[string],
  merge: (word: string) => number[],
): (text: string, parseSpecial: boolean) => number[] {
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  const bySpelling = (ids: number[]) =>
    new Map(ids.map((id) => [decoder.decode(tokenBytes(id)), id]));
  const ids = [...attributes.keys()];
  const isAdded = (id: number) => isSpecial(id) || attributes[id] & TOKEN_ATTRIBUTE.userDefined;
  const added = bySpelling(ids.filter(isAdded));
  const whole = bySpelling(ignoresMerges ? ids.filter((id) => !isAdded(id)) : []);
  const [atPlain, atAny] = [false, true].map((parseSpecial) => {
    const spellings = [...added].filter(([text, id]) => text && (parseSpecial || !isSpecial(id)))
      .map(([text]) => text).sort((a, b) => b.length - a.length);
    return new RegExp(`(${spellings.map(RegExp.escape).join("|") || "(?!)"})`);
  });
  const word = new RegExp(
    pattern.replaceAll("\\s", "\\p{White_Space}").replaceAll("\\S", "\\P{White_Space}"),
    "gu",
  );
  return (text, parseSpecial) => {
    const known = new Map<string, number[]>();
    const idsOf = (word: string) => {
      // Any token that is not whole UTF-8 is spelled with U+FFFD here.
      const id = word.includes("\uFFFD") ? undefined : whole.get(word);
      if (!known.has(word)) known.set(word, id === undefined ? merge(word) : [id]);
      return known.get(word)!;
    };
    return text.split(parseSpecial ? atAny : atPlain).flatMap((piece, index) =>
      index % 2 ? added.get(piece)! : (piece.match(word) ?? []).flatMap(idsOf)
    );
  };
}

function cutLongRuns(text: string): string[] {
  const pieces = [];
  let start = 0;
  for (const { 0: run, index } of text.length > MAX_RUN ? text.matchAll(RUN) : []) {
    if (run.length >= MAX_RUN) pieces.push(text.slice(start, start = index + run.length));
  }
  return [...pieces, text.slice(start)];
}
