// Runs an embedding model's GGUF file: tokens in, and a pooled vector out for each sequence.
import type { Tokenizer } from "../../model/tokenizer.ts";
import type { GgufFile } from "../gguf/file.ts";
import { CONTEXT_PARAMS } from "./abi.ts";
import { Batch } from "./batch.ts";
import { startDecoder } from "./decoder.ts";
import { loadModel, native, threadPool, tokenize } from "./native.ts";
import { tokenizerOf, vocabularyOptions } from "./tokenizer.ts";
import { tryInChild } from "./trial.ts";

/** `enum llama_pooling_type`, as far as it gives a vector. */
export const POOLING = { mean: 1, cls: 2, lasttoken: 3 };
export const MAX_BATCH_SEQUENCES = 64;

export interface Encoder extends Disposable {
  width: number;
  vocabSize: number;
  /** For a file that has a vocabulary. `framed` adds the special tokens around a text. */
  tokenizer(): Tokenizer & { framed(text: string): number[] };
  /** One pass over sequences that have at most `contextTokens` between them. One call at a time. */
  encode(sequences: readonly (readonly number[])[]): Promise<Float32Array[]>;
}

export async function loadEncoder(
  file: GgufFile,
  { threads, contextTokens }: { threads: number; contextTokens: number },
): Promise<Encoder> {
  const lib = native();
  using stack = new DisposableStack();
  const model = await loadModel(lib, file.paths, vocabularyOptions(file));
  if (!model) {
    await tryInChild(file, "weights");
    throw new Error(`llama.cpp cannot load ${file.paths[0]}, most likely for lack of memory`);
  }
  stack.defer(() => lib.llama_model_free(model));
  const { pool } = stack.use(threadPool(lib, threads));
  const params = CONTEXT_PARAMS.fill({
    // Attention may look ahead, so a text cannot be split over two passes.
    n_ctx: contextTokens,
    n_batch: contextTokens,
    n_ubatch: contextTokens,
    n_seq_max: Math.min(MAX_BATCH_SEQUENCES, contextTokens),
    n_threads: threads,
    n_threads_batch: threads,
    pooling_type: file.number("pooling_type") || POOLING.mean,
    embeddings: true,
    kv_unified: true,
  }, lib.llama_context_default_params());
  const context = await lib.llama_init_from_model(model, params);
  if (!context) throw new Error(`llama.cpp cannot make a context of ${contextTokens} tokens`);
  stack.defer(() => lib.llama_free(context));
  lib.llama_attach_threadpool(context, pool, pool);
  const decoder = stack.use(startDecoder(context));

  const [width, vocab] = [lib.llama_model_n_embd_out(model), lib.llama_model_get_vocab(model)];
  const [batch, memory] = [new Batch(contextTokens), lib.llama_get_memory(context)];
  const resources = stack.move();
  return {
    width,
    vocabSize: lib.llama_vocab_n_tokens(vocab),
    tokenizer() {
      const own = resources.use(tokenizerOf(file, model));
      return { ...own, framed: (text) => tokenize(lib, vocab, text, false, true) };
    },
    async encode(sequences) {
      // Only a model that was a decoder before it was tuned to embed has a cache.
      if (memory) lib.llama_memory_seq_rm(memory, -1, -1, -1);
      const runs = sequences.map((tokens, sequence) => ({
        sequence,
        start: 0,
        tokens,
        logitRows: tokens.length,
      }));
      const status = await decoder.decode(batch.fill(runs));
      if (status !== 0) throw new Error(`llama.cpp failed to encode (status ${status})`);
      return runs.map(({ sequence }) => {
        const vector = new Float32Array(width);
        Deno.UnsafePointerView.copyInto(lib.llama_get_embeddings_seq(context, sequence)!, vector);
        return vector;
      });
    },
    [Symbol.dispose]: () => resources.dispose(),
  };
}
