// Makes a variant of a checkpoint that embeds or ranks.
import { digest } from "../base/files.ts";
import { note } from "../base/progress.ts";
import { formatPercent } from "../base/units.ts";
import { findEncoderConfig } from "../model/encoder_checkpoint.ts";
import { encoderTokenizer } from "../model/encoder_tokenizer.ts";
import { loadEncoder } from "../runtimes/encoder.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { FORMATS } from "../runtimes/registry.ts";
import { cachedVariant } from "../variant/cache.ts";
import { encoderPrecision, writeEncoder } from "../variant/encoder_source.ts";
import type { Variant } from "../variant/variant.ts";
import { openSentenceTransformer, type SentenceTransformer } from "./sentence_transformers.ts";
import { usageMetadata } from "./usage.ts";

/** Raise it when the same checkpoint would give another file. */
const VERSION = 2;
/** Of the cosine to the exact vectors. */
const MOST_DEFAULT_LOSS = 0.005;
/** The shortest texts lose the most. */
const CHECKED_TEXTS = [
  ...["Yes", "no", "ok", "?", "1"],
  "How do I reset my password?",
  "Invoice #4471 (2019-03-08): 3 × M8 bolts, €12.40",
  "for (int i = 0; i < n; i++) total += a[i];",
  "Die Drehbank steht in der Werkstatt. Токарный станок стоит в цеху. 旋盤は工場にあります。",
  "The river rose overnight, and by morning the lower fields were under water. The farmers " +
  "moved their sheep to the hill, and waited three days for the road to open again.",
];

/**
 * By default an embedder takes 8 bits, unless that turns its vectors too far. A reranker's scores
 * have no such slack, so it stays exact.
 */
export async function compileEmbedder(model: string, precision?: string): Promise<Variant> {
  const asked = precision && encoderPrecision(precision);
  const source = await open(model);
  const { checkpoint, usage, tokenizerJson } = source;
  const chosen = asked || (usage.ranking && "f32");
  const key = digest(
    VERSION,
    checkpoint.model,
    checkpoint.fingerprint,
    usage,
    tokenizerJson,
    chosen,
  );
  return await cachedVariant(key, async (folder) => {
    const written = await write(folder, source, chosen);
    const loss = chosen ? 0 : await lossOf(FORMATS.gguf.pathIn(folder), source);
    if (loss <= MOST_DEFAULT_LOSS) return written;
    note(`Using f16 for ${checkpoint.model}, since 8 bits lose ${formatPercent(loss)} of cosine`);
    return await write(folder, source, "f16");
  });
}

/** One less the least cosine between a variant's vectors and the exact ones, on a few texts. */
export async function embeddingLoss({ model, path, precision }: Variant): Promise<number> {
  return precision === "f32" ? 0 : await lossOf(path, await open(model));
}

async function open(model: string): Promise<SentenceTransformer> {
  return await openSentenceTransformer(model, (await findEncoderConfig(model))!);
}

function write(folder: string, source: SentenceTransformer, precision?: string) {
  const { checkpoint: encoder, usage, tokenizerJson, heads } = source;
  const parts = { model: encoder.model, encoder, tokenizerJson, heads, precision };
  return writeEncoder(folder, { ...parts, metadata: usageMetadata(usage) });
}

async function lossOf(path: string, source: SentenceTransformer): Promise<number> {
  const { checkpoint: { model, shape }, usage, tokenizerJson } = source;
  const { ids } = encoderTokenizer(tokenizerJson, model);
  const sequences = await Promise.all(CHECKED_TEXTS.map(async (text) => (
    { tokens: (await ids(usage.prompt + text, true)).slice(0, shape.positions) }
  )));
  const vectorsOf = async (file: string) => {
    using encoder = await loadEncoder(openGguf(file), usage.pooling, { threads: 1 });
    return await encoder.encode(sequences);
  };
  const scratch = await Deno.makeTempDir({ prefix: "lathe-" });
  try {
    await write(scratch, source, "f32");
    const exact = await vectorsOf(FORMATS.gguf.pathIn(scratch));
    return 1 - Math.min(...(await vectorsOf(path)).map((each, at) => cosine(each, exact[at])));
  } finally {
    await Deno.remove(scratch, { recursive: true });
  }
}

export function cosine(a: ArrayLike<number>, b: ArrayLike<number>): number {
  const [x, y] = [Array.from(a), Array.from(b)];
  return x.reduce((sum, value, i) => sum + value * y[i], 0) / Math.hypot(...x) / Math.hypot(...y);
}
