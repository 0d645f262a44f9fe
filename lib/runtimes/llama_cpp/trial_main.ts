// Run by trial.ts as: trial_main.ts shapes|weights SPLIT...
import { CONTEXT_PARAMS } from "./abi.ts";
import { loadModel, openNative, tokenize } from "./native.ts";

function refuse(fault: string): never {
  console.error(`\nerror: ${fault}`);
  Deno.exit(1);
}

const [depth, ...paths] = Deno.args;
const lib = openNative({ logs: true });
const model = await loadModel(lib, paths, depth === "shapes" ? { only: depth } : {}) ??
  Deno.exit(1);
const vocab = lib.llama_model_get_vocab(model);
if (!lib.llama_vocab_type(vocab)) refuse("it has no vocabulary");
// A vocabulary that lacks a byte throws from the tokenizer, past anything that could catch it.
const codePoints = Array.from({ length: 0x800 }, (_, index) => index);
tokenize(lib, vocab, String.fromCodePoint(...codePoints, 0x20ac, 0x4e2d, 0x1f600), false);

const params = CONTEXT_PARAMS.fill(
  { n_ctx: 256, n_batch: 8, n_ubatch: 8, n_threads: 1, n_threads_batch: 1 },
  lib.llama_context_default_params(),
);
const context = await lib.llama_init_from_model(model, params) ?? Deno.exit(1);
if (lib.llama_model_has_encoder(model) || !lib.llama_get_memory(context)) {
  refuse("it is not a decoder-only model that predicts the next token");
}
