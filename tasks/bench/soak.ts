import { setTimeout as sleep } from "node:timers/promises";
import { Option } from "commander";
import { seededRandom } from "../../lib/base/random.ts";
import { tempFolder } from "../../lib/base/testing.ts";
import { median, sum } from "../../lib/math/stats.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import { tinyCheckpoint } from "../../lib/model/testing.ts";
import { RUNTIME_NAMES } from "../../lib/runtimes/registry.ts";
import type { SoakOptions, SoakResult } from "../../lib/site/benchmarks.ts";
import type { Variant } from "../../lib/variant/variant.ts";
import { benchCommand, publish, recordTable, wholeNumber, withKeptRows } from "../cli.ts";
import { poller } from "./shared/poller.ts";
import { childrenOf, residentBytes } from "./shared/processes.ts";
import { post, readMetric, startServer } from "./shared/serving_client.ts";
import { variantsToServe } from "./shared/serving_variants.ts";

const ABORTED_SHARE = 0.1;
const TIMEOUT_MS = 60_000;
const MEMORY_SAMPLES = 20;

export default benchCommand(
  "soak",
  "Send mixed requests from many clients to a server on loopback, and abort a tenth",
  "bench soak --out soak.json",
)
  .argument("[targets...]", "what to serve (default: a tiny random model on both runtimes)")
  .option("--clients <n>", "clients at once", wholeNumber(1, 256), 64)
  .option("--requests <n>", "requests in all", wholeNumber(20, 100_000), 20_000)
  .option("--threads <n>", "threads of the engine", wholeNumber(), 1)
  .addOption(new Option("--runtime <name>", "only this one").choices(RUNTIME_NAMES))
  .action(async (targets: string[], flags) => {
    await using folder = await tempFolder();
    const tiny = await tinyCheckpoint(folder.path, "llama");
    const variants = (await variantsToServe(targets, tiny, "f32")).map((variant) =>
      targets.length ? variant : { ...variant, model: "a two-layer llama with random weights" }
    );
    const { clients, requests, threads } = flags;
    const options = { clients, requests, threads };
    const measured = [];
    for (const variant of variants) {
      if (variant.runtime === (flags.runtime ?? variant.runtime)) {
        measured.push(await soak(variant, options));
      }
    }
    const rows = flags.runtime ? await withKeptRows(flags, "rows", "runtime", measured) : measured;
    await publish(
      flags,
      { ...options, rows } satisfies SoakResult,
      () =>
        recordTable(rows.map((row) => ({
          runtime: row.runtime,
          completed: row.completed,
          aborted: row.aborted,
          refused: row.refused,
          "5xx": row.server_errors,
          lost: row.lost,
          "health p99 ms": row.health.p99_ms,
          "memory growth": row.memory_growth,
        }))),
    );
  });

/** Every route, streamed and not, in both priorities, with schemas that are new and old. */
function mixedRequest(index: number, random: () => number): [path: string, body: object] {
  const below = (limit: number) => Math.floor(random() * limit);
  const prompt = `Request ${index}: ${"more words ".repeat(below(4))}`;
  const messages = [{ role: "system", content: "Be brief." }, { role: "user", content: prompt }];
  const shared = { max_tokens: 2 + below(14), priority: below(4) ? "interactive" : "batch" };
  const streams = { ...shared, stream: random() < 0.5 };
  const schema = { properties: { n: { type: "integer", maximum: below(40) } }, required: ["n"] };
  const tools = [{ type: "function", function: { name: "f", parameters: schema } }];
  const kinds: [string, object][] = [
    ["/v1/completions", { ...streams, prompt, top_k: 40, stop: ["ee"] }],
    ["/v1/completions", { ...streams, prompt, n: 2, logprobs: 2 }],
    ["/v1/chat/completions", { ...streams, messages, top_p: 0.9 }],
    ["/v1/chat/completions", { ...streams, messages, response_format: { type: "json_object" } }],
    ["/v1/chat/completions", { ...streams, messages, tools, tool_choice: "none" }],
    ["/infer", { ...shared, prompt }],
    ["/infer", { ...shared, prompt, format: { type: "object", ...schema } }],
  ];
  return kinds[below(kinds.length)];
}

async function soak(variant: Variant, { clients, requests, threads }: SoakOptions) {
  await using server = await startServer([variant.path, "--threads", `${threads}`, "--slots", "8"]);
  const { url, pid } = server;
  const [enginePid] = childrenOf(pid);
  const counts = { completed: 0, aborted: 0, refused: 0, server_errors: 0, lost: 0 };
  const memory: { requests: number; server_bytes: number; engine_bytes: number }[] = [];
  const send = async (index: number): Promise<keyof typeof counts> => {
    const random = seededRandom(index);
    const [path, body] = mixedRequest(index, random);
    const aborts = index % Math.round(1 / ABORTED_SHARE) === 0;
    const abort = new AbortController();
    const timer = setTimeout(() => abort.abort(), aborts ? 300 * random() : TIMEOUT_MS);
    try {
      // One that is to be aborted asks for all the context, so that it is still there to abort.
      const long = aborts && { max_tokens: 4096, ignore_eos: true, stop: null };
      const response = await post(url + path, { ...body, ...long }, abort.signal);
      const text = await response.text();
      if (response.status >= 500 || /^data: \{"error"/m.test(text)) return "server_errors";
      if (!response.ok) return "refused";
      const ended = "stream" in body && body.stream
        ? text.endsWith("[DONE]\n\n")
        : JSON.parse(text);
      return ended && /"finish_reason":"(stop|length)"/.test(text) ? "completed" : "lost";
    } catch {
      return aborts && abort.signal.aborted ? "aborted" : "lost";
    } finally {
      clearTimeout(timer);
    }
  };

  using healthPoller = poller(`${url}/health`);
  const startMs = performance.now();
  let [next, done] = [0, 0];
  await Promise.all(Array.from({ length: clients }, async () => {
    while (next < requests) {
      const outcome = await send(next++);
      counts[outcome]++;
      if (++done % Math.ceil(requests / MEMORY_SAMPLES)) continue;
      const [server_bytes, engine_bytes] = [pid, enginePid].map(residentBytes);
      memory.push({ requests: done, server_bytes, engine_bytes });
    }
  }));
  const seconds = (performance.now() - startMs) / 1000;
  const health = healthPoller.take();
  await sleep(300);
  const totals = memory.map(({ server_bytes, engine_bytes }) => server_bytes + engine_bytes);
  const quarter = (index: number) =>
    median(totals.filter((_, at) => Math.floor(4 * at / totals.length) === index));
  const left = [await readMetric(url, "slots_busy"), await readMetric(url, "queue_depth")];
  return {
    model: variant.model,
    runtime: variant.runtime,
    precision: variant.precision,
    seconds: rounded(seconds),
    ...counts,
    jobs_left: sum(left),
    preemptions: await readMetric(url, "preemptions_total"),
    engine_restarts: await readMetric(url, "engine_restarts_total"),
    health,
    /** The last quarter of the run over the third, once heaps have reached their working size. */
    memory_growth: rounded(quarter(3) / quarter(2) - 1),
    memory,
  };
}
