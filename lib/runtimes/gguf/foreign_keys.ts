// Tells the metadata that only describes a file from that which asks for more arithmetic. llama.cpp
// passes over every key that it does not know, and then computes another model than the file's.
import { InputError } from "../../base/errors.ts";
import { FAMILIES } from "../../model/families.ts";
import type { Header, Value } from "./header.ts";
import { OWN_KEYS } from "./own_keys.ts";

/** The prefixes of llama.cpp's tools and of Lathe, and those of the parts that see or hear. */
const KNOWN = new Set(
  "general tokenizer split quantize imatrix adapter xielu diffusion lathe clip vision audio mm"
    .split(" "),
);
const anyWord = (words: string) => new RegExp(`(?<![a-z])(${words})`, "i");
/** No key that llama.cpp reads has one of these. */
const TRANSFORM = anyWord(
  "hadamard|walsh|fwht|rotat|quarot|spinquant|permut|codebook|transform(?!er)|incoheren",
);
const OPERATION = anyWord(
  "scal(e|ing)|shift|offset|bias|norm|rope|clamp|softcap|activation|attention|smooth|sign(?!at|ed)|" +
    "zero_point|multipl|factor(?!y)|fold|steer",
);
/** What a publisher's number or switch may be about. */
const DESCRIPTION = anyWord(
  "version|revision|build|date|time|year|created|id\\b|train|epoch|eval|bench|perplexity|score|" +
    "calibrat|imatrix|dataset|source|licen|download|param|file|bytes|bpw|sampl|recommend|generation",
);
/** Keys of other architectures that the loaders of Lathe's families pass over, and their values there. */
const UNREAD: Record<string, number> = {
  "logit_scale": 1,
  "residual_scale": 1,
  "embedding_scale": 1,
  "attention.output_scale": 1,
  "attention.value_scale": 1,
  "attention.clamp_kqv": 0,
  "attention.max_alibi_bias": 0,
  "attn_logit_softcapping": 0,
  "final_logit_softcapping": 0,
};

/** The first key, if any, that changes the arithmetic and that no engine here heeds. */
export function foreignKey(
  architecture: string,
  { metadata, tensors }: Pick<Header, "metadata" | "tensors">,
): string | undefined {
  const names = new Set(tensors.map(({ name }) => name));
  // Gemma 3's loader reads some of them, and its converters state the scales that it has built in.
  const isPlain = architecture !== "gemma3" && loaderOf(architecture);
  const reads = OWN_KEYS[architecture]?.reads ?? [];
  return [...metadata].find(([key, value]) => {
    const [prefix] = key.split(".");
    const items = typeof value === "object" ? value.items ?? [1] : [value];
    if (!items.some(Boolean) || prefix === "tokenizer") return false;
    if (TRANSFORM.test(key)) return true;
    if (prefix === architecture) {
      const own = key.slice(prefix.length + 1);
      return isPlain && !reads.includes(own) && value !== (UNREAD[own] ?? value);
    }
    // A file that was renamed to another architecture may still have the keys of its first.
    if (KNOWN.has(prefix) || metadata.has(`${prefix}.block_count`)) return false;
    if (items.some((item) => names.has(item as string))) return true;
    const isSetting = key.includes(".") && typeof items[0] !== "string";
    return OPERATION.test(key) || (isSetting && !DESCRIPTION.test(key));
  })?.[0];
}

/** A loader that slides no window computes the model only as far as its window reaches. */
export function soundContextTokens(architecture: string, metadata: Header["metadata"]) {
  const [context, window] = ["context_length", "attention.sliding_window"]
    .map((key) => metadata.get(`${architecture}.${key}`));
  const loader = loaderOf(architecture);
  const slides = typeof loader?.windowPeriod === "number" ||
    OWN_KEYS[architecture]?.reads?.includes("attention.sliding_window");
  const isCapped = loader && !slides && Number(window) > 0;
  return isCapped ? Math.min(Number(context), Number(window)) : context;
}

/** Refuses a file that Lathe's engine runs as it is meant, and llama.cpp does not. */
export function requireLlamaCppHeeds(
  { architecture, metadata }: { architecture: string; metadata: ReadonlyMap<string, Value> },
): void {
  const key = `${architecture}.attention.sliding_window_pattern`;
  const [pattern, period] = [metadata.get(key), loaderOf(architecture)?.windowPeriod];
  if (typeof pattern !== "object" || typeof period !== "number" || architecture !== "gemma3") {
    return;
  }
  if (pattern.items?.every((slides, layer) => !slides === ((layer + 1) % period === 0))) return;
  throw new InputError(`llama.cpp passes over the list in ${key}: use Lathe's engine, on the CPU`);
}

function loaderOf(architecture: string) {
  return Object.values(FAMILIES).find(({ gguf }) => gguf.architecture === architecture)?.gguf;
}
