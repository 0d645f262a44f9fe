import { setTimeout as sleep } from "node:timers/promises";
import { seededRandom } from "../../lib/base/random.ts";
import { median, quantile, sum } from "../../lib/math/stats.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import { defaultText } from "../../lib/model/corpus.ts";
import { DEFAULT_SLOTS } from "../../lib/optimize/serving.ts";
import type { ServingResult } from "../../lib/site/benchmarks.ts";
import type { Variant } from "../../lib/variant/variant.ts";
import { benchCommand, publish, recordTable, wholeNumber } from "../cli.ts";
import { cpuMs } from "./shared/processes.ts";
import {
  post,
  readMetric,
  type RunningServer,
  startServer,
  streamed,
} from "./shared/serving_client.ts";
import { variantsToServe } from "./shared/serving_variants.ts";

const SAMPLING = { temperature: 0.8, top_k: 40 };
const OUTPUT_TOKENS = 192;
const PASSAGE_WORDS = 60;
const PEOPLE = {
  type: "array",
  minItems: 8,
  items: {
    type: "object",
    properties: {
      name: { type: "string", maxLength: 24 },
      age: { type: "integer", minimum: 0, maximum: 120 },
      born: { type: "string", format: "date" },
      role: { enum: ["captain", "cook", "engineer"] },
      active: { type: "boolean" },
    },
    required: ["name", "age", "born", "role", "active"],
    additionalProperties: false,
  },
};

export default benchCommand(
  "serving",
  "Time the server's start, its cost a token, schemas, preemption and speculation",
  "bench serving --out serving.json",
)
  .argument("[targets...]", "what to serve (default: --model in q4 on both runtimes)")
  .option("--model <name>", "a Hub id or a checkpoint folder", "distilbert/distilgpt2")
  .option("--rounds <n>", "turns that each side takes", wholeNumber(), 5)
  .action(async (targets: string[], flags) => {
    const result = await benchServing(await variantsToServe(targets, flags.model), flags.rounds);
    await publish(flags, result, ({ rows }) =>
      recordTable(rows.map((row) => ({
        runtime: row.runtime,
        "start s": row.start_s,
        "ms/token": row.overhead.outside_step_ms_per_token,
        "+ schema": row.overhead.schema_adds_ms_per_token,
        "busy/idle first token": row.preemption.map(({ ratio }) => ratio).join(", "),
        speculation: row.speculation.map(({ speedup }) => speedup).join(", "),
      }))));
  });

/** What the server adds to a variant's forward passes, and what preemption and speculation give. */
async function benchServing(variants: Variant[], rounds: number): Promise<ServingResult> {
  const rows = [];
  for (const variant of variants) rows.push(await benchVariant(variant, rounds));
  return { slots: DEFAULT_SLOTS, rounds, rows };
}

async function benchVariant({ path, model, runtime, precision }: Variant, rounds: number) {
  const starts: number[] = [];
  for (let i = 0; i < 2; i++) {
    await using server = await startServer([path]);
    starts.push(server.startS);
  }
  await using plain = await startServer([path, "--no-speculation"]);
  await using usual = await startServer([path]);
  const passages = defaultText("evaluation").split("\n\n", rounds).map((passage) =>
    passage.split(/\s+/, PASSAGE_WORDS).join(" ")
  );
  return {
    model,
    runtime,
    precision,
    start_s: rounded(median([...starts, plain.startS, usual.startS])),
    overhead: await overhead(plain, rounds),
    preemption: [await preemption(usual, 32, rounds), await preemption(usual, 2, rounds)],
    speculation: [
      await speculation(
        usual,
        plain,
        "repeats its prompt",
        passages.map((passage) => ({
          prompt: `${passage}\n\n${passage}\n\n${passage.split(" ", 4).join(" ")}`,
          temperature: 0,
        })),
      ),
      await speculation(
        usual,
        plain,
        "new text",
        passages.map((prompt) => ({ prompt, ...SAMPLING })),
      ),
    ],
  };
}

