// Replays a user's requests against a server, with so many users or at a rate.
import { setTimeout as sleep } from "node:timers/promises";
import { note, progress } from "../base/progress.ts";
import { seededRandom } from "../base/random.ts";
import { quantile, sum } from "../math/stats.ts";
import { type Endpoint, type TimedRequest, timeRequest } from "./chat_client.ts";
import type { Example } from "../model/examples.ts";
import { rounded } from "./footprint.ts";

export const MAX_USERS = 1024;
export const DEFAULT_REPLY_TOKENS = 256;
/** With fewer, the p95 is little more than the slowest request. */
const FEW_REQUESTS = 20;
/** In a search, so that each user waits behind the others several times. */
const LEAST_TURNS = 4;

/** Users each send again as soon as they are answered. At a rate, requests wait for no answer. */
export type Traffic = ({ users: number; rate: null } | { users: null; rate: number }) & {
  /** The rows are used again when there are fewer. */
  count: number;
};

export type Replay = ReturnType<typeof summarize>;

/** A row's own settings win over the defaults. Its answer is never sent. */
export function requestsOf(
  examples: readonly Example[],
  { model, maxTokens = DEFAULT_REPLY_TOKENS, schema }: {
    model?: string;
    maxTokens?: number;
    schema?: unknown;
  },
): object[] {
  const format = { type: "json_schema", json_schema: { name: "answer", schema } };
  return examples.map(({ messages, rest: { model: _, ...rest } }) => ({
    temperature: 0,
    ...rest.max_completion_tokens === undefined && { max_tokens: maxTokens },
    ...schema !== undefined && { response_format: format },
    ...rest,
    ...model && { model },
    messages,
  }));
}

export async function replay(
  endpoint: Endpoint,
  requests: readonly object[],
  traffic: Traffic,
): Promise<Replay> {
  const { users, rate, count } = traffic;
  using bar = progress("Replaying", count);
  const timings: TimedRequest[] = [];
  const ask = async (index: number, dueMs?: number) => {
    timings[index] = await timeRequest(endpoint, requests[index % requests.length], dueMs);
    bar.advance();
  };
  const startMs = performance.now();
  const running: Promise<void>[] = [];
  if (users) {
    let next = 0;
    const user = async () => {
      while (next < count) await ask(next++);
    };
    running.push(...Array.from({ length: users }, user));
  } else {
    for (const [index, offsetMs] of arrivalsMs(count, rate!).entries()) {
      await sleep(Math.max(0, startMs + offsetMs - performance.now()));
      running.push(ask(index, Math.min(startMs + offsetMs, performance.now())));
    }
  }
  await Promise.all(running);
  return summarize(traffic, timings, (performance.now() - startMs) / 1000, requests.length);
}

/** Independent arrivals, bursts included, that fill the time in which `rate` gives `count`. */
export function arrivalsMs(count: number, rate: number): number[] {
  const random = seededRandom(1);
  const later = Array.from({ length: count - 1 }, () => 1000 * random() * count / rate);
  return [0, ...later.sort((a, b) => a - b)];
}

/** Doubles the users until a replay fails, then halves the gap. Gives 0 if one user is too many. */
export async function mostUsers(
  run: (traffic: Traffic) => Promise<Replay>,
  passes: (replay: Replay) => boolean,
  { count, limit }: { count: number; limit: number },
): Promise<{ users: number; replays: Replay[] }> {
  const replays: Replay[] = [];
  let [good, bad] = [0, limit + 1];
  while (bad - good > 1) {
    const users = bad > limit ? Math.min(limit, 2 * good || 1) : (good + bad) >> 1;
    const result = await run({ users, rate: null, count: Math.max(count, LEAST_TURNS * users) });
    note(`Users: ${users}, p95: ${result.p95_ms} ms, errors: ${result.errors}`);
    replays.push(result);
    if (passes(result)) good = users;
    else bad = users;
  }
  return { users: good, replays: replays.sort((a, b) => a.users! - b.users!) };
}

function summarize({ users, rate }: Traffic, all: TimedRequest[], seconds: number, rows: number) {
  const done = all.filter(({ error }) => error === undefined);
  const at = (key: "totalMs" | "firstTokenMs", share: number) =>
    done.length ? rounded(quantile(done.map((each) => each[key]), share)) : null;
  const causes = Map.groupBy(all.flatMap(({ error }) => error ?? []), (cause) => cause);
  const outputTokens = sum(done.map((each) => each.outputTokens));
  const cutOff = done.filter((each) => each.cutOff).length;
  return {
    users,
    rate,
    requests: all.length,
    errors: all.length - done.length,
    error_causes: [...causes].map(([cause, { length }]) => ({ cause, requests: length })),
    seconds: rounded(seconds),
    requests_per_s: rounded(done.length / seconds),
    output_tokens: outputTokens,
    output_tokens_per_s: rounded(outputTokens / seconds),
    p50_ms: at("totalMs", 0.5),
    p95_ms: at("totalMs", 0.95),
    p99_ms: at("totalMs", 0.99),
    first_token_p50_ms: at("firstTokenMs", 0.5),
    first_token_p95_ms: at("firstTokenMs", 0.95),
    first_token_p99_ms: at("firstTokenMs", 0.99),
    warnings: [
      all.length < FEW_REQUESTS && `${all.length} requests are too few for a p95: give more rows`,
      users && all.length < users && `${all.length} requests cannot keep ${users} users busy`,
      all.length > rows && "Rows were sent again, and a server that caches prompts gains by that",
      cutOff && `Answers that were cut off at their limit on tokens: ${cutOff}`,
    ].filter((warning) => typeof warning === "string"),
    /** Of the requests that were answered, in the order in which they were sent. */
    timings: done.map(({ firstTokenMs, totalMs }) => (
      { first_token_ms: rounded(firstTokenMs), total_ms: rounded(totalMs) }
    )),
  };
}
