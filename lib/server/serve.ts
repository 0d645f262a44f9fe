import { setTimeout as sleep } from "node:timers/promises";
import { InputError } from "../base/errors.ts";
import { type EmbedderTarget, findEmbedder } from "../embed/target.ts";
import { readServing, type Serving, servingOf } from "../optimize/serving.ts";
import { engineOf } from "../runtimes/registry.ts";
import { exportedDraft, resolveDraft } from "../variant/draft.ts";
import { resolveTarget, withEngine } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";
import type { EngineSettings } from "../runtimes/engine.ts";
import { usableThreads } from "../host/limits.ts";
import type { Outcome, Result } from "../optimize/result.ts";
import type { Alternative, Change } from "./adapt_loop.ts";
import type { Log } from "./app.ts";
import { type Access, isLoopback } from "./guard.ts";
import { DEFAULT_MAX_QUEUE, DEFAULT_SLOTS } from "./limits.ts";
import type { Listener } from "./listen.ts";
import { checkNames, namesOf } from "./names.ts";
import { inOwnProcess } from "./process_host.ts";
import { type Deployment, ServedModel } from "./served_model.ts";

export interface ServeOptions extends Access {
  /** Models, compiled paths or GGUF files. With neither these nor `result`, no model is loaded. */
  targets?: string[];
  /** A result of `optimize`, whose choice is to be served with its settings. */
  result?: Result;
  /** An embedding model to serve beside those. One among `targets` is recognized too. */
  embedder?: string;
  /** For the models in their order, in place of the usual names. */
  names?: string[];
  /** Settings for the targets, in place of those that an exported choice holds. */
  serving?: Serving;
  host?: string;
  /** Zero takes any free port. */
  port?: number;
  allowUnauthenticated?: boolean;
  slots?: number;
  /** Without `slots`, there are at least this many. */
  concurrency?: number;
  maxQueue?: number;
  /** These override the defaults, and the choice's settings. */
  settings?: Partial<EngineSettings>;
  speculate?: boolean;
  /** A smaller model to guess ahead. Default: the choice's, or one that was exported with a target. */
  draft?: string;
  adapt?: boolean;
  log?: Log;
}

export interface Server extends AsyncDisposable {
  url: string;
  models: readonly ServedModel[];
  /** Turns new work away, lets the rest finish for at most this long, and ends the engines. */
  close(drainMs?: number): Promise<void>;
}

/** Call it before any slow preparation. `serve` calls it too. */
export function checkExposure(options: ServeOptions): void {
  const { host = "127.0.0.1", apiKey, allowUnauthenticated } = options;
  if (apiKey === "") throw new InputError("The API key is empty");
  if (isLoopback(host) || apiKey || allowUnauthenticated) return;
  throw new InputError(
    `Other machines can reach ${host}: give --api-key, or --allow-unauthenticated to let them all in`,
  );
}

