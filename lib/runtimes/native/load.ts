// Loads a GGUF file on Lathe's own engine, or says why that cannot run it.
import { InputError } from "../../base/errors.ts";
import { sum } from "../../math/stats.ts";
import { modelSpec, tensorSpecs } from "../../model/transformer.ts";
import type { Layout } from "../../model/weights.ts";
import { type EngineSettings, type LoadedModel, SETTINGS } from "../engine.ts";
import type { GgufFile } from "../gguf/file.ts";
import { readLayout } from "../gguf/layout.ts";
import { tokenizerIn } from "../llama_cpp/tokenizer.ts";
import { openTriedGguf } from "../llama_cpp/trial.ts";
import { MAX_HEAD_WIDTH, WEIGHT_TYPES } from "./abi.ts";
import { cacheBytes, PagedCache } from "./cache.ts";
import { cacheSize } from "./cache_size.ts";
import { NativeEngine } from "./engine.ts";
import { nativeExecution } from "./execution.ts";
import { type Library, loadLibrary, whyNoKernels } from "./library.ts";
import { planForwardPass } from "./plan.ts";
import { stateShapes, whyNoRecurrence } from "./recurrence.ts";
import { RecurrentState, stateBytes } from "./recurrent_state.ts";
import { cacheOwners } from "./sublayers.ts";
import { WeightLoader } from "./weights.ts";
import { Workspace } from "./workspace.ts";

/** Nothing if the engine can run the file here. The first call compiles the kernels. */
export async function whyNotNative(
  file: GgufFile,
  settings: Partial<EngineSettings> = {},
): Promise<string | undefined> {
  const { layout, reason } = readLayout(file);
  return layout ? await whyNotNativeLayout(layout, settings) : reason;
}

/** The same for a file that may not have been written yet. */
export async function whyNotNativeLayout(
  layout: Layout,
  { gpu_layers = 0 }: Partial<EngineSettings>,
): Promise<string | undefined> {
  if (gpu_layers !== 0) return "it is to run on a GPU";
  const headWidth = Math.max(...cacheOwners(layout.shape).map(({ headWidth }) => headWidth));
  if (headWidth > MAX_HEAD_WIDTH) return `its heads are ${headWidth} wide, over ${MAX_HEAD_WIDTH}`;
  for (const { name, kind } of tensorSpecs(layout.shape)) {
    const type = layout.types[name].name;
    if (!(kind === "vector" || kind === "filter" ? ["F32"] : WEIGHT_TYPES).includes(type)) {
      return `its ${name} is in ${type}`;
    }
  }
  return whyNoRecurrence(layout.shape) ?? await whyNoKernels();
}

/** Takes a GGUF file, or any one of a model's splits. The tokenizer is llama.cpp's. */
export async function loadNative(path: string, settings: EngineSettings): Promise<LoadedModel> {
  await using stack = new AsyncDisposableStack();
  const file = await openTriedGguf(path);
  // llama.cpp reads the vocabulary on a thread of its own, while the weights are repacked.
  const loads = [
    tokenizerIn(file).then((tokenizer) => stack.use(tokenizer)),
    loadNativeEngine(file, settings).then((engine) => stack.use(engine)),
  ] as const;
  await Promise.allSettled(loads);
  const [tokenizer, engine] = await Promise.all(loads);
  const kept = stack.move();
  return { engine, tokenizer, [Symbol.asyncDispose]: () => kept.disposeAsync() };
}

export async function loadNativeEngine(
  file: GgufFile,
  settings: EngineSettings,
  given?: Library,
): Promise<NativeEngine> {
  const [path] = file.paths;
  const fault = SETTINGS.partial().safeParse(settings).error?.issues[0];
  if (fault) throw new InputError(`Lathe's engine cannot take ${fault.path}: ${fault.message}`);
  const reason = await whyNotNative(file, settings);
  const { layout, places } = readLayout(file);
  if (reason || !layout) throw new InputError(`Lathe's engine cannot run ${path}: ${reason}`);

  const { shape } = layout;
  const { threads, sequences = 1 } = settings;
  const library = given ?? await loadLibrary();
  const [heads, states] = [cacheOwners(shape), stateShapes(library, shape)];
  const onDisk = (modelSpec(shape).layerInputs?.table ?? []).map(({ name }) => places.get(name)!);
  const diskBytes = sum(onDisk.map(({ rows, rowBytes }) => rows * rowBytes));
  const types = file.tensors.map(({ type }) => type.name);
  const fixed = { sequences, cache_type: nativeExecution(settings, types).cacheType };
  const size = cacheSize({ ...settings, sequences }, {
    path,
    contextTokens: shape.contextTokens,
    weightBytes: file.bytes - diskBytes + stateBytes(states, sequences),
    cacheBytes: (size) => cacheBytes(library, heads, { ...fixed, ...size }),
  });
  const { context_tokens: contextTokens, cache_tokens: cacheTokens } = size;
  using stack = new DisposableStack();
  const workspace = stack.use(new Workspace(library, threads, settings.prompt_threads));
  const cache = new PagedCache(workspace, heads, { ...fixed, ...size });
  const state = states.length ? new RecurrentState(workspace, cache, states, sequences) : undefined;
  using weights = new WeightLoader(workspace, places);
  const forward = planForwardPass({
    shape,
    places,
    weights,
    workspace,
    cache,
    state,
    contextTokens,
  });
  stack.move();
  const sizes = { vocabSize: shape.vocabSize, contextTokens, cacheTokens, sequences };
  return new NativeEngine(workspace, cache, forward, sizes);
}