/** The client's time less the forward passes', for free text and under a schema, in turns. */
async function overhead({ url, pid }: RunningServer, rounds: number) {
  const response_format = { type: "json_schema", json_schema: { schema: PEOPLE } };
  const run = async (seed: number, extra: object) => {
    await (await post(`${url}/metrics/dispatch/reset`, {})).json();
    const body = { prompt: "The crew, as JSON:", max_tokens: OUTPUT_TOKENS, ignore_eos: true };
    const { totalMs, tokens } = await streamed(url, { ...body, ...SAMPLING, seed, ...extra });
    const { cpu, gpu } = await (await fetch(`${url}/metrics/dispatch`)).json();
    const stepsMs = (cpu.sum_ms ?? 0) + (gpu.sum_ms ?? 0);
    return { step: stepsMs / tokens, outside: (totalMs - stepsMs) / tokens, tokens };
  };
  for (const extra of [{ response_format }, {}]) await run(0, extra);
  const startCpuMs = cpuMs(pid);
  const [free, constrained] = [[], []] as Awaited<ReturnType<typeof run>>[][];
  for (let round = 1; round <= rounds; round++) {
    free.push(await run(round, {}));
    constrained.push(await run(round, { response_format }));
  }
  const tokens = sum([...free, ...constrained].map(({ tokens }) => tokens));
  return {
    step_ms: rounded(median(free.map(({ step }) => step))),
    outside_step_ms_per_token: rounded(median(free.map(({ outside }) => outside))),
    http_cpu_ms_per_token: rounded((cpuMs(pid) - startCpuMs) / tokens),
    schema_adds_ms_per_token: rounded(
      median(constrained.map(({ outside }, round) => outside - free[round].outside)),
    ),
  };
}

async function preemption({ url }: RunningServer, promptTokens: number, rounds: number) {
  const random = seededRandom(promptTokens);
  const prompt = (length: number) => Array.from({ length }, () => Math.floor(256 * random()));
  const probe = async () => {
    await sleep(10 + 20 * random());
    return (await streamed(url, { prompt: prompt(promptTokens), max_tokens: 1 })).firstTokenMs;
  };
  const [idle, busy]: number[][] = [[], []];
  for (let round = 0; round < rounds; round++) {
    for (let i = 0; i < 3; i++) idle.push(await probe());
    const abort = new AbortController();
    const before = await readMetric(url, "first_token_seconds_count");
    const batch = Array.from({ length: DEFAULT_SLOTS }, () => {
      const body = { prompt: prompt(32), max_tokens: 900, ignore_eos: true, priority: "batch" };
      return streamed(url, { ...body, ...SAMPLING }, abort.signal).catch(() => {});
    });
    while (await readMetric(url, "first_token_seconds_count") < before + batch.length) {
      await sleep(20);
    }
    const preemptions = await readMetric(url, "preemptions_total");
    for (let i = 0; i < 3; i++) busy.push(await probe());
    if (await readMetric(url, "preemptions_total") === preemptions) {
      throw new Error("The batch work ended too soon to be preempted: use a longer context");
    }
    abort.abort();
    await Promise.all(batch);
    await sleep(50);
  }
  return {
    prompt_tokens: promptTokens,
    idle_first_token_ms: rounded(median(idle)),
    busy_first_token_ms: rounded(median(busy)),
    busy_first_token_p95_ms: rounded(quantile(busy, 0.95)),
    ratio: rounded(median(busy) / median(idle)),
  };
}

async function speculation(
  on: RunningServer,
  off: RunningServer,
  workload: string,
  bodies: { prompt: string; temperature: number }[],
) {
  const ratios: number[] = [];
  let same = 0;
  for (const body of bodies) {
    const runs = [];
    for (const { url } of [on, off]) {
      // The other server's threads spin for a while after their last step.
      await sleep(150);
      runs.push(await streamed(url, { ...body, max_tokens: 48, ignore_eos: true }));
    }
    const [withMs, withoutMs] = runs.map(({ totalMs, firstTokenMs }) => totalMs - firstTokenMs);
    ratios.push(withoutMs / withMs);
    same += Number(runs[0].text === runs[1].text);
  }
  const same_output_rounds = bodies[0].temperature === 0 ? same : null;
  return { workload, speedup: rounded(median(ratios)), same_output_rounds };
}
