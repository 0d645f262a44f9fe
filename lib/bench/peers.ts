import { setTimeout as sleep } from "node:timers/promises";
import { note, progress } from "../base/progress.ts";
import { compile } from "../variant/compile.ts";
import { expectedLayout } from "../variant/recipe.ts";
import { resolveTarget } from "../variant/target.ts";
import type { Variant } from "../variant/variant.ts";
import { type Host, thisHost } from "../host/identity.ts";
import { profileHost } from "../host/profile.ts";
import { footprintOf, rounded } from "../measure/footprint.ts";
import { Evaluator } from "../measure/quality.ts";
import { DEFAULT_WORKLOAD, settingsFor } from "../measure/workload.ts";
import { openCheckpoint } from "../model/checkpoint.ts";
import { defaultText } from "../model/corpus.ts";
import { loadTokenizer } from "../model/tokenizer.ts";
import { describeOutcome } from "../optimize/conclusion.ts";
import { optimize } from "../optimize/optimize.ts";
import { executionOf } from "../policy/cost_model.ts";
import type { Outcome } from "../optimize/result.ts";
import * as contenders from "./contenders.ts";
import { CLIENTS, type Contender, readsOf, TESTS } from "./contenders.ts";
import { llamaTool, startLlamaServer } from "./llama_tools.ts";
import { FOUR_BITS, LATHE, type PeerRow, rowsOf, type Turns } from "./peers_scores.ts";
import { startPyTorch } from "./pytorch_peer.ts";
import { startServer } from "./serving_client.ts";
import { stockQuantized } from "./stock_quantizer.ts";

const CONTEXT_TOKENS = 1024;
/** The threads of the last contender spin for a while after its last step. */
const PAUSE_MS = 100;

export interface PeersResult {
  format: 1;
  hardware: Host;
  rounds: number;
  models: {
    model: string;
    /** What `optimize` chose under the KL of llama-quantize's Q4_0. */
    choice: string;
    kl: number;
    /** Null without llama.cpp's tools. The choice is then the default one. */
    peer_kl: number | null;
    /** From the start of `serve` until it was ready: the median of three. */
    start_s: number;
    /** The best of one profile a round. */
    bandwidth_gb_per_s: number;
    /** Each peer that could not run, with the reason. */
    missing: Record<string, string>;
    rows: PeerRow[];
  }[];
}

/** Times what `optimize` chooses beside llama.cpp and PyTorch, turn and turn about. */
export async function benchPeers(models: string[], rounds: number): Promise<PeersResult> {
  const results = [];
  for (const model of models) results.push(await benchModel(model, rounds));
  return { format: 1, hardware: thisHost(), rounds, models: results };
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
  const { turns, bandwidth } = await takeTurns(model, field, rounds);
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

async function takeTurns(model: string, field: Contender[], rounds: number) {
  const tokenizer = await loadTokenizer((await openCheckpoint(model)).folder);
  const text = tokenizer.encode(defaultText("evaluation").slice(0, 100_000));
  let offset = 0;
  const prompt = (tokens: number) => {
    if (offset + tokens > text.length) offset = 0;
    return text.slice(offset, offset += tokens);
  };
  const turns: Turns[] = Object.entries(TESTS).flatMap(([name, test]) =>
    field.filter(({ kinds }) => kinds.includes(test.kind))
      .map((contender) => ({ name, test, contender, speeds: [] }))
  );
  note(`Warming up ${[...new Set(field.map(({ name }) => name))].join(", ")}`);
  for (const { test, contender } of turns) {
    if (test.promptTokens < 100 && test.clients === 1) await contender.run(test, [prompt(32)]);
  }
  using bar = progress("Timing", rounds * turns.length);
  let bandwidth = 0;
  for (let round = 0; round < rounds; round++) {
    bandwidth = Math.max(bandwidth, (await profileHost()).bandwidth_gb_per_s);
    for (const [test, same] of Map.groupBy(turns, ({ test }) => test)) {
      const prompts = Array.from({ length: test.clients }, () => prompt(test.promptTokens));
      for (const { contender, speeds } of round % 2 ? same.reverse() : same) {
        await sleep(PAUSE_MS);
        speeds.push(await contender.run(test, prompts));
        bar.advance();
      }
    }
  }
  return { turns, bandwidth };
}
