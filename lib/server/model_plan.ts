// How one target is to be served: its variant, its draft, its slots and its settings.
import { optionsIn } from "../base/options.ts";
import { warn } from "../base/progress.ts";
import { embedderEngine, type EmbedderTarget, findEmbedder } from "../embed/target.ts";
import { promptThreads, usableThreads } from "../host/limits.ts";
import type { Outcome } from "../optimize/result.ts";
import { keptSettings, type Serving, slotsOf } from "../optimize/serving.ts";
import { type Target, targetName } from "../optimize/target.ts";
import { encoderEngineFor } from "../runtimes/encoder.ts";
import { DEFAULT_CONTEXT_TOKENS, type EngineSettings, SETTINGS } from "../runtimes/engine.ts";
import { openGguf } from "../runtimes/gguf/file.ts";
import { engineOf } from "../runtimes/registry.ts";
import { withDevice } from "../variant/device.ts";
import { exportedDraft, resolveDraft } from "../variant/draft.ts";
import { resolveTarget } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";
import type { Log } from "./app.ts";
import { namesOf } from "./pool/names.ts";
import { type DeviceListener, inOwnProcess } from "./pool/process_host.ts";
import type { Deployment, ModelKind } from "./pool/served_model.ts";

const TAKE_NO_MEMORY = ["prompt_threads", "cache_tokens"];

/** What the user asks of every model. It overrides the defaults, and a choice's own settings. */
export interface ModelOptions {
  slots?: number;
  /** Without `slots`, there are at least this many. */
  concurrency?: number;
  settings?: Partial<EngineSettings>;
  speculate?: boolean;
  /** A smaller model to guess ahead. Default: the choice's, or one that was exported with a target. */
  draft?: string;
  /** The server has a limit on memory of its own. */
  memoryLimited?: boolean;
  log?: Log;
}

export interface ModelPlan {
  kind: ModelKind;
  target: Target;
  source: Variant | EmbedderTarget;
  slots: number;
  /** Those that the user gave. */
  threads?: number;
  /** Sets the size of its cache, where models share a limit on memory. */
  limit(size: Partial<EngineSettings>): void;
  /** Starts as planned, or else with other threads or another variant of the choice's frontier. */
  deploy(threads?: number, other?: Outcome): Promise<Deployment>;
}

export async function planModel(
  target: Target,
  options: ModelOptions,
  isAlone: boolean,
): Promise<ModelPlan> {
  const { name, serving, result } = target;
  const flags = optionsIn(SETTINGS.shape, options.settings ?? {});
  const memoryLimited = options.memoryLimited || serving?.memory_limited;
  const { slots } = slotsOf(serving, options);
  const { sequences } = slotsOf({ memory_limited: memoryLimited }, { slots });
  const limit = (size: Partial<EngineSettings>) => void Object.assign(flags, size);
  const embedder = await findEmbedder(name);
  if (embedder) {
    const deploy = () => deployEmbedder(embedder, flags);
    return { kind: embedder.kind, target, source: embedder, slots, limit, deploy };
  }

  const source = await resolveTarget(name, flags);
  const speculate = serving?.speculation === false && !options.draft ? false : options.speculate;
  const draftName = options.draft
    ? await targetName(options.draft)
    : result?.draft?.path ?? exportedDraft(source);
  const draft = draftName && speculate !== false ? await resolveDraft(draftName) : undefined;
  if (serving?.memory_limited) {
    const fault = whyMemoryMayGrow(serving, { ...options, slots, settings: flags }, isAlone);
    if (fault) {
      warn(`${source.model} was chosen under --max-memory, and may now take more: ${fault}`);
    }
  }

  const deploy = async (threads?: number, other?: Outcome): Promise<Deployment> => {
    const variant = other ? await resolveTarget(other.path!) : source;
    // Under a limit on memory, only the choice's settings were measured.
    const kept = other && !memoryLimited ? other : serving;
    const asked = {
      threads: usableThreads(),
      // A count that was given or chosen holds for prompts too.
      ...!(kept || flags.threads || threads) && { prompt_threads: promptThreads() },
      ...kept && servedSettings({ ...kept, memory_limited: serving?.memory_limited }),
      ...flags,
      ...threads && { threads },
      sequences,
    };
    if (variant.task?.kind === "encoder") return await deployTrainedEncoder(variant, asked, slots);
    const settings = await withDevice(variant, asked);
    const { runtime, precision, prune } = variant;
    const ownDraft = variant.model === source.model ? draft : undefined;
    const details = {
      runtime,
      engine: engineOf(runtime, settings),
      precision,
      prune,
      threads: settings.threads,
      draft: ownDraft && namesOf([ownDraft])[0],
    };
    const device = deviceListener(namesOf([variant])[0], details, options.log);
    const spec = { variant, draft: ownDraft, settings, slots, speculate, memoryLimited };
    return { launch: inOwnProcess(spec, device), details };
  };
  return { kind: "language", target, source, slots, threads: flags.threads, limit, deploy };
}

