// Fields that clients send, which were meant for another server or another route.

/** Other names for our fields. Our own name wins if both are given. */
export const ALIASES = new Map(Object.entries({
  repeat_penalty: "repetition_penalty",
  n_predict: "max_tokens",
  max_completion_tokens: "max_tokens",
  max_new_tokens: "max_tokens",
  min_new_tokens: "min_tokens",
  stop_sequences: "stop",
  random_seed: "seed",
}));

/** Fields that change an answer, each with the values at which it does not, besides null. */
export const NEUTRAL_VALUES = new Map<string, unknown[]>(Object.entries({
  // OpenAI's, and those of Lathe's other routes.
  audio: [],
  best_of: [1],
  context_management: [[]],
  echo: [false],
  format: ["", "raw"],
  function_call: ["none"],
  functions: [[]],
  input: [],
  instructions: [""],
  logprobs: [false, []],
  messages: [],
  modalities: [["text"]],
  n: [1],
  prompt: [],
  response_format: [{ type: "text" }],
  schema: [],
  stream: [false],
  suffix: [""],
  system: [""],
  text: [],
  tool_calls: [[]],
  tool_choice: ["auto", "none"],
  tools: [[]],
  top_logprobs: [0],
  web_search_options: [],
  // llama-server's and OpenRouter's.
  dry_multiplier: [0],
  dynatemp_range: [0],
  json_schema: [],
  lora: [[]],
  min_keep: [0, 1],
  mirostat: [0],
  mirostat_mode: [0],
  n_indent: [0],
  n_probs: [0],
  penalize_nl: [true],
  plugins: [[]],
  reasoning_format: ["auto", "deepseek"],
  include_reasoning: [true],
  tfs_z: [1],
  top_a: [0],
  top_n_sigma: [-1, 0],
  typical_p: [1],
  xtc_probability: [0],
  // vLLM's and Transformers'.
  add_generation_prompt: [true],
  add_special_tokens: [],
  bad_words: [[]],
  continue_final_message: [false],
  do_sample: [true],
  documents: [[]],
  early_stopping: [false],
  guided_json: [],
  include_stop_str_in_output: [false],
  length_penalty: [1],
  num_beams: [1],
  skip_special_tokens: [true],
  spaces_between_special_tokens: [true],
  stop_token_ids: [[]],
  use_beam_search: [false],
  // Anthropic's.
  container: [],
  mcp_servers: [[]],
  resumption: [],
  thread: [],
  // Ollama's, Mistral's and Moonshot's.
  _debug_render_only: [false],
  context: [[]],
  images: [[]],
  partial: [false],
  prefix: [false],
  raw: [false],
  safe_prompt: [false],
  template: [""],
}));

/** Any other field with one of these words in its name is taken to change the answer too. */
export const TELLING_WORDS = new Set(
  `adapter adapters args arguments attachments ban banned beam beams bias body budget config
  constraint constraints content context ctx cutoff decoding ebnf effort eos file files format gbnf
  grammar guidance guided image images instruction json kwargs length logit logits logprobs lora max
  min mirostat ngram normalize options outputs parameters params penalty pooling predict prefill
  prefix prompt reasoning regex repeat repetition required sample sampler samplers sampling schema
  search seed smoothing stop strict structured suffix system temp temperature template tfs think
  thinking token tokens tool tools top truncate typical video words`.split(/\s+/),
);

/** In spite of their words: hints about cost or transport, and the knobs of a sampler that is off. */
export const HARMLESS =
  /^(prompt_cache_\w+|stream_options|max_(retries|tool_calls)|(dry|xtc|dynatemp|mirostat)_\w+|encrypted_content|timings_per_token|tool_ids|provider_specific_fields|parsed_arguments)$/;
