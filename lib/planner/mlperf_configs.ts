// What a CPU's costs need of MLPerf's models, whose own configs are gated. The sources are those
// of data/gpu/models.csv. The last four are of families that Lathe does not compile.
function llama(width: number, mlp: number, layers: number, vocabulary: number, context: number) {
  return {
    model_type: "llama",
    hidden_size: width,
    intermediate_size: mlp,
    num_hidden_layers: layers,
    num_attention_heads: width / 128,
    num_key_value_heads: 8,
    vocab_size: vocabulary,
    max_position_embeddings: context,
    tie_word_embeddings: false,
  };
}

export const MLPERF_CONFIGS: Record<string, object> = {
  "llama2-70b": llama(8192, 28672, 80, 32000, 4096),
  "llama3.1-8b": llama(4096, 14336, 32, 128256, 131072),
  "llama3.1-405b": llama(16384, 53248, 126, 128256, 131072),
  gptj: { model_type: "gptj" },
  "mixtral-8x7b": { model_type: "mixtral" },
  "deepseek-r1": { model_type: "deepseek_v3" },
  "gpt-oss-120b": { model_type: "gpt_oss" },
};
