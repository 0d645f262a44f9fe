// The server's models: those that it was started with, and those that it loads when they are named.
import { createHash } from "node:crypto";
import { EventEmitter } from "node:events";
import type { Context, MiddlewareHandler } from "hono";
import { formatBytes } from "../../base/units.ts";
import { sum } from "../../math/stats.ts";
import type { PullOptions } from "../../model/download.ts";
import { named, plainName } from "../../store/names.ts";
import { ApiError, cancelled, invalid } from "../errors.ts";
import { DEFAULT_MAX_QUEUE } from "../limits.ts";
import { findOffer, type Offer } from "./offer.ts";
import { place, type Resident } from "./placement.ts";
import { type ModelKind, type ServedModel, shuttingDown, unavailable } from "./served_model.ts";

/** A longer timer would fire at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;
/** For so long, a name that was listed is taken to mean the same model. */
const LISTING_MS = 2000;
/** Under a limit on memory, for the bodies of all requests that wait for a model. */
const WAITING_BYTES = 8 * 2 ** 20;

/** A model that can be started. `bytes` will be its `memoryBytes`. */
export interface Prepared {
  bytes: number;
  start(): ServedModel;
}

/** Where the models that are loaded on demand come from. */
export interface ModelStore {
  list(): Promise<Offer[]>;
  /** With smaller caches, if it would not fit in `roomBytes` otherwise. */
  prepare(offer: Offer, roomBytes: number): Promise<Prepared>;
  /** Gives the name that requests use. */
  pull(name: string, options: PullOptions): Promise<string>;
  remove(offer: Offer): Promise<void>;
}

export interface OnDemand {
  store: ModelStore;
  /** For all models together. */
  limitBytes: number;
  idleMs: number;
  /** Requests that may wait for a model. */
  maxQueue?: number;
  memoryLimited?: boolean;
}

export interface UseOptions {
  /** Default language. */
  kind?: ModelKind | "any";
  /** How long the model stays once it is idle: 0 to `Infinity`. Default `--idle-minutes`. */
  keepAliveMs?: number;
  signal?: AbortSignal;
  bodyBytes?: number;
}

/** The model stays loaded until this is disposed of and its requests have ended. */
export interface Lease extends Disposable {
  model: ServedModel;
}

export interface Loaded {
  offer: Offer;
  model: ServedModel;
  /** The memory that is set aside for it. Zero in a server that loads nothing on demand. */
  memoryBytes: number;
  /** When it is unloaded if nothing asks for it, as `Date.now()` counts. May be `Infinity`. */
  expiresMs: number;
}

interface Entry extends Pick<Loaded, "offer" | "model"> {
  pinned: boolean;
  leases: number;
  keepAliveMs: number;
  isWarm: boolean;
  idleSinceMs?: number;
  unloaded?: Promise<void>;
}

interface Waiter {
  offer: Offer;
  /** Absent while the model is loaded, or is still being prepared. */
  prepared?: Prepared;
  bodyBytes: number;
  admit(entry: Entry): void;
  reject(error: ApiError): void;
}

export class ModelPool extends EventEmitter<{ load: [ServedModel]; unload: [ServedModel] }> {
  /** The models that the server was started with. They are never unloaded. */
  readonly pinned: readonly ServedModel[];
  readonly #pinnedOffers: Offer[];
  /** By digest and name. The one that was last given a request comes last. */
  readonly #entries = new Map<string, Entry>();
  readonly #waiting = new Set<Waiter>();
  readonly #preparing = new Map<string, Promise<Prepared>>();
  readonly #leases = new WeakMap<Context, DisposableStack>();
  #timer?: ReturnType<typeof setTimeout>;
  #listed?: { offers: Offer[]; timeMs: number };
  #isClosed = false;

  constructor(pinned: readonly ServedModel[], readonly onDemand?: OnDemand) {
    super();
    this.pinned = pinned;
    this.#pinnedOffers = pinned.map(offerOf);
    for (const [index, model] of pinned.entries()) {
      this.#add(this.#pinnedOffers[index], model, true);
    }
  }

