// The local models as the pool's store: how large each may be, and how it is started.
import { existsSync, statSync } from "node:fs";
import { RequestChannel } from "../base/channel.ts";
import { InputError } from "../base/errors.ts";
import { formatBytesApart } from "../base/units.ts";
import { usableMemoryBytes } from "../host/limits.ts";
import { sum } from "../math/stats.ts";
import { checkOnce } from "../model/file_hash.ts";
import { slotsOf } from "../optimize/serving.ts";
import { findTarget, type Target } from "../optimize/target.ts";
import { DEFAULT_CONTEXT_TOKENS, type EngineSettings, MAX_TOKENS } from "../runtimes/engine.ts";
import { factsOf } from "../store/facts.ts";
import { type LocalModel, localModels } from "../store/local_models.ts";
import { withDevice } from "../variant/device.ts";
import { exportedDraft } from "../variant/draft.ts";
import { isVariantPath, type Variant } from "../variant/variant.ts";
import { type ModelOptions, type ModelPlan, planModel, servedSettings } from "./model_plan.ts";
import {
  memoryNeed,
  pooled,
  SERVER_BYTES,
  sharesPool,
  type Size,
  sizeWithin,
} from "./pool/memory_need.ts";
import type { ModelStore, OnDemand, Prepared } from "./pool/pool.ts";
import type { PrepareRequest } from "./pool/prepare_process.ts";
import { startEngineProcess } from "./pool/process_host.ts";
import { type Deployment, ServedModel } from "./pool/served_model.ts";
import type { ServeOptions } from "./serve.ts";

/** A smaller file is read through sooner than a process starts. */
const LARGE_BYTES = 64 * 2 ** 20;
/** With no `--max-memory`, the rest is left to the system and other programs. */
const USUAL_MEMORY_SHARE = 0.8;

type Options = ModelOptions & Pick<ServeOptions, "onDemand"> & { maxQueue: number };

/** Sets aside the memory of the server and of the models that it starts with. */
export async function shareMemory(
  plans: readonly ModelPlan[],
  options: Options,
): Promise<{ onDemand: OnDemand; pinnedBytes: number[] }> {
  const { maxQueue, memoryLimited } = options;
  const { idleMs, maxMemoryBytes = USUAL_MEMORY_SHARE * usableMemoryBytes() } = options.onDemand!;
  const limitBytes = maxMemoryBytes - SERVER_BYTES;
  const pinnedBytes = await Promise.all(plans.map(async (plan) => {
    const need = await needOf(plan.source.path, plan.target, options);
    const size = need.pool(usualSize(plan.target, options), limitBytes / plans.length);
    if (plan.kind === "language") plan.limit(settingsFor(size));
    return need.bytesOf(size);
  }));
  if (sum(pinnedBytes) > limitBytes) {
    const [needed, limit] = formatBytesApart(SERVER_BYTES + sum(pinnedBytes), maxMemoryBytes);
    const advice = plans.length ? ", or lower --slots or --context-tokens" : "";
    throw new InputError(
      `The server needs ${needed} to start, and may take ${limit}: raise --max-memory${advice}`,
    );
  }
  const store = new LocalStore(options);
  return { onDemand: { store, limitBytes, idleMs, maxQueue, memoryLimited }, pinnedBytes };
}

class LocalStore implements ModelStore {
  /** The variant that each checkpoint was converted to, by its digest. */
  readonly #converted = new Map<string, string>();

  constructor(private readonly options: Options) {}

  list(): Promise<LocalModel[]> {
    return localModels();
  }

  async pull(...[name, options]: Parameters<ModelStore["pull"]>): Promise<string> {
    return (await (await import("../store/pull.ts")).pullModel(name, options)).name;
  }

  async remove(model: LocalModel): Promise<void> {
    await (await import("../store/pull.ts")).removeModel(model);
  }

