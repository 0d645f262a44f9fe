// Lays out a forward pass from the description of a model's blocks.
import type { Sublayer } from "../../model/block.ts";
import { modelSpec } from "../../model/transformer.ts";
import type { SequenceState } from "./cache.ts";
import { NativeDraftHead } from "./draft_head.ts";
import { CUT_LOGIT, Head } from "./head.ts";
import { planLayerInputs } from "./layer_inputs.ts";
import type { Matrix } from "./matrix.ts";
import type { Rows } from "./operations.ts";
import { type Parts, Sublayers } from "./sublayers.ts";

/**
 * Runs tokens that have been appended to the cache. Gives what the head reads for each of `wanted`,
 * which are places among the tokens, in rising order.
 */
export interface ForwardPass {
  run(tokens: readonly number[], wanted: readonly number[]): Rows;
  head: Head;
  /** Turns what the head gave into the model's logits, in place. */
  cap?(logits: Rows): void;
  /** What layers remember beside the cache. */
  state?: SequenceState;
  draftHead?: NativeDraftHead;
}

/** Whether later tokens see what it computes. */
function remembers(sublayer: Sublayer): boolean {
  return sublayer.kind === "attention" ? sublayer.cacheOf === undefined : sublayer.kind !== "mlp";
}

export function planForwardPass(parts: Parts): ForwardPass {
  const { shape, shape: { width }, weights, workspace, cache, state } = parts;
  const spec = modelSpec(shape);
  const sublayers = new Sublayers(parts);
  const { residual, layerInputs } = sublayers;
  const [hidden, looked] = [sublayers.rows(width), new Float32Array(width)];

  const embedding = weights.matrix(spec.embedding);
  const positions = spec.positions && weights.matrix(spec.positions);
  const fillLayerInputs = spec.layerInputs && planLayerInputs(parts, spec.layerInputs);
  const early = spec.sublayers.map((sublayer) => sublayers.plan(sublayer));
  const outputNorm = sublayers.norm(spec.outputNorm);
  const table = shape.tiedHead ? embedding : weights.matrix(spec.head);
  const head = new Head(workspace, table);
  const { logitCap } = shape;
  const cap = (logits: Rows) =>
    workspace.library.cap_logits(logits, logits.length, logitCap!, CUT_LOGIT);
  const draftHead = spec.draftHead && new NativeDraftHead(parts, sublayers, embedding);
  // No other token sees these, so only those that need logits go through them.
  const late = early.splice(spec.sublayers.findLastIndex(remembers) + 1);
  const attendsLate = shape.layers.some(({ cacheOf }) => cacheOf !== undefined);

  function addRow(table: Matrix, row: number, scale: number, token: number): void {
    table.readRow(row, looked);
    for (let i = 0; i < width; i++) residual[token * width + i] += scale * looked[i];
  }

  function run(tokens: readonly number[], wanted: readonly number[]): Rows {
    const narrow = (rows: Rows, width: number) =>
      wanted.forEach((from, to) => rows.copyWithin(to * width, from * width, (from + 1) * width));
    residual.fill(0, 0, tokens.length * width);
    tokens.forEach((id, token) => {
      addRow(embedding, id, spec.embeddingScale, token);
      if (positions) addRow(positions, cache.positions[token], 1, token);
    });
    fillLayerInputs?.(tokens, residual, layerInputs!);
    sublayers.rotate(tokens.length);
    state?.beginPass(tokens.length, wanted);
    for (const run of early) run(tokens.length);
    // A draft head reads every token's last state.
    const count = draftHead ? tokens.length : wanted.length;
    if (!count) return hidden;
    if (count < tokens.length) {
      narrow(residual, width);
      if (layerInputs) narrow(layerInputs, spec.layerInputs!.projection.dims[0]);
      if (attendsLate) {
        cache.narrow(wanted);
        sublayers.rotate(count);
      }
    }
    for (const run of late) run(count);
    outputNorm(residual, hidden, count);
    if (draftHead) {
      draftHead.follow(tokens, hidden);
      narrow(hidden, width);
    }
    return hidden;
  }
  return { run, head, cap: logitCap ? cap : undefined, state, draftHead };
}
