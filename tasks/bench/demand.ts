import { setTimeout as sleep } from "node:timers/promises";
import { Option } from "commander";
import { InputError } from "../../lib/base/errors.ts";
import { seededRandom } from "../../lib/base/random.ts";
import { usableThreads } from "../../lib/host/limits.ts";
import { median, sum } from "../../lib/math/stats.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import { memoryNeed, SERVER_BYTES } from "../../lib/server/pool/memory_need.ts";
import { type LocalModel, localModels } from "../../lib/store/local_models.ts";
import { named } from "../../lib/store/names.ts";
import { benchCommand, keptParts, publish, wholeNumber } from "../cli.ts";
import { llamaTool, startLlamaServer } from "./shared/llama_tools.ts";
import { childrenOf, residentBytes } from "./shared/processes.ts";
import { post, readMetric, startServer } from "./shared/serving_client.ts";

const CLIENTS = 8;
const SMALL = { slots: 2, context_tokens: 512 };
const SAMPLE_MS = 20;
const PROMPT = "The capital of France is";

export default benchCommand(
  "demand",
  "Swap three models through room for two, and time the first one's first token from cold",
  "bench demand llama3.2:1b qwen3:0.6b smollm2:360m --out demand.json",
)
  .argument("<names...>", "local language models, as `lathe models` lists them")
  .addOption(new Option("--only <part>", "run one part").choices(["swapping", "cold"]))
  .option("--requests <n>", "requests while swapping", wholeNumber(), 500)
  .option("--rounds <n>", "cold starts of each server", wholeNumber(), 5)
  .option("--threads <n>", "threads of each engine", wholeNumber(), usableThreads())
  .action(async (names: string[], flags) => {
    const { only, requests, rounds, threads } = flags;
    const local = await localModels();
    const models = names.flatMap((name) => named(local, name) ?? []);
    if (models.length < names.length || (only !== "cold" && models.length !== 3)) {
      throw new InputError("Name three local models, or one with --only cold");
    }
    const result = {
      ...await keptParts(flags),
      ...only !== "cold" && { swapping: await swapping(models, requests, threads) },
      ...only !== "swapping" && { cold: await cold(models[0], rounds, threads) },
    };
    await publish(flags, result, () => JSON.stringify(result, null, 2));
  });

async function swapping(models: LocalModel[], requests: number, threads: number) {
  const { slots, context_tokens } = SMALL;
  const needs = models.map((model) => memoryNeed([model], { sequences: slots, context_tokens }));
  // Halfway between two models and three, since a server adds a little to each for spare caches.
  const limitBytes = Math.round(SERVER_BYTES + sum(needs) - Math.min(...needs) / 2);
  const flags = {
    threads,
    slots,
    "context-tokens": context_tokens,
    "max-memory": `${limitBytes}B`,
  };
  await using server = await startServer(["--on-demand", ...argumentsOf(flags)]);
  const { url, pid } = server;
  const names = models.map(({ name }) => name);

  // A checkpoint is converted at its first request, which may unload the others.
  for (const name of names) await answers(url, name, 0);
  const others = childrenOf(pid);
  await answers(url, names[0], 0);
  const firstEngine = childrenOf(pid).find((child) => !others.includes(child));
  if (!firstEngine) throw new Error("All three models stayed loaded, so none would be swapped");
  let peakBytes = 0;
  const sampler = setInterval(() => {
    peakBytes = Math.max(peakBytes, sum([pid, ...childrenOf(pid)].map(residentBytes)));
  }, SAMPLE_MS);
  using stack = new DisposableStack();
  stack.defer(() => clearInterval(sampler));

  // Half of the clients ask the model whose engine is killed, so some of them are in its queue.
  await answers(url, names[1], 0);
  const long = { max_tokens: 96, ignore_eos: true };
  const generated = () => readMetric(url, "generated_tokens_total");
  const before = await generated();
  const underWay = Array.from(
    { length: CLIENTS },
    (_, at) => answers(url, names[at % 2], at % 2, long),
  );
  while (await generated() < before + 4 * CLIENTS) await sleep(SAMPLE_MS);
  Deno.kill(firstEngine, "SIGKILL");
  const survived = await Promise.all(underWay);
  const lost = (side: number) => survived.filter((ok, at) => at % 2 === side && !ok).length;

  const random = seededRandom(1);
  const order = Array.from({ length: requests }, () => names[Math.floor(3 * random())]).entries();
  let succeeded = 0;
  await Promise.all(Array.from({ length: CLIENTS }, async () => {
    for (const [index, name] of order) {
      if (await answers(url, name, index)) succeeded++;
    }
  }));
  return {
    models: names,
    threads,
    ...SMALL,
    clients: CLIENTS,
    requests,
    failed: requests - succeeded,
    loads: await readMetric(url, "loads_total"),
    limit_bytes: limitBytes,
    peak_bytes: peakBytes,
    kill: { requests_each: CLIENTS / 2, lost_by_its_model: lost(0), lost_by_the_other: lost(1) },
  };
}

