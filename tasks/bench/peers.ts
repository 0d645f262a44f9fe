import { thisHost } from "../../lib/host/identity.ts";
import { footprintOf, rounded } from "../../lib/measure/footprint.ts";
import { Evaluator } from "../../lib/measure/quality.ts";
import { DEFAULT_WORKLOAD, settingsFor } from "../../lib/measure/workload.ts";
import { openCheckpoint } from "../../lib/model/checkpoint.ts";
import { loadTokenizer } from "../../lib/model/tokenizer.ts";
import { describeOutcome } from "../../lib/optimize/conclusion.ts";
import { optimize } from "../../lib/optimize/optimize.ts";
import type { Outcome } from "../../lib/optimize/result.ts";
import { executionOf } from "../../lib/policy/cost_model.ts";
import type { PeersResult } from "../../lib/site/benchmarks.ts";
import { compile } from "../../lib/variant/compile.ts";
import { expectedLayout } from "../../lib/variant/recipe.ts";
import { resolveTarget } from "../../lib/variant/target.ts";
import type { Variant } from "../../lib/variant/variant.ts";
import { benchCommand, publish, wholeNumber } from "../cli.ts";
import * as contenders from "./peers/contenders.ts";
import { CLIENTS, type Contender, readsOf, TESTS } from "./peers/contenders.ts";
import { startPyTorch } from "./peers/pytorch.ts";
import { FOUR_BITS, LATHE, rowsOf, rowsTable } from "./peers/scores.ts";
import { takeTurns } from "./peers/turns.ts";
import { llamaTool, startLlamaServer } from "./shared/llama_tools.ts";
import { startServer } from "./shared/serving_client.ts";
import { stockQuantized } from "./shared/stock_quantizer.ts";

const CONTEXT_TOKENS = 1024;

const DEFAULT_MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"];

export default benchCommand(
  "peers",
  "Time what optimize chooses beside llama.cpp (LLAMA_CPP_BIN) and PyTorch (LATHE_PYTHON)",
  "bench peers --model distilbert/distilgpt2 --out peers.json",
)
  .option("--model <models...>", "Hub ids or checkpoint folders", DEFAULT_MODELS)
  .option("--rounds <n>", "turns that each side takes", wholeNumber(), 5)
  // As the default benchmark, it is handed the name of any that does not exist.
  .allowExcessArguments()
  .action(async (flags, command) => {
    if (command.args.length) command.parent.unknownCommand();
    await publish(
      flags,
      await benchPeers(flags.model, flags.rounds),
      ({ models }) =>
        models.map(({ model, choice, kl, peer_kl, rows, missing }) =>
          [
            `${model}: ${choice}, with a KL of ${kl} (Q4_0: ${peer_kl ?? "missing"})`,
            rowsTable(rows),
            ...Object.entries(missing).map(([name, reason]) => `${name} is missing: ${reason}`),
          ].join("\n")
        ).join("\n\n"),
    );
  });

/** Times what `optimize` chooses beside llama.cpp and PyTorch, turn and turn about. */
async function benchPeers(models: string[], rounds: number): Promise<PeersResult> {
  const results = [];
  for (const model of models) results.push(await benchModel(model, rounds));
  return { rounds, models: results };
}

async function benchModel(model: string, rounds: number): Promise<PeersResult["models"][number]> {
  const { threads } = thisHost();
  const stock = await stockQuantized(model, "Q4_0", threads);
  const peerKl = stock && await klOf(stock, await compile(model));
  const { choice, infeasibility } = await optimize({ model, max_kl: peerKl, prompt_tokens: 512 });
  if (!choice) throw new Error(infeasibility!.message);

  await using running = new AsyncDisposableStack();
  const missing: Record<string, string> = {};
  const own = await lathe(model, choice, running);
  const field = [
    ...own.field,
    ...await llamaCpp(stock, threads, running, missing),
    ...await pyTorch(model, threads, running, missing),
  ];
  const tokenizer = await loadTokenizer((await openCheckpoint(model)).folder);
  const { turns, bandwidth } = await takeTurns(tokenizer, TESTS, field, rounds);
  return {
    model,
    choice: describeOutcome(choice),
    kl: rounded(choice.measured!.kl!),
    peer_kl: peerKl ? rounded(peerKl) : null,
    start_s: rounded(own.startS, 3),
    bandwidth_gb_per_s: bandwidth,
    missing,
    rows: rowsOf(turns, bandwidth),
  };
}

