import { EventEmitter } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../base/errors.ts";
import type { Embedding, EmbeddingRequest } from "../../embed/queue.ts";
import type { Accepted, Delta, GenerationRequest, Priority } from "../../generate/protocol.ts";
import type { ModelKind } from "../../store/facts.ts";
import { ApiError, cancelled, invalid } from "../errors.ts";
import { Exchange } from "./exchange.ts";
import type { HostInfo, HostReport, HostRequest, Launch, ModelHost } from "./host.ts";
import { heldCharacters, LIMITS } from "../limits.ts";
import type { Offer } from "./offer.ts";
import { cacheKey, type Recording, ResponseCache } from "./response_cache.ts";

/** A crash this soon after a start doubles the pause before the next one, up to the same time. */
const STABLE_MS = 10_000;
const FIRST_PAUSE_MS = 100;

export type { ModelKind };
export type RequestOutcome = "completed" | "cached" | "cancelled" | "refused" | "failed";

/** What is served under a name. */
export interface Deployment {
  launch: Launch;
  /** For `GET /v1/models` and `GET /policy`. */
  details: {
    runtime: string;
    engine?: string;
    precision: string;
    prune: number;
    threads: number;
    draft?: string;
    /** As `HostInfo.gpu`. */
    gpu?: string;
  };
}

export interface ServedModelOptions {
  name: string;
  /** Default language. */
  kind?: ModelKind;
  /** Other names that it answers to. They are never shown, since they may be paths. */
  aliases?: string[];
  slots: number;
  maxQueue: number;
  /** Bounds the size of the waiting requests too, and never holds two engines at once. */
  memoryLimited?: boolean;
  /** The most that it takes, if it shares a limit with models that are loaded on demand. */
  memoryBytes?: number;
  about?: Partial<Offer>;
  /** It was trained for one task, to stand in for whatever model its clients name. */
  hasTask?: boolean;
}

export interface Generation {
  accepted: Accepted;
  exchange: Exchange;
  cached: boolean;
}

interface OpenRequest {
  id: number;
  request: HostRequest;
  priority: Priority;
  exchange: Exchange<Delta | Embedding>;
  instance: Instance;
  recording?: Recording;
  hasOutput?: boolean;
}

interface Instance {
  host: Promise<ModelHost>;
  info?: HostInfo;
  requests: Map<number, OpenRequest>;
  /** Those that outlived a crash, and wait to be sent again. */
  held: OpenRequest[];
  /** The last of them that was sent, until it gives some output. */
  onTrial?: OpenRequest;
  cache: ResponseCache;
  running: number;
  waiting: number;
}

interface Submission {
  /** How many choices or vectors it asks for. */
  outputs: number;
  /** How many places it takes in the slots and the queue. */
  places: number;
  priority?: Priority;
  maxUnread?: number;
  maxScored?: number;
  recording?: Recording;
  signal?: AbortSignal;
}

interface Events {
  report: [report: HostReport, info: HostInfo, cpuMs: number];
  outcome: [outcome: RequestOutcome, ms: number];
  crash: [cause: string];
}

/** A name that requests can ask for. It outlives the engines behind it, which crash or give way. */
export class ServedModel extends EventEmitter<Events> {
  /** Settles when the first engine is warm or cannot load. */
  readonly ready: Promise<unknown>;
  #current: Instance;
  /** The current one, and any replaced one that still has requests. */
  readonly #instances = new Set<Instance>();
  readonly #open = { interactive: 0, batch: 0 };
  readonly #closing = new AbortController();
  #openCharacters = 0;
  #nextId = 0;
  #startedMs = -Infinity;
  #pauseMs = 0;

  constructor(readonly options: ServedModelOptions, public deployment: Deployment) {
    super();
    this.#current = this.#start(deployment.launch);
    this.ready = this.#current.host;
  }

  /** Undefined while the engine loads. */
  get info(): HostInfo | undefined {
    return this.#current.info;
  }

