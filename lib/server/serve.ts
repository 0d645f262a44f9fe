import { createHash } from "node:crypto";
import { statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { InputError } from "../base/errors.ts";
import { findTarget, type Target } from "../optimize/target.ts";
import type { Variant } from "../variant/variant.ts";
import type { Change } from "./pool/adapt_loop.ts";
import type { Log } from "./app.ts";
import { type Access, isLoopback, keysOf } from "./guard.ts";
import { DEFAULT_MAX_QUEUE } from "./limits.ts";
import type { Listener } from "./listen.ts";
import { checkNames, namesOf } from "./pool/names.ts";
import { type ModelOptions, type ModelPlan, planModel } from "./model_plan.ts";
import type { Offer } from "./pool/offer.ts";
import { ModelPool } from "./pool/pool.ts";
import { ServedModel } from "./pool/served_model.ts";

export interface ServeOptions extends Access, ModelOptions {
  /** Each keeps its own settings. With none, no model is loaded. */
  targets?: (string | Target)[];
  /** An embedding model to serve beside those. One among `targets` is recognized too. */
  embedder?: string;
  /** For the models in their order, in place of the usual names. */
  names?: string[];
  host?: string;
  /** Zero takes any free port. */
  port?: number;
  allowUnauthenticated?: boolean;
  maxQueue?: number;
  adapt?: boolean;
  /** Loads any local model when a request names it. */
  onDemand?: { maxMemoryBytes?: number; idleMs: number };
  log?: Log;
}

export interface Server extends AsyncDisposable {
  url: string;
  /** Those that it was started with. */
  models: readonly ServedModel[];
  pool: ModelPool;
  /** Turns new work away, lets the rest finish for at most this long, and ends the engines. */
  close(drainMs?: number): Promise<void>;
}

/** Call it before any slow preparation. `serve` calls it too. */
export function checkExposure(options: ServeOptions): void {
  const { host = "127.0.0.1", allowUnauthenticated } = options;
  const keys = keysOf(options);
  if (keys.includes("")) throw new InputError("The API key is empty");
  if (isLoopback(host) || keys.length || allowUnauthenticated) return;
  throw new InputError(
    `Other machines can reach ${host}: give --api-key, or --allow-unauthenticated to let them all in`,
  );
}

/** Listens at once, and resolves when every model is warm. */
export async function serve(asked: ServeOptions): Promise<Server> {
  checkExposure(asked);
  const { maxQueue = DEFAULT_MAX_QUEUE, onDemand } = asked;
  const options = { ...asked, maxQueue, memoryLimited: onDemand?.maxMemoryBytes !== undefined };
  const { embedder, host = "127.0.0.1", port = 8000, log = () => {} } = options;
  const given = [...options.targets ?? [], ...embedder ? [embedder] : []];
  checkNames(options.names ?? [], given.length);
  const plans: ModelPlan[] = [];
  for (const each of given) {
    const target = typeof each === "string" ? await findTarget(each) : each;
    const plan = await planModel(target, options, given.length === 1);
    if (each === embedder && plan.kind !== "embedding") {
      throw new InputError(
        `${embedder} is no embedding model: give a BERT-family sentence-transformers model, or a ` +
          "GGUF file that has a pooling type",
      );
    }
    plans.push(plan);
  }
  const sources = plans.map(({ source }) => source);
  const [names, usualNames] = [namesOf(sources, options.names), namesOf(sources)];
  const shared = onDemand && await (await import("./on_demand.ts")).shareMemory(plans, options);
  const abouts = await Promise.all(sources.map(aboutSource));
  const deployments = await Promise.all(plans.map((plan) => plan.deploy()));
  const models = plans.map(({ kind, slots, source, target }, index) =>
    new ServedModel({
      name: names[index],
      kind,
      aliases: [
        usualNames[index],
        [given[index]].filter((name) => typeof name === "string"),
        target.name,
        source.path,
        source.model,
      ].flat(),
      slots,
      memoryLimited: options.memoryLimited || target.serving?.memory_limited,
      memoryBytes: shared?.pinnedBytes[index],
      maxQueue,
      about: abouts[index],
      hasTask: "task" in source && !!source.task,
    }, deployments[index])
  );
  const pool = new ModelPool(models, shared?.onDemand);

  const draining = new AbortController();
  let http: Listener | undefined;
  const close = async (drainMs = 0) => {
    draining.abort();
    const deadlineMs = performance.now() + drainMs;
    while (performance.now() < deadlineMs && pool.busy) await sleep(20);
    await pool.close();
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
      pool,
      result: plans.find(({ target }) => target.result)?.target.result,
      sources: plans.length || onDemand ? [...new Set(plans.flatMap(sourcesOf))] : undefined,
      changes,
      draining: draining.signal,
    });
    http = await (await import("./listen.ts")).listen(app.fetch, { host, port });
    await Promise.all(models.map(({ ready }) => ready));
    for (const [index, model] of changes ? models.entries() : []) {
      if (model.kind !== "language") continue;
      const { adapt, adaptOptions } = await import("./pool/adapt_loop.ts");
      adapt(model, {
        ...adaptOptions(plans[index]),
        changes: changes!,
        log,
        signal: draining.signal,
      });
    }
  } catch (error) {
    await close();
    throw error;
  }
  return { url: http.url, models, pool, close, [Symbol.asyncDispose]: () => close() };
}

function sourcesOf({ kind, source, target: { result } }: ModelPlan): string[] {
  if (kind !== "language" || "task" in source && source.task) return [];
  return (result ? [result.baseline, ...result.variants] : [source]).map(({ model }) => model);
}

async function aboutSource(source: ModelPlan["source"]): Promise<Partial<Offer>> {
  const { path } = source;
  const { id = path, layout, ...known }: Partial<Variant> = source;
  const { bytes, parameters, family } = layout
    ? { ...known, family: layout.shape.family }
    : await (await import("../store/facts.ts")).factsOf(path);
  const digest = createHash("sha256").update(id).digest("hex");
  return { path, bytes, parameters, family, digest, modified: statSync(path).mtime.toISOString() };
}

/** A page that points its own name at the server still lacks the key, and real names vary. */
function anyHostIfGuarded(options: ServeOptions): string[] {
  const { host = "127.0.0.1", allowedHosts } = options;
  return keysOf(options).length && !isLoopback(host) && !allowedHosts?.length ? ["*"] : [];
}