/** Whether the model that was named gave a whole answer. `kind` picks the route and the form. */
async function answers(url: string, model: string, kind: number, more = {}): Promise<boolean> {
  const prompt = `${kind}. ${PROMPT}`;
  const [path, input] = kind % 3 === 2
    ? ["chat/completions", { messages: [{ role: "user", content: prompt }] }]
    : ["completions", { prompt }];
  const body = { model, max_tokens: 4, stream: kind % 2 === 0, ...input, ...more };
  const response = await post(`${url}/v1/${path}`, body);
  const text = await response.text();
  return response.ok && text.includes(`"model":${JSON.stringify(model)}`) &&
    /"finish_reason":"(stop|length)"/.test(text);
}

/** The file is in the system's cache, and no process has it loaded. The servers take turns. */
async function cold({ name, path }: LocalModel, rounds: number, threads: number) {
  if (!llamaTool("llama-server")) throw new InputError("Set LLAMA_CPP_BIN to llama.cpp's programs");
  const size = { slots: 1, contextTokens: 4096 };
  const flags = argumentsOf({ threads, slots: size.slots, "context-tokens": size.contextTokens });
  const firstTokenS = async ({ url, startS }: { url: string; startS: number }) => {
    const startMs = performance.now();
    const body = { model: name, prompt: PROMPT, max_tokens: 1, temperature: 0 };
    const response = await post(`${url}/v1/completions`, body);
    const text = await response.text();
    if (!response.ok) throw new Error(`No first token: ${text}`);
    return rounded(startS + (performance.now() - startMs) / 1000);
  };
  const sides = {
    async llama_server() {
      await using server = await startLlamaServer(path, { threads, flash_attention: true }, size);
      return await firstTokenS(server);
    },
    async serve() {
      await using server = await startServer([path, "--name", name, ...flags]);
      return await firstTokenS(server);
    },
    async on_demand() {
      await using server = await startServer(["--on-demand", ...flags]);
      return await firstTokenS({ url: server.url, startS: 0 });
    },
  };
  const times = Object.keys(sides).map((): number[] => []);
  // The first round fills the caches, and is not counted.
  for (let round = 0; round <= rounds; round++) {
    for (const [index, run] of Object.values(sides).entries()) {
      const seconds = await run();
      if (round) times[index].push(seconds);
    }
  }
  const rows = Object.keys(sides).map((side, index) => ({
    side,
    first_token_s: median(times[index]),
    ratio: rounded(median(times[index]) / median(times[0])),
    rounds_s: times[index],
  }));
  return { model: name, threads, slots: size.slots, context_tokens: size.contextTokens, rows };
}

function argumentsOf(flags: Record<string, string | number>): string[] {
  return Object.entries(flags).flatMap(([name, value]) => [`--${name}`, `${value}`]);
}
