// Loads a model that embeds texts, or that ranks pairs of them.
import { InputError } from "../base/errors.ts";
import { encoderTokenizer, type PairFrame } from "../model/encoder_tokenizer.ts";
import { type Encoder, type EncoderSettings, loadEncoder } from "../runtimes/encoder.ts";
import { openWholeGguf } from "../runtimes/gguf/file.ts";
import { type Heads, headsBeside, tokenizerJsonIn } from "../variant/encoder_source.ts";
import { embedderEngine, type EmbedderTarget } from "./target.ts";
import { ggufTokenizer } from "./tokenizer.ts";
import { hasTokenTypes, type Ranking, RANKING_HEADS, usageOf } from "./usage.ts";

const ACTIVATIONS = {
  identity: (x: number) => x,
  relu: (x: number) => Math.max(x, 0),
  sigmoid: (x: number) => 1 / (1 + Math.exp(-x)),
  tanh: Math.tanh,
};

/** A reranker's vector is one value: the score. */
export interface Embedder extends Encoder {
  /** Where the model's own library cuts a text, its frame included. At most `contextTokens`. */
  readTokens: number;
  normalizes: boolean;
  /** The special tokens that go around every text. */
  frame: { before: number[]; after: number[] };
  /** For a reranker. */
  pairFrame?: PairFrame;
  /** Without the frame. */
  tokenize(text: string, options?: { prompted: boolean }): Promise<number[]>;
}

export async function loadEmbedder(
  { model, path }: Pick<EmbedderTarget, "model" | "path">,
  settings: EncoderSettings,
): Promise<Embedder> {
  const file = await openWholeGguf(path);
  const { pooling, normalizes, readTokens = Infinity, prompt, ranking } = usageOf(file)!;
  using stack = new DisposableStack();
  const json = tokenizerJsonIn(file);
  const own = json && encoderTokenizer(json, model);
  const { ids } = own ?? stack.use(await ggufTokenizer(file));
  const [word, inFrame] = [await ids("a"), await ids("a", true)];
  const start = inFrame.indexOf(word[0]);

  const hasTypes = hasTokenTypes(file);
  const pairFrame = ranking &&
    (await own!.pairFrame()).map(({ token, type }) => ({ token, type: hasTypes ? type : 0 }));
  const score = ranking && classifier(headsBeside(file), ranking, path);
  const engine = await embedderEngine({ path }, settings.engine);
  const encoder = stack.use(await loadEncoder(file, pooling, { ...settings, engine }));
  const resources = stack.move();
  return {
    ...encoder,
    ...score && { encode: async (sequences) => (await encoder.encode(sequences)).map(score) },
    readTokens: Math.min(readTokens, encoder.contextTokens),
    normalizes,
    frame: { before: inFrame.slice(0, start), after: inFrame.slice(start + word.length) },
    pairFrame,
    tokenize: (text, { prompted } = { prompted: true }) => ids(prompted ? prompt + text : text),
    [Symbol.dispose]: () => resources.dispose(),
  };
}

function classifier(heads: Heads, ranking: Ranking, path: string) {
  const [hidden, score] = (["hidden", "score"] as const).map((layer) => {
    const [weight, bias] = ["weight", "bias"].map((part) =>
      heads[`${RANKING_HEADS[layer]}.${part}`]?.values
    );
    if (!weight) throw new InputError(`${path} lacks its classifier: keep its folder whole`);
    return (input: Float32Array) =>
      bias.map((sum, row) => {
        for (let i = 0; i < input.length; i++) sum += weight[row * input.length + i] * input[i];
        return ACTIVATIONS[ranking[layer]](sum);
      });
  });
  return (pooled: Float32Array) => score(hidden(pooled));
}