/** Listens at once, and resolves when every model is warm. */
export async function serve(options: ServeOptions): Promise<Server> {
  checkExposure(options);
  const { targets = [], result, host = "127.0.0.1", port = 8000, log = () => {} } = options;
  const kept = result
    ? servingOf(result)
    : targets.length === 1
    ? options.serving ?? await readServing(targets[0])
    : undefined;
  // A choice met its limit on memory with as many sequences as its workload has, and no more.
  const isTight = kept?.memory_limited;
  const provedSlots = kept && (options.concurrency ?? 0) <= kept.concurrency
    ? kept.slots
    : undefined;
  const speculate = kept?.speculation === false && !options.draft ? false : options.speculate;
  const slots = options.slots ?? provedSlots ??
    Math.max(
      isTight ? 1 : DEFAULT_SLOTS,
      kept?.concurrency ?? 0,
      options.concurrency ?? 0,
    );
  // The spare sequence keeps a preempted job's cache, so that it resumes without a new prefill.
  const sequences = isTight ? slots : slots + 1;
  const drafts = new Map<string, Variant>();
  const deploy = async (
    variant: Variant,
    ...layers: Partial<EngineSettings>[]
  ): Promise<Deployment> => {
    const given = layers.flatMap(Object.entries).filter(([, value]) => value !== undefined);
    const settings = await withEngine(variant, {
      threads: usableThreads(),
      ...Object.fromEntries(given),
      sequences,
    });
    const { runtime, precision, prune } = variant;
    const draft = drafts.get(variant.model);
    return {
      launch: inOwnProcess({ variant, draft, settings, slots, speculate }),
      details: {
        runtime,
        engine: engineOf(runtime, settings),
        precision,
        prune,
        threads: settings.threads,
        draft: draft && namesOf([draft])[0],
      },
    };
  };
  const flags = options.settings ?? {};
  const alternative = (served: Variant, outcome?: Outcome): Alternative => ({
    threads: flags.threads ?? outcome?.threads ??
      (kept ? settingsOf(kept).threads : usableThreads()),
    latencyMs: outcome?.measured?.decode_ms_per_token,
    memoryBytes: outcome?.measured?.peak_memory_bytes,
    async deploy(threads) {
      const variant = outcome ? await resolveTarget(outcome.path!) : served;
      return deploy(variant, outcome ? settingsOf(outcome) : chosen, flags, { threads });
    },
  });

  const given = [
    ...result ? [result.choice!.path!] : targets,
    ...options.embedder ? [options.embedder] : [],
  ];
  checkNames(options.names ?? [], given.length);
  const resolved: (Variant | EmbedderTarget)[] = [];
  for (const target of given) {
    const embedder = await findEmbedder(target);
    if (!embedder && target === options.embedder) {
      throw new InputError(
        `${target} is no embedding model: give a BERT-family sentence-transformers model, or a ` +
          "GGUF file that has a pooling type",
      );
    }
    resolved.push(embedder ?? await resolveTarget(target, flags));
  }
  for (const variant of speculate === false ? [] : resolved.filter(isVariant)) {
    const draft = options.draft ?? result?.draft?.path ?? exportedDraft(variant);
    if (draft) drafts.set(variant.model, await resolveDraft(draft));
  }
  const chosen = kept ? settingsOf(kept) : {};
  const names = namesOf(resolved, options.names);
  const usualNames = namesOf(resolved);
  const deployments = await Promise.all(
    resolved.map((each) =>
      isVariant(each) ? deploy(each, chosen, flags) : deployEmbedder(each, flags)
    ),
  );
  const models = resolved.map((each, index) =>
    new ServedModel({
      name: names[index],
      kind: isVariant(each) ? "language" : "embedding",
      aliases: [usualNames[index], given[index], each.path, each.model],
      slots,
      maxQueue: options.maxQueue ?? DEFAULT_MAX_QUEUE,
    }, deployments[index])
  );

  const draining = new AbortController();
  let http: Listener | undefined;
  const close = async (drainMs = 0) => {
    draining.abort();
    const deadlineMs = performance.now() + drainMs;
    while (performance.now() < deadlineMs && models.some(({ busy }) => busy)) await sleep(20);
    await Promise.all(models.map((model) => model.close()));
    await http?.[Symbol.asyncDispose]();
  };
  try {
    // The engines are already loading while the HTTP libraries do.
    const { createApp } = await import("./app.ts");
    const changes: Change[] | undefined = options.adapt ? [] : undefined;
    const app = createApp({
      ...options,
      allowedHosts: [host, ...options.allowedHosts ?? [], ...anyHostIfGuarded(options)],
      exposed: !isLoopback(host),
      models,
      changes,
      draining: draining.signal,
    });
    http = await (await import("./listen.ts")).listen(app.fetch, { host, port });
    await Promise.all(models.map(({ ready }) => ready));
    for (const [index, model] of changes ? models.entries() : []) {
      const served = resolved[index];
      if (!isVariant(served)) continue;
      const { adapt, eligibleOutcomes } = await import("./adapt_loop.ts");
      const alternatives = (result ? eligibleOutcomes(result) : [undefined]).map((outcome) =>
        alternative(served, outcome)
      );
      const limitMs = result?.limits.max_latency_ms;
      adapt(model, { alternatives, limitMs, changes: changes!, log, signal: draining.signal });
    }
  } catch (error) {
    await close();
    throw error;
  }
  return { url: http.url, models, close, [Symbol.asyncDispose]: () => close() };
}

function isVariant(target: Variant | EmbedderTarget): target is Variant {
  return "id" in target;
}

function deployEmbedder(target: EmbedderTarget, flags: Partial<EngineSettings>): Deployment {
  const { threads = usableThreads(), context_tokens } = flags;
  return {
    launch: inOwnProcess({ target, settings: { threads, context_tokens } }),
    details: {
      runtime: target.runtime,
      engine: "llama.cpp",
      precision: target.precision,
      prune: 0,
      threads,
    },
  };
}

/** A page that points its own name at the server still lacks the key, and real names vary. */
function anyHostIfGuarded({ host = "127.0.0.1", apiKey, allowedHosts }: ServeOptions): string[] {
  return apiKey && !isLoopback(host) && !allowedHosts?.length ? ["*"] : [];
}

/** The choice may have been made with more cores than there are now. */
function settingsOf({ runtime, settings }: Pick<Outcome, "runtime" | "settings">): EngineSettings {
  // Lathe's engine is the default anyway, and as such it gives way to flags that need llama.cpp.
  const engine = engineOf(runtime, settings) === "llama.cpp" ? "llama.cpp" : undefined;
  return { ...settings, engine, threads: Math.min(settings.threads, usableThreads()) };
}