  get load(): { running: number; waiting: number } {
    const total = (key: "running" | "waiting") =>
      [...this.#instances].reduce((sum, instance) => sum + instance[key], 0);
    return { running: total("running"), waiting: total("waiting") };
  }

  get kind(): ModelKind {
    return this.options.kind ?? "language";
  }

  get memoryBytes(): number {
    return this.options.memoryBytes ?? 0;
  }

  get busy(): boolean {
    return this.#open.interactive + this.#open.batch > 0;
  }

  /** Waits for an engine that is loading. */
  async hostInfo(): Promise<HostInfo> {
    return (await this.#current.host.catch((error) => Promise.reject(unavailable(error)))).info;
  }

  /** Resolves once the request is accepted. One that comes while the engine loads waits for it. */
  async generate(
    request: GenerationRequest,
    { signal, useCache = true }: { signal?: AbortSignal; useCache?: boolean } = {},
  ): Promise<Generation> {
    const { cache } = this.#current;
    const choices = request.prompts.length * (request.n ?? 1);
    const key = useCache ? cacheKey(request) : undefined;
    const answer = key && cache.get(key);
    const valuesPerToken = 2 + (request.logprobs ?? -1);
    const exchange = answer
      ? new Exchange(choices, () => this.emit("outcome", "cached", 0))
      : this.#submit<Delta>(request, {
        outputs: choices,
        places: choices,
        priority: request.priority,
        maxUnread: LIMITS.unreadValues / valuesPerToken,
        // A prompt's scores have a limit of their own, of the same size.
        maxScored: request.stream
          ? Infinity
          : (request.echo ? 2 : 1) * LIMITS.logprobs / (valuesPerToken - 1),
        recording: key ? cache.record(key) : undefined,
        signal,
      });
    for (const event of answer || []) exchange.receive(event);
    return { accepted: await exchange.accepted, exchange, cached: !!answer };
  }

  embed(request: EmbeddingRequest, signal?: AbortSignal): Exchange<Embedding> {
    return this.#submit(request, { outputs: request.inputs.length, places: 1, signal });
  }

  /** Loads another deployment and sends new requests to it. Those in flight finish where they are. */
  async replace(deployment: Deployment): Promise<void> {
    this.#closing.signal.throwIfAborted();
    if (this.options.memoryLimited) return await this.#replaceInTurn(deployment);
    const next = this.#start(deployment.launch);
    await next.host;
    if (this.#closing.signal.aborted) return;
    const old = this.#current;
    [this.#current, this.deployment] = [next, deployment];
    this.#closeIfSpent(old);
  }

  /** New requests wait until the old engine has ended and the next, or else the old again, is up. */
  async #replaceInTurn(deployment: Deployment): Promise<void> {
    const old = this.#current;
    let failure: unknown;
    const next = this.#current = this.#start(async (listener) => {
      while (this.#instances.has(old)) await sleep(20, null, { signal: this.#closing.signal });
      try {
        const host = await deployment.launch(listener);
        this.deployment = deployment;
        return host;
      } catch (error) {
        failure = error;
        return await this.deployment.launch(listener);
      }
    });
    this.#closeIfSpent(old);
    await this.#restartIfFails(next);
    if (failure) throw failure;
  }