  /** Reads only headers. All that takes memory waits for `start`, when the room is there. */
  async prepare(model: LocalModel, roomBytes: number): Promise<Prepared> {
    const { name, kind, runtime, precision } = model;
    const { maxQueue, memoryLimited, slots: askedSlots, settings: asked } = this.options;
    const target = isCheckpoint(model) ? { name: model.path } : await findTarget(model.target);
    const wanted = usualSize(target, this.options);
    const fixed = { slots: askedSlots, contextTokens: asked?.context_tokens };
    const converted = [this.#converted.get(model.digest)].find((path) => path && existsSync(path));
    const { bytesOf, pool } = await needOf(converted ?? model.path, target, this.options);
    const apart = sizeWithin(roomBytes, wanted, fixed, bytesOf);
    const size = pool(apart, roomBytes);
    const optionsFor = (size: Size) =>
      kind !== "language"
        ? this.options
        : { ...this.options, slots: size.slots, settings: { ...asked, ...settingsFor(size) } };
    const start = () => {
      const deployment: Deployment = {
        details: { runtime, precision, prune: 0, threads: 0 },
        launch: async (listener) => {
          const path = converted ?? await this.#readied(model, listener.signal);
          using _early = model.decoder && startEngineProcess();
          let fitted = size;
          // A conversion may have had to take another format or engine, which may share no pool.
          if (path !== (converted ?? model.path)) {
            const need = await needOf(path, target, this.options);
            fitted = need.pool(apart, roomBytes);
            served.options.slots = fitted.slots;
            served.options.memoryBytes = need.bytesOf(fitted);
          }
          const plan = await planModel({ ...target, name: path }, optionsFor(fitted), true);
          served.options.hasTask = "task" in plan.source && !!plan.source.task;
          served.deployment = await plan.deploy();
          return await served.deployment.launch(listener);
        },
      };
      const served: ServedModel = new ServedModel(
        { name, kind, slots: size.slots, maxQueue, memoryLimited, memoryBytes: bytesOf(size) },
        deployment,
      );
      return served;
    };
    return { bytes: bytesOf(size), start };
  }

  /** The path to load, once the work that is needed only the first time has been done aside. */
  async #readied(model: LocalModel, signal?: AbortSignal): Promise<string> {
    const aside = async (target: string) => {
      await using child = new RequestChannel<PrepareRequest, string>(
        import.meta.resolve("./pool/prepare_process.ts"),
        `Cannot prepare ${model.name}`,
      );
      return await child.ask({ target, settings: this.options.settings }, signal);
    };
    const { decoder, path, bytes } = model;
    if (isCheckpoint(model)) {
      this.#converted.set(model.digest, await aside(model.target));
      return this.#converted.get(model.digest)!;
    }
    if (decoder && bytes > LARGE_BYTES && statSync(path).isFile()) {
      await checkOnce("read through", [path], async () => void await aside(path));
    }
    return path;
  }
}

function settingsFor({ contextTokens, cacheTokens }: Size): Partial<EngineSettings> {
  return { context_tokens: contextTokens, ...cacheTokens && { cache_tokens: cacheTokens } };
}

interface Need {
  bytesOf(size: Size): number;
  /** What a size becomes on an engine whose slots share a pool. */
  pool(apart: Size, roomBytes: number): Size;
}

/** What a model is served with where each slot has a context of its own, and there is room. */
function usualSize({ serving }: Target, options: ModelOptions): Size {
  const { context_tokens = DEFAULT_CONTEXT_TOKENS } = { ...serving?.settings, ...options.settings };
  return { slots: slotsOf(serving, options).slots, contextTokens: context_tokens };
}

/** The memory that the model at a path takes at each size, with the target's settings and draft. */
async function needOf(
  path: string,
  { serving, result }: Target,
  options: ModelOptions,
): Promise<Need> {
  const facts = await factsOf(path);
  const draft = options.speculate === false
    ? undefined
    : result?.draft?.path ?? exportedDraft({ path } as Variant);
  const models = [facts, ...draft ? [await factsOf(draft)] : []];
  const asked: EngineSettings = {
    threads: 1,
    ...serving && servedSettings(serving),
    ...options.settings,
  };
  const settings = facts.decoder && !isCheckpoint({ path })
    ? await withDevice({ runtime: facts.runtime, path }, asked)
    : asked;
  const memory_limited = options.memoryLimited || serving?.memory_limited;
  const bytesOf = ({ slots, ...size }: Size) => {
    const { sequences } = slotsOf({ memory_limited }, { slots });
    return memoryNeed(models, { ...settings, sequences, ...settingsFor({ slots, ...size }) });
  };
  const pool = (apart: Size, roomBytes: number): Size => {
    if (!sharesPool(facts, settings)) return apart;
    const { context_tokens = MAX_TOKENS, cache_tokens } = settings;
    const contextTokens = Math.min(context_tokens, facts.decoder!.contextTokens);
    const wanted = { slots: slotsOf(serving, options).slots, contextTokens };
    if (!cache_tokens) return pooled(apart, wanted, roomBytes, bytesOf);
    const most = settings.context_tokens ? contextTokens : Math.min(contextTokens, cache_tokens);
    return { ...wanted, contextTokens: most, cacheTokens: cache_tokens };
  };
  return { bytesOf, pool };
}

function isCheckpoint({ path }: { path: string }): boolean {
  return statSync(path).isDirectory() && !isVariantPath(path);
}
