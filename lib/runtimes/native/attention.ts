// Causal attention as an operation over the rows of a pass.
import { struct } from "../../base/c_struct.ts";
import { MAX_HEAD_WIDTH, MAX_SIDE, PASS_TOKENS } from "./abi.ts";
import type { LayerCache } from "./cache.ts";
import { check, isCount } from "./matrix.ts";
import { type Norm, normStruct, type Operation, operation } from "./operations.ts";
import type { Workspace } from "./workspace.ts";

const SPAN_TOKENS = 256;
/** A pass of more tokens than this has enough jobs without sharing out its spans. */
const SHARED_TOKENS = 8;
const MOST_PARTIAL_FLOATS = 2 ** 22;

const ATTENTION = struct({
  heads: "i64",
  kv_heads: "i64",
  head_width: "i64",
  window_tokens: "i64",
  score_scale: "f32",
  reads_only: "u8",
  query_norm: "pointer",
  key_norm: "pointer",
  value_norm: "pointer",
  rotated_pairs: "i64",
  cosines: "pointer",
  sines: "pointer",
  cache: "pointer",
  cache_type: "i64",
  page_bytes: "i64",
  sequence_pages: "i64",
  positions: "pointer",
  sequences: "pointer",
  pages: "pointer",
  partials: "pointer",
  partial_floats: "i64",
});

export interface AttentionOptions {
  heads: number;
  scale: number;
  /** The queries', the keys' and the values', as far as there are any. */
  headNorms: Norm[];
  /** Each `[PASS_TOKENS, pairs]`. The caller fills them before each pass. */
  rotation?: { cos: Float32Array; sin: Float32Array };
  /** The cache is an earlier layer's, and the input has only queries. */
  readsOnly?: boolean;
}

/** Its input is the queries, keys and values of the cache's current pass. */
export function attention(
  workspace: Workspace,
  cache: LayerCache,
  { heads, scale, headNorms, rotation, readsOnly = false }: AttentionOptions,
): Operation {
  const { kvHeads, headWidth, windowTokens = MAX_SIDE, contextTokens } = cache;
  const pairs = (rotation?.cos.length ?? 0) / PASS_TOKENS;
  check(isCount(headWidth, MAX_HEAD_WIDTH), `heads of width ${headWidth}`);
  check(isCount(heads / kvHeads, MAX_SIDE), `${heads} heads on ${kvHeads} key-value heads`);
  check(headNorms.every(({ weight }) => weight.length === headWidth), "norms of another width");
  const rotates = isCount(pairs, headWidth / 2) && rotation?.sin.length === rotation?.cos.length;
  check(!rotation || rotates, `${pairs} rotated pairs in a head of ${headWidth}`);
  const [queryNorm, keyNorm, valueNorm] = headNorms.map((norm) => normStruct(workspace, norm));
  const partials = SHARED_TOKENS * heads * Math.ceil(contextTokens / SPAN_TOKENS);
  const partialFloats = Math.min(
    MOST_PARTIAL_FLOATS,
    partials * workspace.library.partial_floats(headWidth),
  );
  const filled = ATTENTION.fill({
    heads,
    kv_heads: kvHeads,
    head_width: headWidth,
    window_tokens: Math.min(windowTokens, MAX_SIDE),
    score_scale: scale,
    reads_only: readsOnly,
    query_norm: workspace.hold(queryNorm),
    key_norm: workspace.hold(keyNorm),
    value_norm: workspace.hold(valueNorm),
    rotated_pairs: pairs,
    cosines: workspace.hold(rotation?.cos),
    sines: workspace.hold(rotation?.sin),
    partials: workspace.scratch(4 * partialFloats),
    partial_floats: partialFloats,
    ...cache.fields,
  });
  const inputHeads = readsOnly ? heads : heads + 2 * kvHeads;
  return operation(workspace, "attend", filled, inputHeads * headWidth, heads * headWidth);
}