  /** Fails whatever is still in flight. */
  async close(): Promise<void> {
    this.#closing.abort();
    await Promise.all([...this.#instances].map((instance) => {
      this.#drop(instance, shuttingDown());
      return instance.host.then((host) => host.close(), () => {});
    }));
  }

  #submit<Part extends Delta | Embedding>(
    request: HostRequest,
    { outputs, places, priority = "interactive", recording, signal, ...limits }: Submission,
  ): Exchange<Part> {
    const [id, startMs] = [this.#nextId++, performance.now()];
    const { slots, maxQueue } = this.options;
    if (this.#open[priority] + places > slots + maxQueue) {
      this.emit("outcome", "refused", 0);
      if (places > slots + maxQueue) {
        const room = `the ${slots} slots and the queue of ${maxQueue} hold`;
        throw invalid(`${places} choices are more than ${room}: ask for fewer`, "n");
      }
      const message = `The queue holds ${maxQueue} ${priority} choices and is full: try again soon`;
      throw new ApiError(429, "queue_full", message);
    }
    const characters = this.options.memoryLimited ? JSON.stringify(request).length : 0;
    if (
      this.#openCharacters && this.#openCharacters + characters > heldCharacters(true).openRequests
    ) {
      this.emit("outcome", "refused", 0);
      throw new ApiError(429, "queue_full", "The queue has no memory left: try again soon");
    }
    const abort = () => exchange.end(cancelled());
    const exchange = new Exchange<Part>(
      outputs,
      (error) => {
        signal?.removeEventListener("abort", abort);
        this.#open[priority] -= places;
        this.#openCharacters -= characters;
        const { instance } = open;
        instance.requests.delete(id);
        if (error) instance.host.then((host) => host.cancel(id), () => {});
        else open.recording?.save();
        if (instance.onTrial === open) this.#tryNext(instance);
        this.emit("outcome", outcomeOf(error), performance.now() - startMs);
        this.#closeIfSpent(instance);
      },
      limits.maxUnread,
      limits.maxScored,
    );
    this.#open[priority] += places;
    this.#openCharacters += characters;
    const open: OpenRequest = {
      id,
      request,
      priority,
      exchange,
      instance: this.#current,
      recording,
    };
    open.instance.requests.set(id, open);
    signal?.addEventListener("abort", abort);
    if (signal?.aborted) abort();
    send(open);
    return exchange;
  }

  /**
   * Any request that had given nothing yet may be what crashed the engine. So they go one by one, and
   * a second crash costs only the one on trial.
   */
  #tryNext(instance: Instance): void {
    if (!this.#instances.has(instance)) return;
    instance.held = instance.held.filter(({ exchange }) => exchange.error === undefined);
    instance.onTrial = instance.held.shift();
    if (instance.onTrial) send(instance.onTrial);
  }

  #start(launch: Launch): Instance {
    const instance: Instance = {
      requests: new Map(),
      held: [],
      cache: new ResponseCache(heldCharacters(this.options.memoryLimited).answers),
      running: 0,
      waiting: 0,
      host: launch({
        signal: this.#closing.signal,
        report: (report, cpuMs = 0) => {
          Object.assign(instance, { running: report.running, waiting: report.waiting });
          for (const [id, event] of report.events) {
            const request = instance.requests.get(id);
            if (!request) continue;
            request.hasOutput ||= event.type !== "accepted";
            request.recording?.add(event);
            request.exchange.receive(event);
            if (request.hasOutput && instance.onTrial === request) this.#tryNext(instance);
          }
          this.emit("report", report, instance.info!, cpuMs);
        },
        crash: (cause) => this.#crashed(instance, cause),
      }),
    };
    this.#instances.add(instance);
    instance.host.then((host) => {
      instance.info = host.info;
      this.#startedMs = performance.now();
    }, () => this.#instances.delete(instance));
    return instance;
  }

  #crashed(instance: Instance, cause: string): void {
    this.emit("crash", cause);
    const mayGoOn = instance.info && !this.#closing.signal.aborted;
    const waiting = [...instance.requests.values()].filter((each) =>
      mayGoOn && !each.hasOutput && each !== instance.onTrial
    );
    for (const { id } of waiting) instance.requests.delete(id);
    // The cause may quote another client's request.
    const message = "The engine crashed and is restarting, so try again. The server's log says why";
    this.#drop(instance, new ApiError(500, "engine_crashed", message));
    if (instance === this.#current && !this.#closing.signal.aborted) this.#restart();
    const next = this.#current;
    for (const each of waiting) {
      next.requests.set(each.id, Object.assign(each, { instance: next, recording: undefined }));
    }
    const isBatch = ({ priority }: OpenRequest) => Number(priority === "batch");
    next.held = [...next.held, ...waiting].sort((a, b) => isBatch(a) - isBatch(b) || a.id - b.id);
    if (!next.onTrial) this.#tryNext(next);
  }

  #restart(): void {
    const isStable = performance.now() - this.#startedMs > STABLE_MS + this.#pauseMs;
    this.#pauseMs = isStable ? 0 : Math.min(STABLE_MS, 2 * this.#pauseMs || FIRST_PAUSE_MS);
    const next = this.#current = this.#start(async (listener) => {
      const { signal } = this.#closing;
      await sleep(this.#pauseMs, null, { signal });
      return await this.deployment.launch(listener);
    });
    this.#restartIfFails(next);
  }

  async #restartIfFails(next: Instance): Promise<void> {
    await next.host.catch((error) => {
      this.#startedMs = performance.now();
      if (!this.#closing.signal.aborted) this.#crashed(next, messageOf(error));
    });
  }

  #drop(instance: Instance, error: ApiError): void {
    this.#instances.delete(instance);
    for (const { exchange } of [...instance.requests.values()]) exchange.end(error);
  }

  #closeIfSpent(instance: Instance): void {
    if (instance === this.#current || instance.requests.size) return;
    if (!this.#instances.has(instance)) return;
    instance.host.then((host) => host.close(), () => {}).then(() =>
      this.#instances.delete(instance)
    );
  }
}

function send({ id, request, exchange, instance }: OpenRequest): void {
  instance.host.then(
    (host) => exchange.error === undefined && host.submit(id, request),
    (error) => exchange.end(unavailable(error)),
  );
}

export function shuttingDown(): ApiError {
  return new ApiError(503, "shutting_down", "The server is shutting down");
}

export function unavailable(error: unknown): ApiError {
  return new ApiError(503, "model_unavailable", `The model did not load: ${messageOf(error)}`);
}

function outcomeOf(error: ApiError | null): RequestOutcome {
  if (!error) return "completed";
  if (error.code === "cancelled" || error.code === "stream_unread") return "cancelled";
  return error.status < 500 ? "refused" : "failed";
}
