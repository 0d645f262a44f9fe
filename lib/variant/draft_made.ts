// Writes a draft from weights in memory: a sibling's, a donor's with a new vocabulary, or trained ones.
import { digest, readExactly, writeAll } from "../base/files.ts";
import { ALGORITHM_VERSION } from "../compress/method.ts";
import { reuseFreedMemory } from "../host/allocator.ts";
import type { Checkpoint } from "../model/checkpoint.ts";
import { loadTokenizer } from "../model/tokenizer.ts";
import { describeGguf } from "../runtimes/gguf/describe.ts";
import { encodeHeader } from "../runtimes/gguf/encode.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { alignUp, DEFAULT_ALIGNMENT, readHeader } from "../runtimes/gguf/header.ts";
import { loadGgufTokenizer } from "../runtimes/llama_cpp/tokenizer.ts";
import { FORMATS } from "../runtimes/registry.ts";
import { piecesOf, transplant } from "../train/draft/transplant.ts";
import { cachedVariant } from "./cache.ts";
import { CheckpointSource } from "./checkpoint_source.ts";
import type { Variant } from "./variant.ts";

/** Raise it when the same models come to give other weights. */
const TRANSPLANT_VERSION = 1;
const VOCABULARY_KEYS = /^(lathe\.)?tokenizer\.|\.vocab_size$/;
const TABLES = ["token_embd.weight", "output.weight"];

export interface DraftWeights extends Checkpoint {
  /** The GGUF file whose tokenizer it has, in place of its folder's. */
  vocabulary?: { path: string; tokens: number };
}

/** Its tables are computed when they are read. */
export async function withVocabularyOf(path: string, donor: Checkpoint): Promise<DraftWeights> {
  using target = await loadGgufTokenizer(path);
  const pieces = piecesOf(await loadTokenizer(donor.folder), target);
  // A file may pad its vocabulary beyond its tokenizer's.
  const [tokens] = openGguf(path).tensors.find(({ name }) => name === TABLES[0])!.dims;
  return {
    ...donor,
    // It is first written with its own tokenizer, which needs a row for each token too.
    ...transplant(donor, pieces, Math.max(tokens, donor.shape.vocabSize)),
    fingerprint: digest(TRANSPLANT_VERSION, donor.fingerprint, pieces, tokens),
    floatType: "F32",
    vocabulary: { path, tokens },
  };
}

export async function writeDraft(
  draft: DraftWeights,
  precision: string,
  facts: Pick<Variant, "drafts_for" | "trained" | "head_tokens">,
): Promise<Variant> {
  const { model, fingerprint, vocabulary } = draft;
  const method = "quick";
  const key = digest(ALGORITHM_VERSION, "draft", fingerprint, precision, facts.head_tokens);
  return await cachedVariant(key, async (folder) => {
    using _ = reuseFreedMemory();
    const source = new CheckpointSource(draft, { method });
    const [recipe] = source.recipesFor({ runtime: "gguf", precision });
    await source.write(folder, recipe, method);
    const path = FORMATS.gguf.pathIn(folder);
    if (vocabulary) await replaceVocabulary(path, vocabulary.path, vocabulary.tokens);
    const { bytes, parameters, layout } = await describeGguf(path);
    const bits_per_weight = 8 * bytes / parameters;
    return { model, ...recipe, method, bytes, parameters, bits_per_weight, layout, ...facts };
  });
}

/** Gives the file at `path` the tokenizer of another, and cuts its tables to that one's tokens. */
async function replaceVocabulary(path: string, from: string, vocabSize: number): Promise<void> {
  const [own, other] = [await Deno.readFile(path), openGguf(from).paths[0]];
  const header = readHeader(path);
  using source = Deno.openSync(other);
  const entries = [
    ...[...header.spans].filter(([key]) => !VOCABULARY_KEYS.test(key))
      .map(([, span]) => own.subarray(...span)),
    ...[...readHeader(other).spans].filter(([key]) => key.includes("tokenizer."))
      .map(([, [start, end]]) => {
        const entry = new Uint8Array(end - start);
        readExactly(source, start, entry);
        return entry;
      }),
  ];
  const tensors = header.tensors.map((tensor) => {
    const { name, dims: [rows, columns], bytes } = tensor;
    const cut = { ...tensor, dims: [vocabSize, columns], bytes: bytes / rows * vocabSize };
    return TABLES.includes(name) ? cut : tensor;
  });
  using file = await Deno.create(path);
  writeAll(file, encodeHeader({}, tensors, entries));
  for (const { offset, bytes } of tensors) {
    writeAll(file, own.subarray(offset, offset + bytes));
    writeAll(file, new Uint8Array(alignUp(bytes, DEFAULT_ALIGNMENT) - bytes));
  }
}
