// Replays a user's requests against a variant as it would be served, to learn and to prove its p95.
import { RequestChannel } from "../base/channel.ts";
import { InputError } from "../base/errors.ts";
import { note } from "../base/progress.ts";
import { mean, median, sum } from "../math/stats.ts";
import type { Drift } from "../measure/drift.ts";
import { rounded } from "../measure/footprint.ts";
import type { Replay } from "../measure/replay.ts";
import { MAX_SLOTS } from "../runtimes/engine.ts";
import type { Serving } from "./serving.ts";

/** Each takes a new server, whose cache holds no prompt. */
const PROOF_REPLAYS = 5;
/** Student's t for so many replays, below which 19 in 20 values lie. */
const PROOF_T = 2.132;
/** Requests of each user, in a replay that only steers the search and in one that is a proof. */
const TURNS = { sample: 3, proof: 25 };
const LEAST_REQUESTS = { sample: 20, proof: 100 };
/** Other settings must beat the usual ones by more than the noise of one replay. */
const LEAST_GAIN = 0.1;

export interface UserTraffic {
  /** Bodies for `/v1/chat/completions`. */
  requests: object[];
  users: number;
}

/** What is served, and how. */
export interface Setup {
  path: string;
  serving: Serving;
  draft?: string;
}

/** The figures are medians over the replays, and null if no request was answered. */
export interface Replayed {
  users: number;
  slots: number;
  speculation: boolean;
  /** In each replay. */
  requests: number;
  errors: number;
  p50_ms: number | null;
  p95_ms: number | null;
  first_token_p95_ms: number | null;
  requests_per_s: number;
  /** The p95 of each replay. A proof has several. */
  replays_p95_ms: (number | null)[];
  /** What the p95 of a later replay should stay under. Null if a request failed. */
  p95_bound_ms: number | null;
  warnings: string[];
}

export type ReplayOrder = Setup & UserTraffic;

export class TrafficRunner {
  constructor(
    private traffic: UserTraffic,
    private run: (order: ReplayOrder) => Promise<Replay> = replayInChild,
  ) {}

  /** One short replay, with a slot for each user. */
  async sample(setup: Setup, drift: Drift): Promise<Replayed> {
    const slots = Math.min(this.traffic.users, MAX_SLOTS);
    const usual = withOptions(setup, { slots, speculation: true });
    const replayed = replayedOf(usual, [await this.#replay(usual, "sample")], drift);
    note(`  p95 of ${replayed.p95_ms} ms with ${replayed.users} users`);
    return replayed;
  }

  /** Tries fewer slots and no speculation against `sample`, and proves the best. */
  async tune(setup: Setup, sample: Replayed, drift: Drift): Promise<Replayed> {
    let best = { slots: sample.slots, speculation: sample.speculation };
    let bestMs = sample.p95_ms ?? Infinity;
    const fewer = best.slots > 1 ? [{ slots: Math.ceil(best.slots / 2) }] : [];
    for (const change of [{ speculation: false }, ...fewer]) {
      const options = { ...best, ...change };
      const { p95_ms, errors } = await this.#replay(withOptions(setup, options), "sample");
      if (!errors && p95_ms! < (1 - LEAST_GAIN) * bestMs) [best, bestMs] = [options, p95_ms!];
    }
    return await this.prove(withOptions(setup, best), drift);
  }

  /** These replays are new ones, since the best of several tries was also the luckiest. */
  async prove(setup: Setup, drift: Drift): Promise<Replayed> {
    const replays = [];
    while (replays.length < PROOF_REPLAYS) replays.push(await this.#replay(setup, "proof"));
    const replayed = replayedOf(setup, replays, drift);
    note(`  p95 of ${replayed.replays_p95_ms.join(", ")} ms on ${replayed.slots} slots`);
    return replayed;
  }

  /** Each row once, as `load` sends them. Of a long file, rows from all over it. */
  async #replay(setup: Setup, kind: keyof typeof TURNS): Promise<Replay> {
    const { requests: all, users } = this.traffic;
    const most = Math.max(LEAST_REQUESTS[kind], TURNS[kind] * users);
    const count = Math.max(users, Math.min(all.length, most));
    const step = Math.max(1, all.length / count);
    const requests = Array.from(
      { length: count },
      (_, at) => all[Math.floor(at * step) % all.length],
    );
    const replay = await this.run({ ...setup, requests, users });
    const refusal = replay.error_causes.find(({ cause }) => /^HTTP 4(00|13)/.test(cause));
    if (refusal) throw new InputError(`The server refuses a row of --requests: ${refusal.cause}`);
    return replay;
  }
}

export function isProved(replayed?: Replayed): boolean {
  return replayed?.replays_p95_ms.length === PROOF_REPLAYS;
}

export function describeReplayed(replayed: Replayed): string {
  const { users, slots, speculation, requests, p95_ms, p95_bound_ms, replays_p95_ms } = replayed;
  return `With ${users} users on ${slots} slots${speculation ? "" : " and no speculation"}, ` +
    `its p95 was ${p95_ms} ms in ${replays_p95_ms.length} replays of ${requests} requests` +
    (p95_bound_ms === null
      ? ", but requests failed."
      : `, and should stay under ${p95_bound_ms} ms.`);
}

/**
 * A bound for the next of such timings. It allows for their scatter, as a prediction interval of
 * their logarithms, and for the host's drift, which timings of one minute cannot show.
 */
export function laterBoundMs(timesMs: readonly number[], drift: Drift): number {
  const logs = timesMs.map(Math.log);
  const [centre, { length }] = [mean(logs), logs];
  const variance = sum(logs.map((log) => (log - centre) ** 2)) / (length - 1 || 1);
  const scatter = PROOF_T * Math.sqrt(variance * (1 + 1 / length));
  return Math.max(...timesMs, Math.exp(centre + Math.hypot(scatter, Math.log1p(drift.decode))));
}

function withOptions(setup: Setup, options: Pick<Serving, "slots" | "speculation">): Setup {
  return { ...setup, serving: { ...setup.serving, ...options } };
}

function replayedOf({ serving }: Setup, replays: Replay[], drift: Drift): Replayed {
  const middle = (key: "p50_ms" | "p95_ms" | "first_token_p95_ms" | "requests_per_s") => {
    const values = replays.flatMap((replay) => replay[key] ?? []);
    return values.length ? rounded(median(values)) : null;
  };
  const errors = sum(replays.map(({ errors }) => errors));
  const each = replays.map(({ p95_ms }) => p95_ms);
  const warnings = replays.flatMap(({ error_causes, warnings }) => [
    ...error_causes.map(({ cause }) => `A request failed: ${cause}`),
    ...warnings,
  ]);
  return {
    users: replays[0].users!,
    slots: serving.slots!,
    speculation: serving.speculation!,
    requests: replays[0].requests,
    errors,
    p50_ms: middle("p50_ms"),
    p95_ms: middle("p95_ms"),
    first_token_p95_ms: middle("first_token_p95_ms"),
    requests_per_s: middle("requests_per_s")!,
    replays_p95_ms: each,
    p95_bound_ms: errors ? null : rounded(laterBoundMs(each as number[], drift)),
    warnings: [...new Set(warnings)],
  };
}

async function replayInChild(order: ReplayOrder): Promise<Replay> {
  await using child = new RequestChannel<ReplayOrder, Replay>(
    import.meta.resolve("../server/serve_main.ts"),
    `Cannot replay the requests on ${order.path}`,
  );
  return await child.ask(order);
}