async function klOf(variant: Variant, baseline: Variant): Promise<number> {
  const evaluator = await Evaluator.open({ baseline });
  const { kl } = await evaluator.remembered(variant);
  evaluator.release();
  return kl!;
}

async function lathe(model: string, choice: Outcome, running: AsyncDisposableStack) {
  const variant = await resolveTarget(choice.path!);
  const { runtime, layout } = variant;
  const settings = { ...choice.settings, context_tokens: CONTEXT_TOKENS };
  const footprint = footprintOf(layout!);
  const { valueBytes } = executionOf({ runtime, footprint, settings, workload: DEFAULT_WORKLOAD });
  const reads = readsOf(layout!, valueBytes);
  // With no target it serves the last choice, with its settings.
  const flags = ["--slots", CLIENTS, "--context-tokens", CONTEXT_TOKENS, "--no-speculation"];
  const starts = [];
  for (let i = 0; i < 2; i++) {
    await using server = await startServer(flags.map(String));
    starts.push(server.startS);
  }
  const { url, startS } = running.use(await startServer(flags.map(String)));
  // Speed does not depend on how the weights were rounded.
  const plain = await compile(model, { precision: "q4_b128", method: "nearest" });
  const plainSettings = settingsFor({ threads: settings.threads }, DEFAULT_WORKLOAD);
  const field: Contender[] = [
    { name: LATHE, reads, ...contenders.overHttp(url) },
    { name: LATHE, reads, ...running.use(await contenders.ownEngine(variant, settings)) },
    {
      name: FOUR_BITS,
      reads: readsOf(plain.layout!, 4),
      ...running.use(await contenders.ownEngine(plain, plainSettings)),
      kinds: ["decode"],
    },
  ];
  return { field, startS: [...starts, startS].sort((a, b) => a - b)[1] };
}

async function llamaCpp(
  stock: Variant | undefined,
  threads: number,
  running: AsyncDisposableStack,
  missing: Record<string, string>,
): Promise<Contender[]> {
  const field: Contender[] = [];
  for (const name of ["llama-server", "llama-bench"]) {
    if (!stock || !llamaTool(name)) {
      missing[name] = "LLAMA_CPP_BIN does not hold it, with llama-imatrix and llama-quantize";
      continue;
    }
    for (const flash_attention of [true, false]) {
      const settings = { threads, flash_attention };
      const room = { slots: CLIENTS, contextTokens: CONTEXT_TOKENS };
      field.push({
        name,
        setting: `flash attention ${flash_attention ? "on" : "off"}`,
        reads: readsOf(stock.layout!, 2),
        ...name === "llama-bench"
          ? contenders.underLlamaBench(stock.path, settings)
          : contenders.overHttp(
            running.use(await startLlamaServer(stock.path, settings, room)).url,
          ),
      });
    }
  }
  return field;
}

async function pyTorch(
  model: string,
  threads: number,
  running: AsyncDisposableStack,
  missing: Record<string, string>,
): Promise<Contender[]> {
  const { folder, shape } = await openCheckpoint(model);
  const reads = readsOf(expectedLayout(shape, { runtime: "onnx", precision: "f32", prune: 0 }), 4);
  const field: Contender[] = [];
  for (const [precision, shrink] of [["f32", 1], ["int8", 4]] as const) {
    const [name, peer] = [`PyTorch ${precision}`, await startPyTorch(folder, precision, threads)];
    if (typeof peer === "string") missing[name] = peer;
    else {
      field.push({
        name,
        setting: `version ${peer.version}`,
        reads: { ...reads, weightBytes: reads.weightBytes / shrink },
        ...contenders.underPyTorch(running.use(peer)),
      });
    }
  }
  return field;
}
