// What each type of cache costs in quality: its divergence from an f32 cache.
import { usableThreads } from "../../../lib/host/limits.ts";
import { matrix } from "../../../lib/math/matrix.ts";
import { klDivergences } from "../../../lib/math/softmax.ts";
import { mean } from "../../../lib/math/stats.ts";
import { rounded } from "../../../lib/measure/footprint.ts";
import { prefill } from "../../../lib/runtimes/engine.ts";
import { openGguf } from "../../../lib/runtimes/gguf/file.ts";
import { loadNativeEngine } from "../../../lib/runtimes/native/load.ts";
import { promptsOf } from "./prompts.ts";

const CONTEXT_TOKENS = 1024;
const SCORED_TOKENS = 256;

export async function cacheLossRows(path: string) {
  const prompts = await promptsOf(path);
  const [context, tokens] = [prompts(CONTEXT_TOKENS), prompts(SCORED_TOKENS)];
  const logitsWith = async (cache_type: "f32" | "f16" | "q8_0") => {
    const settings = { threads: usableThreads(), cache_type };
    await using engine = await loadNativeEngine(openGguf(path), settings);
    await prefill(engine, 0, context);
    const [rows] = await engine.step([{ sequence: 0, tokens, logits: "all" }]);
    return matrix(SCORED_TOKENS, engine.vocabSize, rows.slice());
  };
  const exact = await logitsWith("f32");
  const rows = [];
  for (const cache_type of ["f16", "q8_0"] as const) {
    const kls = klDivergences(exact.values.slice(), await logitsWith(cache_type));
    rows.push({ cache_type, context_tokens: CONTEXT_TOKENS, kl_nats: rounded(mean([...kls]), 3) });
  }
  return rows;
}
