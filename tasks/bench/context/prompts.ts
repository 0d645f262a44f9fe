import { defaultText } from "../../../lib/model/corpus.ts";
import { loadGgufTokenizer } from "../../../lib/runtimes/llama_cpp/tokenizer.ts";

export interface Flags {
  promptTokens: number;
  cacheTypes: string[];
  rounds: number;
}

/** Gives a function that cuts one prompt after another from the built-in text. */
export async function promptsOf(path: string): Promise<(tokens: number) => number[]> {
  using tokenizer = await loadGgufTokenizer(path);
  const text = tokenizer.encode(defaultText("evaluation").slice(0, 100_000));
  let next = 0;
  return (length) => Array.from({ length }, () => text[next++ % text.length]);
}
