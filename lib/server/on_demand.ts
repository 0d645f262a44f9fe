// The local models as the pool's store: how large each may be, and how it is started.
import { existsSync, statSync } from "node:fs";
import { RequestChannel } from "../base/channel.ts";
import { InputError } from "../base/errors.ts";
import { formatBytesApart } from "../base/units.ts";
import { usableMemoryBytes } from "../host/limits.ts";
import { sum } from "../math/stats.ts";
import { checkOnce } from "../model/file_hash.ts";
import { keptSettings, slotsOf } from "../optimize/serving.ts";
import { findTarget, type Target } from "../optimize/target.ts";
import { DEFAULT_CONTEXT_TOKENS } from "../runtimes/engine.ts";
import { factsOf } from "../store/facts.ts";
import { type LocalModel, localModels } from "../store/local_models.ts";
import { exportedDraft } from "../variant/draft.ts";
import { withEngine } from "../variant/target.ts";
import { isVariantPath, type Variant } from "../variant/variant.ts";
import { type ModelOptions, type ModelPlan, planModel } from "./model_plan.ts";
import { memoryNeed, SERVER_BYTES, type Size, sizeWithin } from "./pool/memory_need.ts";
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
  const pinnedBytes = await Promise.all(
    plans.map(async ({ source, target }) =>
      (await needOf(source.path, target, options))(usualSize(target, options))
    ),
  );
  const limitBytes = maxMemoryBytes - SERVER_BYTES;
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
    const bytesOf = await needOf(converted ?? model.path, target, this.options);
    const size = sizeWithin(roomBytes, wanted, fixed, bytesOf);
    const options = kind !== "language" ? this.options : {
      ...this.options,
      slots: size.slots,
      settings: size.contextTokens < wanted.contextTokens
        ? { ...asked, context_tokens: size.contextTokens }
        : asked,
    };
    const start = () => {
      const deployment: Deployment = {
        details: { runtime, precision, prune: 0, threads: 0 },
        launch: async (listener) => {
          const path = converted ?? await this.#readied(model, listener.signal);
          using _early = model.decoder && startEngineProcess();
          const plan = await planModel({ ...target, name: path }, options, true);
          // A conversion may have had to take another format or engine.
          if (path !== (converted ?? model.path)) {
            served.options.memoryBytes = (await needOf(path, target, options))(size);
          }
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

/** What a model is served with where memory is no concern. */
function usualSize({ serving }: Target, options: ModelOptions): Size {
  const { context_tokens = DEFAULT_CONTEXT_TOKENS } = { ...serving?.settings, ...options.settings };
  return { slots: slotsOf(serving, options).slots, contextTokens: context_tokens };
}

/** The memory that the model at a path takes at each size, with the target's settings and draft. */
async function needOf(
  path: string,
  { serving, result }: Target,
  options: ModelOptions,
): Promise<(size: Size) => number> {
  const facts = await factsOf(path);
  const draft = options.speculate === false
    ? undefined
    : result?.draft?.path ?? exportedDraft({ path } as Variant);
  const models = [facts, ...draft ? [await factsOf(draft)] : []];
  const asked = { threads: 1, ...serving && keptSettings(serving), ...options.settings };
  const settings = facts.decoder && !isCheckpoint({ path })
    ? await withEngine({ runtime: facts.runtime, path }, asked)
    : asked;
  const memory_limited = options.memoryLimited || serving?.memory_limited;
  return ({ slots, contextTokens }) => {
    const { sequences } = slotsOf({ memory_limited }, { slots });
    return memoryNeed(models, { ...settings, sequences, context_tokens: contextTokens });
  };
}

function isCheckpoint({ path }: { path: string }): boolean {
  return statSync(path).isDirectory() && !isVariantPath(path);
}
