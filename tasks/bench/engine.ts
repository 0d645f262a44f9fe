import { basename } from "node:path";
import { InputError } from "../../lib/base/errors.ts";
import { formatBytes } from "../../lib/base/units.ts";
import { thisHost } from "../../lib/host/identity.ts";
import { median, sum } from "../../lib/math/stats.ts";
import { rounded } from "../../lib/measure/footprint.ts";
import { defaultText } from "../../lib/model/corpus.ts";
import { loadGgufTokenizer } from "../../lib/runtimes/llama_cpp/tokenizer.ts";
import { loadLibrary } from "../../lib/runtimes/native/library.ts";
import type { EngineResult } from "../../lib/site/benchmarks.ts";
import { resolveTarget } from "../../lib/variant/target.ts";
import { benchCommand, publish, wholeNumber, withKeptRows } from "../cli.ts";
import {
  CLIENTS,
  type Contender,
  OUTPUT_TOKENS,
  overHttp,
  readsOf,
  type Test,
  TESTS,
} from "./engine/contenders.ts";
import { LATHE, rowsOf, rowsTable } from "./engine/scores.ts";
import { stepCosts } from "./engine/steps.ts";
import { takeTurns } from "./engine/turns.ts";
import { llamaTool, startLlamaServer } from "./shared/llama_tools.ts";
import { childrenOf, privateBytes, residentBytes } from "./shared/processes.ts";
import { startServer } from "./shared/serving_client.ts";

const HARD_TESTS: Record<string, Test> = {
  "1 client, context 4096": { kind: "serve", promptTokens: 4096, clients: 1 },
  "1 client, busy neighbour": { kind: "serve", promptTokens: 32, clients: 1, hasNeighbour: true },
};

/** Each test reports a peer at the best of these settings. */
const PEERS = {
  "llama-server": { variable: "LLAMA_CPP_BIN", settings: [["-fa", "on"], ["-fa", "off"]] },
  "ik_llama.cpp": {
    variable: "IK_LLAMA_CPP_BIN",
    settings: [["-fa", "on", "--run-time-repack"], ["-fa", "on"]],
  },
};

export default benchCommand(
  "engine",
  "Time Lathe's engine over HTTP beside llama-server (LLAMA_CPP_BIN) and ik_llama.cpp's " +
    "(IK_LLAMA_CPP_BIN), on the same files",
  "bench engine model-Q4_K_M.gguf --out engine.json",
)
  .argument("<files...>", "GGUF files")
  .option("--rounds <n>", "turns that each side takes", wholeNumber(), 5)
  .option("--output-tokens <n>", "tokens that each request makes", wholeNumber(2), OUTPUT_TOKENS)
  .option("--hard", "also time a context of 4096 tokens, and a run beside a busy process")
  .action(async (paths: string[], flags) => {
    const tests = { ...TESTS, ...flags.hard && HARD_TESTS };
    const result: EngineResult = { vector_path: (await loadLibrary()).path, files: [] };
    for (const path of paths) result.files.push(await benchFile(path, tests, flags));
    result.files = await withKeptRows(flags, "files", "model", result.files);
    await publish(flags, result, ({ files }) => files.map(describe).join("\n\n"));
  });

function describe(file: EngineResult["files"][number]): string {
  const list = (values: object, format: (value: number) => string) =>
    Object.entries(values).map(([name, value]) => `${name} ${format(value)}`).join(", ");
  return [
    `${file.model}, ${formatBytes(file.bytes)}`,
    rowsTable(file.rows),
    ...file.steps.map((each) =>
      `On ${each.vector_path} a step takes ${each.step_ms} ms. With 4 tokens it takes ` +
      `${each.four_token_ratio} times that, with 8 ${each.eight_token_ratio}, and when greedy ` +
      `${each.greedy_ratio}, which changed ${each.greedy_changes} of ${each.greedy_tokens} tokens`
    ),
    `Ready in: ${list(file.start_s, (seconds) => `${seconds} s`)}`,
    `Lathe's memory: ${list(file.memory_bytes, formatBytes)}`,
    ...Object.entries(file.missing).map(([name, reason]) => `${name} is missing: ${reason}`),
  ].join("\n");
}

async function benchFile(
  target: string,
  tests: Record<string, Test>,
  { rounds, outputTokens }: { rounds: number; outputTokens: number },
): Promise<EngineResult["files"][number]> {
  const { path, bytes, layout } = await resolveTarget(target);
  if (!layout) throw new InputError(`Lathe's engine cannot run ${target}`);
  const { threads } = thisHost();
  const reads = readsOf(layout, 2);
  const lengths = Object.values(tests).map(({ promptTokens }) => promptTokens + outputTokens);
  const room = { slots: CLIENTS, contextTokens: Math.max(...lengths) + OUTPUT_TOKENS };

  await using running = new AsyncDisposableStack();
  const field: Contender[] = [];
  const starts: Record<string, number[]> = {};
  async function enter<Server extends { url: string; startS: number } & AsyncDisposable>(
    name: string,
    start: () => Promise<Server>,
    setting?: string,
  ): Promise<Server> {
    for (starts[name] ??= []; starts[name].length < 2;) {
      await using server = await start();
      starts[name].push(server.startS);
    }
    const server = running.use(await start());
    if (starts[name].length < 3) starts[name].push(server.startS);
    field.push({ name, setting, reads, ...overHttp(server.url, outputTokens) });
    return server;
  }

  const flags = ["--engine", "lathe", "--no-speculation", "--threads", threads];
  const sizes = ["--slots", room.slots, "--context-tokens", room.contextTokens];
  const { pid } = await enter(LATHE, () => startServer([path, ...flags, ...sizes].map(String)));
  const load = TESTS["8 clients"];
  const prompts = Array.from(
    { length: load.clients },
    (_, id) => Array(load.promptTokens).fill(id),
  );
  await field[0].run(load, prompts);
  const memory_bytes = {
    server: residentBytes(pid),
    engine: sum(childrenOf(pid).map(privateBytes)),
    cache: load.clients * (load.promptTokens + outputTokens) * reads.tokenBytes,
  };

  const missing: Record<string, string> = {};
  for (const [name, { variable, settings }] of Object.entries(PEERS)) {
    const program = llamaTool("llama-server", variable);
    if (!program) missing[name] = `${variable} does not hold llama-server`;
    for (const args of program ? settings : []) {
      const start = () =>
        startLlamaServer(path, { threads, flash_attention: true }, room, [program!, ...args]);
      await enter(name, start, args.join(" "));
    }
  }

  using tokenizer = await loadGgufTokenizer(path);
  const { turns, bandwidth } = await takeTurns(tokenizer, tests, field, rounds);
  const text = tokenizer.encode(defaultText("evaluation").slice(0, 10_000));
  const steps = await stepCosts(path, threads, text);
  return {
    model: basename(path),
    rounds,
    output_tokens: outputTokens,
    bytes,
    bandwidth_gb_per_s: bandwidth,
    missing,
    start_s: Object.fromEntries(
      Object.entries(starts).map(([name, times]) => [name, rounded(median(times), 3)]),
    ),
    memory_bytes,
    four_token_step_ratio: steps[0].four_token_ratio,
    steps,
    rows: rowsOf(turns, bandwidth),
  };
}
