// Runs an encoder on Lathe's engine. The sequences of a pass lie end to end, with no padding.
import type { EncoderEngine, EncoderOptions, Pooling } from "../encoder_engine.ts";
import { readEncoderLayout } from "../gguf/encoder_file.ts";
import type { GgufFile } from "../gguf/file.ts";
import { MAX_ENCODER_HEAD_WIDTH, WEIGHT_TYPES } from "./abi.ts";
import { planEncoderPass } from "./encoder_plan.ts";
import { loadLibrary, whyNoKernels } from "./library.ts";
import { WeightLoader } from "./weights.ts";
import { Workspace } from "./workspace.ts";

/** Nothing if the engine can run the file here. */
export async function whyNotNativeEncoder(file: GgufFile): Promise<string | undefined> {
  const { shape, reason } = readEncoderLayout(file);
  if (!shape) return reason;
  if (shape.headWidth > MAX_ENCODER_HEAD_WIDTH) {
    return `its heads are ${shape.headWidth} wide, over ${MAX_ENCODER_HEAD_WIDTH}`;
  }
  const foreign = file.tensors.find(({ type }) => !WEIGHT_TYPES.includes(type.name));
  return foreign ? `its ${foreign.name} is in ${foreign.type.name}` : await whyNoKernels();
}

/** Takes a file that `whyNotNativeEncoder` has passed. */
export async function loadNativeEncoder(
  file: GgufFile,
  { threads, pooling, contextTokens }: EncoderOptions,
): Promise<EncoderEngine> {
  const { shape, places } = readEncoderLayout(file);
  const [{ width, vocabSize }, library] = [shape!, await loadLibrary()];
  using stack = new DisposableStack();
  const [workspace, alone] = [threads, 1].map((count) => stack.use(new Workspace(library, count)));
  using weights = new WeightLoader(workspace, places!);
  const room = { threads, alone: alone.pool, mostTokens: contextTokens };
  const forward = planEncoderPass(shape!, weights, workspace, room);
  const resources = stack.move();
  return {
    width,
    vocabSize,
    pass(sequences) {
      if (resources.disposed) throw new Error("The encoder was used after it was closed");
      return forward(sequences).map((states) => pooled(states, width, pooling));
    },
    [Symbol.dispose]: () => resources.dispose(),
  };
}

function pooled(states: Float32Array, width: number, pooling: Pooling): Float32Array {
  if (pooling === "none") return states.slice();
  if (pooling !== "mean") return pooling === "cls" ? states.slice(0, width) : states.slice(-width);
  const mean = new Float32Array(width);
  const share = width / states.length;
  for (let start = 0; start < states.length; start += width) {
    for (let i = 0; i < width; i++) mean[i] += share * states[start + i];
  }
  return mean;
}
