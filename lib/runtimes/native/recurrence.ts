// A gated delta rule or a short convolution, as an operation over the rows of a pass.
import { struct } from "../../base/c_struct.ts";
import { transpose } from "../../math/matrix.ts";
import { sum } from "../../math/stats.ts";
import type { Recurrent, TensorSpec } from "../../model/block.ts";
import { modelSpec, type Shape } from "../../model/transformer.ts";
import { alignUp } from "../gguf/header.ts";
import type { Library } from "./paths.ts";
import { check } from "./matrix.ts";
import { type Norm, normStruct, type Operation } from "./operations.ts";
import type { RecurrentState, StateShape } from "./recurrent_state.ts";
import type { Workspace } from "./workspace.ts";

const MAX_TAPS = 8;
const MAX_DELTA_WIDTH = 256;
const LINE_FLOATS = 16;

const RECURRENCE = struct({
  channels: "i64",
  taps: "i64",
  filter: "pointer",
  key_heads: "i64",
  value_heads: "i64",
  head_width: "i64",
  decay_rates: "pointer",
  step_bias: "pointer",
  head_norm: "pointer",
  states: "pointer",
  state_floats: "i64",
  logs: "pointer",
  input_width: "i64",
  runs: "pointer",
});

export function recurrentSublayers(shape: Shape): Recurrent[] {
  return modelSpec(shape).sublayers.filter((sublayer) => "filter" in sublayer);
}

export function whyNoRecurrence({ recurrence }: Shape): string | undefined {
  const [taps, width] = [recurrence?.taps ?? 0, recurrence?.delta?.headWidth ?? 0];
  if (taps > MAX_TAPS) return `its convolutions take ${taps} tokens, over ${MAX_TAPS}`;
  if (width > MAX_DELTA_WIDTH) return `its states are ${width} wide, over ${MAX_DELTA_WIDTH}`;
}

export function stateShapes(library: Library, shape: Shape): StateShape[] {
  return recurrentSublayers(shape).map((sublayer) => {
    const [channels, taps] = sublayer.filter.dims;
    const matrices = sublayer.kind === "delta"
      ? sublayer.valueHeads * library.delta_matrix_floats(sublayer.headWidth)
      : 0;
    return {
      stateFloats: alignUp((taps - 1) * channels + matrices, LINE_FLOATS),
      inputWidth: sum(sublayer.inputs.map(({ weight }) => weight.dims[0])),
    };
  });
}

/** Of the `index`th recurrent sublayer. Its input is what the sublayer's inputs give, side by side. */
export function recurrence(
  workspace: Workspace,
  [state, index]: [RecurrentState, number],
  sublayer: Recurrent,
  read: (spec: TensorSpec) => Float32Array,
  headNorm?: Norm,
): Operation {
  const [channels, taps] = sublayer.filter.dims;
  const fields = state.fields[index];
  const filled = RECURRENCE.fill({
    channels,
    taps,
    filter: workspace.hold(transpose(read(sublayer.filter), channels, taps)),
    ...sublayer.kind === "delta" && {
      key_heads: sublayer.keyHeads,
      value_heads: sublayer.valueHeads,
      head_width: sublayer.headWidth,
      decay_rates: workspace.hold(read(sublayer.decayRates)),
      step_bias: workspace.hold(read(sublayer.stepBias)),
      head_norm: workspace.hold(normStruct(workspace, headNorm!)),
    },
    ...fields,
  });
  const pointer = workspace.hold(filled);
  return (input, output, tokens) => {
    const room = Math.min(
      input.length / Number(fields.input_width),
      output.length / sublayer.hiddenWidth,
    );
    if (room < tokens) check(false, `${tokens} tokens, with room for ${room}`);
    workspace.library.recur(workspace.pool, pointer, input, output);
    state.log(index, input);
  };
}
