/** What other clients wait, and what the server holds, while one client asks for too much. */
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { tempFolder } from "../../lib/base/testing.ts";
import { sum } from "../../lib/math/stats.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import { writeSyntheticCheckpoint } from "../../lib/model/synthetic.ts";
import { TINY_CONFIGS } from "../../lib/model/testing.ts";
import { shortName } from "../../lib/report/variants.ts";
import { rawPost, until } from "../../lib/server/testing.ts";
import type { IsolationResult } from "../../lib/site/benchmarks.ts";
import { compile } from "../../lib/variant/compile.ts";
import { resolveTarget } from "../../lib/variant/target.ts";
import type { Variant } from "../../lib/variant/variant.ts";
import { benchCommand, publish, recordTable, wholeNumber, withKeptRows } from "../cli.ts";
import { poller } from "./shared/poller.ts";
import { childrenOf, residentBytes } from "./shared/processes.ts";
import { post, readMetric, startServer } from "./shared/serving_client.ts";

const CONTEXT_TOKENS = 4096;
const CHAT = "/v1/chat/completions";
const messages = [{ role: "user", content: "Tell a long story." }];
const SCORED = { messages, logprobs: true, top_logprobs: 20, ignore_eos: true };
const ONE_TOKEN = { prompt: "Hello", max_tokens: 1, cache_prompt: false };

export default benchCommand(
  "isolation",
  "Time /health and a one-token request while another client asks for too much",
  "bench isolation --out isolation.json",
)
  .argument("[target]", "what to serve (default: a tiny random model)")
  .option("--seconds <n>", "for each load", wholeNumber(), 5)
  .option("--threads <n>", "threads of the engine", wholeNumber(), 1)
  .action(async (target: string | undefined, flags) => {
    await using folder = await tempFolder();
    const variant = target ? await resolveTarget(target) : await tinyVariant(folder.path);
    const run = await benchIsolation(variant, flags.seconds, flags.threads);
    const runs = await withKeptRows(flags, "runs", "model", [run]);
    await publish(flags, { runs }, () =>
      recordTable(run.rows.map((row) => ({
        load: row.load,
        outcome: row.outcome,
        "health max ms": row.health.max_ms,
        "token p50 ms": row.one_token.p50_ms,
        "p95": row.one_token.p95_ms,
        "max": row.one_token.max_ms,
        "added MiB": Math.round(row.added_bytes / 2 ** 20),
      }))));
  });

async function tinyVariant(parent: string): Promise<Variant> {
  const folder = join(parent, "tiny");
  const config = { ...TINY_CONFIGS.llama, max_position_embeddings: CONTEXT_TOKENS };
  await writeSyntheticCheckpoint(folder, config);
  const variant = await compile(folder, { runtime: "gguf" });
  return { ...variant, model: "a two-layer llama with random weights" };
}

/** Goes on until the signal, and then hangs up. Gives the statuses that it saw. */
type Load = (url: string, signal: AbortSignal) => Promise<number[]>;

/** Each round's request differs where a cache would otherwise spare the work. */
function repeated(bodyOf: (round: number) => object, pauseMs = 0): Load {
  return async (url, signal) => {
    const statuses = new Set<number>();
    try {
      for (let round = 0;; round++) {
        const response = await post(url + CHAT, bodyOf(round), signal);
        statuses.add(response.status);
        await response.body!.pipeTo(new WritableStream());
        await sleep(pauseMs, null, { signal });
      }
    } catch (error) {
      if (!signal.aborted) throw error;
    }
    return [...statuses];
  };
}

const unreadStreams: Load = async (url, signal) => {
  using sockets = new DisposableStack();
  const body = { ...SCORED, max_tokens: 4000, stream: true };
  for (let count = 0; count < 30; count++) sockets.use(await rawPost(url, CHAT, body));
  await until(() => signal.aborted).catch(() => {});
  return [];
};

const withSchema = (schema: object) => ({
  messages,
  max_tokens: 8,
  response_format: { type: "json_schema", json_schema: { name: "x", schema } },
});
const wordOf = (characters: number) => () => ({
  messages: [{ role: "user", content: "ab".repeat(characters / 2) }],
});

/** A request that is refused at once is repeated ten times a second, not as fast as it can be. */
const LOADS: Record<string, Load> = {
  "None": (_, signal) => until(() => signal.aborted).then(() => []),
  "64 answers of 4,000 scored tokens": repeated(
    () => ({ ...SCORED, n: 64, max_tokens: 4000 }),
    100,
  ),
  "The same, up to the limit": repeated(() => ({ ...SCORED, n: 64 })),
  "The same, whole and streamed": repeated(
    () => ({ ...SCORED, n: 64, max_tokens: 4000, stream: true }),
  ),
  "30 scored streams that nobody reads": unreadStreams,
  "A pattern of nested repeats": repeated(
    (round) => withSchema({ type: "string", pattern: `^((a{1,100}){1,100}){1,${100 + round}}$` }),
    100,
  ),
  "1,000 properties": repeated((round) =>
    withSchema({
      properties: Object.fromEntries(
        Array.from({ length: 1000 }, (_, index) => [`p${round}_${index}`, { type: "string" }]),
      ),
    })
  ),
  "1 MB of text with no space": repeated(wordOf(1_000_000), 100),
  "130 KB of it, which is tokenized": repeated(wordOf(130_000), 100),
};

async function benchIsolation(
  variant: Variant,
  seconds: number,
  threads: number,
): Promise<IsolationResult["runs"][number]> {
  const settings = ["--threads", `${threads}`, "--context-tokens", `${CONTEXT_TOKENS}`];
  await using server = await startServer([variant.path, ...settings]);
  const { url, pid } = server;
  const family = (pid: number): number[] => [pid, ...childrenOf(pid).flatMap(family)];
  const memoryBytes = () => sum(family(pid).map(residentBytes));
  using health = poller(`${url}/health`);
  using oneToken = poller(`${url}/v1/completions`, ONE_TOKEN);
  await sleep(1000);
  const rows = [];
  for (const [load, run] of Object.entries(LOADS)) {
    for (const each of [health, oneToken]) each.take();
    const samples = [memoryBytes()];
    const timer = setInterval(() => samples.push(memoryBytes()), 100);
    const stop = new AbortController();
    const ended = run(url, stop.signal);
    await Promise.race([sleep(1000 * seconds), ended]);
    const waits = { health: health.take(), one_token: oneToken.take() };
    stop.abort();
    const statuses = await ended;
    clearInterval(timer);
    await until(async () => await readMetric(url, "slots_busy") === 0);
    const added_bytes = Math.max(...samples) - samples[0];
    rows.push({ load, outcome: statuses.join(", "), ...waits, added_bytes });
  }
  const [{ one_token: idle }] = rows;
  return {
    model: shortName(variant.model),
    runtime: variant.runtime,
    precision: variant.precision,
    seconds,
    threads,
    rows: rows.map((row) => ({ ...row, ratio: rounded(row.one_token.p50_ms / idle.p50_ms) })),
  };
}