  get memoryLimited(): boolean {
    return this.onDemand?.memoryLimited || this.pinned.some(({ options }) => options.memoryLimited);
  }

  /** Those that are in memory, or on their way into it. */
  get loaded(): Loaded[] {
    return [...this.#entries.values()].filter(({ unloaded }) => !unloaded).map((entry) => {
      const { offer, model } = entry;
      return { offer, model, memoryBytes: model.memoryBytes, expiresMs: expiryOf(entry) };
    });
  }

  get busy(): boolean {
    return this.#waiting.size > 0 || [...this.#entries.values()].some(isBusy);
  }

  /** Calls `listen` with each model that is loaded, now or later. */
  watch(listen: (model: ServedModel) => void): void {
    for (const { model } of this.loaded) listen(model);
    this.on("load", listen);
  }

  /** Every model that a request can name. */
  async list(): Promise<Offer[]> {
    const local = await this.onDemand?.store.list() ?? [];
    const given = this.#pinnedOffers;
    const offers = [...given, ...local.filter(({ name }) => !named(given, name))];
    this.#listed = { offers, timeMs: performance.now() };
    return offers;
  }

  /** Loads nothing. With no name, it is the one model of that kind that the server was started with. */
  async find(name: string | undefined, kind: ModelKind | "any" = "any"): Promise<Offer> {
    const given = this.#pinnedOffers.filter((offer) => kind === "any" || offer.kind === kind);
    if (name ? named(given, name) : given.length) return findOffer(given, name, kind);
    const [only, other] = this.pinned.filter((model) => model.kind === "language");
    if (kind === "language" && only?.options.hasTask && !other && !this.onDemand) return given[0];
    const { offers = [], timeMs = 0 } = this.#listed ?? {};
    const isKnown = performance.now() - timeMs < LISTING_MS &&
      offers.some((offer) => offer.name === name);
    return findOffer(isKnown ? offers : await this.list(), name, kind);
  }

  /** The name that the examples of `/docs` ask for. */
  exampleName(kind: ModelKind = "language"): string | undefined {
    return this.#pinnedOffers.find((offer) => offer.kind === kind)?.name;
  }

  /** How a route gets its model. It is held until the handler returns and its requests have ended. */
  async use(c: Context, name: string | undefined, options?: UseOptions): Promise<ServedModel> {
    const bodyBytes = Number(c.req.header("content-length")) || 0;
    const lease = await this.acquire(name, { signal: c.req.raw.signal, bodyBytes, ...options });
    return this.#leases.get(c)!.use(lease).model;
  }

  /** Lets go of what a handler has used. */
  readonly middleware: MiddlewareHandler = async (c, next) => {
    using leases = new DisposableStack();
    this.#leases.set(c, leases);
    await next();
  };

  /** Waits for room, and for a model that is loaded on demand to be warm. */
  async acquire(name: string | undefined, options: UseOptions = {}): Promise<Lease> {
    const offer = await this.find(name, options.kind ?? "language");
    const entry = await this.#turnOf(offer, options);
    if (!entry.pinned) entry.keepAliveMs = options.keepAliveMs ?? this.onDemand!.idleMs;
    using held = new DisposableStack();
    held.defer(() => {
      entry.leases--;
      this.#settle();
    });
    if (!entry.pinned) await entry.model.hostInfo();
    const lease = held.move();
    return { model: entry.model, [Symbol.dispose]: () => lease.dispose() };
  }

  /** Unloads a model as soon as it is idle, unless the server was started with it. */
  async unload(name: string | undefined): Promise<void> {
    const entry = this.#entries.get(keyOf(await this.find(name)));
    if (!entry || entry.pinned) return;
    entry.keepAliveMs = 0;
    this.#settle();
    await entry.unloaded;
  }

  /** Call `requireOwner` first. Gives the name that requests use. */
  async pull(name: string, options: PullOptions = {}): Promise<string> {
    return await this.#store().pull(name, options).finally(() => this.#listed = undefined);
  }

  /** Call `requireOwner` first. Requests that the model has are still answered. */
  async remove(name: string): Promise<void> {
    const [store, offer] = [this.#store(), await this.find(name)];
    // An alias may be a model's plain name, and must not cost the user a variant of it.
    if (plainName(name) !== plainName(offer.name)) {
      throw invalid(`To remove ${offer.name}, give that name`, "model");
    }
    if (
      this.#pinnedOffers.some((each) => each === offer || each.path && each.path === offer.path)
    ) {
      throw invalid("The server was started with that model, so it stays", "model");
    }
    await this.unload(name);
    await store.remove(offer).finally(() => this.#listed = undefined);
  }

  /** Fails whatever is still waiting or in flight. */
  async close(): Promise<void> {
    this.#isClosed = true;
    this.#settle();
    await Promise.all([...this.#entries.values()].map((entry) => this.#unload(entry)));
  }

  #store(): ModelStore {
    if (this.onDemand) return this.onDemand.store;
    throw invalid("This server has only the models that it was started with: give it --on-demand");
  }

  #turnOf(offer: Offer, { signal, bodyBytes = 0 }: UseOptions): Promise<Entry> {
    if (signal?.aborted) throw cancelled();
    const { maxQueue = DEFAULT_MAX_QUEUE } = this.onDemand ?? {};
    const { promise, resolve, reject } = Promise.withResolvers<Entry>();
    const waiter: Waiter = { offer, bodyBytes, admit: resolve, reject };
    const abort = () => this.#refuse(waiter, cancelled());
    signal?.addEventListener("abort", abort);
    this.#waiting.add(waiter);
    this.#settle();
    const heldBytes = sum([...this.#waiting].map((each) => each.bodyBytes));
    const isFull = this.#waiting.size > maxQueue ||
      (this.memoryLimited && heldBytes > WAITING_BYTES);
    if (isFull && this.#waiting.size > 1) {
      const message = "Too many requests are waiting for their models: try again soon";
      this.#refuse(waiter, new ApiError(429, "queue_full", message));
    }
    return promise.finally(() => signal?.removeEventListener("abort", abort));
  }

  #refuse(waiter: Waiter, error: ApiError): void {
    if (!this.#waiting.delete(waiter)) return;
    waiter.reject(error);
    this.#settle();
  }

  /** Makes the moves that are due. Whatever changes a model's state calls it. */
  #settle(): void {
    clearTimeout(this.#timer);
    if (this.#isClosed) {
      for (const waiter of this.#waiting) waiter.reject(shuttingDown());
      return this.#waiting.clear();
    }
    const needs = [...this.#waiting].flatMap(({ offer, prepared }) => {
      const entry = this.#entries.get(keyOf(offer));
      const bytes = entry && !entry.unloaded ? entry.model.memoryBytes : prepared?.bytes;
      if (bytes === undefined) this.#prepare(offer);
      return bytes === undefined ? [] : { name: keyOf(offer), bytes };
    });
    const residents = [...this.#entries.values()].map(residentOf);
    const { admit, unload } = place(residents, needs, this.onDemand?.limitBytes ?? Infinity);
    for (const key of unload) this.#unload(this.#entries.get(key)!);
    for (const key of admit) this.#admit(key);

    let nextMs = Infinity;
    for (const entry of this.#entries.values()) {
      entry.idleSinceMs = isBusy(entry) ? undefined : entry.idleSinceMs ?? Date.now();
      if (entry.idleSinceMs === undefined || entry.unloaded) continue;
      if (expiryOf(entry) <= Date.now()) this.#unload(entry);
      else nextMs = Math.min(nextMs, expiryOf(entry) - Date.now());
    }
    if (nextMs < Infinity) {
      this.#timer = setTimeout(() => this.#settle(), Math.min(nextMs, MAX_TIMER_MS));
    }
  }

  #waitersFor(key: string): Waiter[] {
    return [...this.#waiting].filter(({ offer }) => keyOf(offer) === key);
  }

  #prepare(offer: Offer): void {
    const key = keyOf(offer);
    if (this.#preparing.has(key)) return;
    const { store, limitBytes } = this.onDemand!;
    const roomBytes = limitBytes - sum(this.pinned.map(({ memoryBytes }) => memoryBytes));
    const preparing = store.prepare(offer, roomBytes);
    this.#preparing.set(key, preparing);
    preparing.finally(() => this.#preparing.delete(key)).then((prepared) => {
      if (prepared.bytes > roomBytes) throw tooLarge(offer, prepared.bytes, roomBytes);
      for (const waiter of this.#waitersFor(key)) waiter.prepared = prepared;
    }).catch((error) => {
      for (const waiter of this.#waitersFor(key)) {
        this.#waiting.delete(waiter);
        waiter.reject(error instanceof ApiError ? error : unavailable(error));
      }
    }).then(() => this.#settle());
  }

  #admit(key: string): void {
    const waiters = this.#waitersFor(key);
    let entry = this.#entries.get(key);
    if (!entry) {
      const { offer, prepared } = waiters.find(({ prepared }) => prepared)!;
      entry = this.#add(offer, prepared!.start(), false);
      this.emit("load", entry.model);
    }
    if (!entry.pinned && this.#entries.delete(key)) this.#entries.set(key, entry);
    entry.leases += waiters.length;
    for (const waiter of waiters) {
      this.#waiting.delete(waiter);
      waiter.admit(entry);
    }
  }

  #add(offer: Offer, model: ServedModel, pinned: boolean): Entry {
    const state = { pinned, leases: 0, keepAliveMs: Infinity, isWarm: false };
    const entry: Entry = { offer, model, ...state };
    this.#entries.set(keyOf(offer), entry);
    model.on("outcome", () => queueMicrotask(() => this.#settle()));
    model.ready.then(() => entry.isWarm = true, () => pinned ? undefined : this.#unload(entry))
      .then(() => this.#settle());
    return entry;
  }

  /** Its memory counts until its process has ended. */
  #unload(entry: Entry): Promise<void> {
    return entry.unloaded ??= entry.model.close().then(() => {
      this.#entries.delete(keyOf(entry.offer));
      if (!entry.pinned) this.emit("unload", entry.model);
      this.#settle();
    });
  }
}

/** A name that is pulled or chosen anew is another model. */
function keyOf({ digest, name }: Offer): string {
  return digest + name;
}

function isBusy({ leases, model }: Entry): boolean {
  return leases > 0 || model.busy;
}

function expiryOf({ idleSinceMs = Date.now(), keepAliveMs }: Entry): number {
  return idleSinceMs + keepAliveMs;
}

function residentOf(entry: Entry): Resident {
  const { offer, model, pinned, unloaded, isWarm } = entry;
  const state = unloaded ? "unloading" : !isWarm ? "loading" : isBusy(entry) ? "busy" : "idle";
  return { name: keyOf(offer), bytes: model.memoryBytes, pinned, state };
}

function offerOf({ options, kind, deployment: { details } }: ServedModel): Offer {
  const { name, aliases, about } = options;
  return {
    bytes: 0,
    modified: new Date().toISOString(),
    digest: createHash("sha256").update(name).digest("hex"),
    ...about,
    name,
    kind,
    aliases,
    runtime: details.runtime,
    precision: details.precision,
  };
}

function tooLarge({ name }: Offer, bytes: number, roomBytes: number): ApiError {
  const message = `${name} needs ${formatBytes(bytes)} of memory, and the server has ` +
    `${formatBytes(Math.max(0, roomBytes))} for it: raise --max-memory, or use a smaller model`;
  return new ApiError(400, "model_too_large", message, "model");
}