/** A choice is measured with the usual context. Only a limit on memory holds its server to that. */
export function servedSettings(
  kept: Pick<Serving, "runtime" | "settings"> & { memory_limited?: boolean },
): EngineSettings {
  const { context_tokens, ...others } = keptSettings(kept);
  const isFree = !kept.memory_limited && context_tokens === DEFAULT_CONTEXT_TOKENS;
  return isFree ? others : { ...others, context_tokens };
}

/** Keeps `details` true, and says where the model runs. */
function deviceListener(model: string, details: Deployment["details"], log?: Log): DeviceListener {
  const planned = details.engine;
  return {
    placed(gpu) {
      if (!gpu) return;
      Object.assign(details, { engine: planned, gpu });
      log?.("gpu", { model, gpu });
    },
    fellBack({ cause, engine }) {
      if (engine) Object.assign(details, { engine, gpu: undefined });
      if (log) log("gpu_failed", { model, cause, on_cpu: engine ? "model" : "draft" });
      else warn(`${cause}. Going on with the CPU`);
    },
  };
}

function whyMemoryMayGrow(
  serving: Serving,
  { slots = 0, settings = {}, draft }: ModelOptions,
  isAlone: boolean,
): string | undefined {
  const { threads: _, context_tokens = 0, ...others } = settings;
  const kept: Record<string, unknown> = serving.settings;
  const [changed] = Object.entries(others)
    .find(([name, value]) => value !== kept[name] && !TAKE_NO_MEMORY.includes(name)) ?? [];
  if (!isAlone) return "other models are served beside it";
  if (draft) return "it has another draft";
  if (changed) return `it was measured with another ${changed}`;
  if (slots > serving.concurrency || context_tokens > serving.settings.context_tokens) {
    return `it was measured with --slots ${serving.concurrency} --context-tokens ${serving.settings.context_tokens}`;
  }
}

async function deployTrainedEncoder(
  variant: Variant,
  { threads, engine: asked }: EngineSettings,
  slots: number,
): Promise<Deployment> {
  const { runtime, precision, prune, path } = variant;
  const engine = await encoderEngineFor(openGguf(path), asked);
  return {
    launch: inOwnProcess({ variant, settings: { threads, engine }, slots }),
    details: { runtime, engine, precision, prune, threads },
  };
}

async function deployEmbedder(
  target: EmbedderTarget,
  flags: Partial<EngineSettings>,
): Promise<Deployment> {
  const { threads = usableThreads(), context_tokens } = flags;
  const engine = await embedderEngine(target, flags.engine);
  return {
    launch: inOwnProcess({ target, settings: { threads, context_tokens, engine } }),
    details: {
      runtime: target.runtime,
      engine,
      precision: target.precision,
      prune: 0,
      threads,
    },
  };
}
