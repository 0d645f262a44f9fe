// Runs an encoder on llama.cpp, or a decoder that was tuned to embed.
import type { Tokenizer } from "../../model/tokenizer.ts";
import { type EncoderEngine, type EncoderOptions, POOLING } from "../encoder_engine.ts";
import type { GgufFile } from "../gguf/file.ts";
import { CONTEXT_PARAMS } from "./abi.ts";
import { Batch } from "./batch.ts";
import { startDecoder } from "./decoder.ts";
import { loadModel, native, threadPool, tokenize } from "./native.ts";
import { tokenizerOf, vocabularyOptions } from "./tokenizer.ts";
import { tryInChild } from "./trial.ts";

/** Every token is of the first type. */
export async function loadLlamaEncoder(
  file: GgufFile,
  { threads, pooling, contextTokens, maxSequences }: EncoderOptions,
): Promise<EncoderEngine> {
  const lib = native();
  using stack = new DisposableStack();
  const model = await loadOrExplain(file);
  stack.defer(() => lib.llama_model_free(model));
  const { pool } = stack.use(threadPool(lib, threads));
  const params = CONTEXT_PARAMS.fill({
    // Attention may look ahead, so a text cannot be split over two passes.
    n_ctx: contextTokens,
    n_batch: contextTokens,
    n_ubatch: contextTokens,
    n_seq_max: Math.min(maxSequences, contextTokens),
    n_threads: threads,
    n_threads_batch: threads,
    pooling_type: POOLING[pooling],
    embeddings: true,
    kv_unified: true,
  }, lib.llama_context_default_params());
  const context = await lib.llama_init_from_model(model, params);
  if (!context) throw new Error(`llama.cpp cannot make a context of ${contextTokens} tokens`);
  stack.defer(() => lib.llama_free(context));
  lib.llama_attach_threadpool(context, pool, pool);
  const decoder = stack.use(startDecoder(context));

  const width = lib.llama_model_n_embd_out(model);
  const [batch, memory] = [new Batch(contextTokens), lib.llama_get_memory(context)];
  const resources = stack.move();
  return {
    width,
    vocabSize: lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(model)),
    async pass(sequences) {
      if (sequences.some(({ types }) => types?.some(Boolean))) {
        throw new RangeError("llama.cpp cannot tell the two texts of a pair apart");
      }
      // Only a model that was a decoder before it was tuned to embed has a cache.
      if (memory) lib.llama_memory_seq_rm(memory, -1, -1, -1);
      const runs = sequences.map(({ tokens }, sequence) => ({
        sequence,
        start: 0,
        tokens,
        logitRows: tokens.length,
      }));
      const status = await decoder.decode(batch.fill(runs));
      if (status !== 0) throw new Error(`llama.cpp failed to encode (status ${status})`);
      let token = 0;
      return runs.map(({ sequence, tokens }) => {
        const rows = pooling === "none"
          ? tokens.map(() => lib.llama_get_embeddings_ith(context, token++))
          : [lib.llama_get_embeddings_seq(context, sequence)];
        const values = new Float32Array(rows.length * width);
        rows.forEach((row, at) =>
          Deno.UnsafePointerView.copyInto(row!, values.subarray(at * width, (at + 1) * width))
        );
        return values;
      });
    },
    [Symbol.dispose]: () => resources.dispose(),
  };
}

/** For a file that has a vocabulary. `framed` adds the special tokens around a text. */
export async function loadVocabulary(
  file: GgufFile,
): Promise<Tokenizer & Disposable & { framed(text: string): number[] }> {
  const lib = native();
  const model = await loadOrExplain(file, "vocabulary");
  const stack = new DisposableStack();
  stack.defer(() => lib.llama_model_free(model));
  return {
    ...stack.use(tokenizerOf(file, model)),
    framed: (text) => tokenize(lib, lib.llama_model_get_vocab(model), text, false, true),
    [Symbol.dispose]: () => stack.dispose(),
  };
}

async function loadOrExplain(file: GgufFile, only?: "vocabulary"): Promise<Deno.PointerObject> {
  const model = await loadModel(native(), file.paths, { ...vocabularyOptions(file), only });
  if (model) return model;
  await tryInChild(file, "weights");
  throw new Error(`llama.cpp cannot load ${file.paths[0]}, most likely for lack of memory`);
}
