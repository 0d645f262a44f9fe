// The patterns with which byte-level tokenizers split a text into words, as tokenizer.json has them.

const CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
export const words = (digits: string) =>
  String.raw`${CONTRACTION}|[^\r\n\p{L}\p{N}]?\p{L}+|${digits}|` +
  String.raw` ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
const UPPER = String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`;
const LOWER = String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`;
const LEAD = String.raw`[^\r\n\p{L}\p{N}]?`;
const casedWords = (ending: string, digits: string) =>
  `${LEAD}${UPPER}*${LOWER}+${ending}|${LEAD}${UPPER}+${LOWER}*${ending}|${digits}|` +
  String.raw` ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
export const TEKKEN = casedWords("", String.raw`\p{N}`);
export const O200K = casedWords(`${CONTRACTION}?`, String.raw`\p{N}{1,3}`);

/**
 * By `tokenizer.ggml.pre`. llama.cpp's form of these knows no combining marks, and no capitals beyond
 * ASCII. With `ignoresMerges`, a word that is a token is taken whole.
 */
export const OWN_SPLITS: Record<string, { pattern: string; ignoresMerges?: true }> = {
  "gpt-4o": { pattern: O200K },
  "minimax-m2": { pattern: O200K },
  "llama4": { pattern: O200K, ignoresMerges: true },
  "tekken": { pattern: TEKKEN, ignoresMerges: true },
};
/** A pre-tokenizer of llama.cpp's that leaves each such word whole. */
export const WHOLE_WORDS = "superbpe";
