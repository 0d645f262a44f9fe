import { spawn } from "node:child_process";
import process from "node:process";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { Option } from "commander";
import { InputError } from "../../lib/base/errors.ts";
import { note } from "../../lib/base/progress.ts";
import { formatBytes } from "../../lib/base/units.ts";
import { kernelThreads } from "../../lib/math/c_kernels.ts";
import { indices } from "../../lib/math/matrix.ts";
import { median } from "../../lib/math/stats.ts";
import { openCheckpoint } from "../../lib/model/checkpoint.ts";
import { openEncoderCheckpoint } from "../../lib/model/encoder_checkpoint.ts";
import { architectureOf } from "../../lib/train/network/architecture.ts";
import { openNetwork, trainingBytes } from "../../lib/train/network/network.ts";
import { benchCommand, keptParts, publish, table } from "../cli.ts";
import {
  ANSWER_TOKENS,
  batchOf,
  LEARNING_RATE,
  type Load,
  type Round,
  takeSteps,
} from "./trainer/steps.ts";

const ENCODER = "sentence-transformers/all-MiniLM-L6-v2";
/** `steps` are those of one round. */
const LOADS: (Load & { steps: number })[] = [
  { kind: "encoder", model: ENCODER, rows: 16, rowTokens: 16, steps: 6 },
  { kind: "encoder", model: ENCODER, rows: 16, rowTokens: 32, steps: 3 },
  {
    kind: "decoder",
    model: "HuggingFaceTB/SmolLM2-135M-Instruct",
    rows: 14,
    rowTokens: 36,
    steps: 1,
  },
];
const ROUNDS = 5;
const ADAPTED: Load = {
  kind: "decoder",
  model: "HuggingFaceTB/SmolLM2-1.7B-Instruct",
  rows: 7,
  rowTokens: 36,
};
const [ADAPTER_RANK, ADAPTER_STEPS] = [16, 3];

interface Result {
  adapter?: Awaited<ReturnType<typeof trainAdapter>>;
  speed?: Awaited<ReturnType<typeof compare>>[];
}

export default benchCommand(
  "trainer",
  "Time training steps in turns with PyTorch (LATHE_PYTHON), and measure an adapter's memory",
  "bench trainer --only speed",
)
  .addOption(new Option("--only <part>", "run one part").choices(["adapter", "speed"]))
  .action(async (flags) => {
    const result: Result = await keptParts(flags);
    // First, since a process's peak of memory cannot be reset.
    if (flags.only !== "speed") result.adapter = await trainAdapter();
    if (flags.only !== "adapter") {
      result.speed = [];
      for (const load of LOADS) result.speed.push(await compare(load));
    }
    await publish(flags, result, ({ adapter, speed = [] }) =>
      table([
        ["model", "tokens a step", "tokens/s", "PyTorch", "ratio", "peak memory"],
        ...speed.map((row) => [
          row.model,
          ...[row.step_tokens, row.tokens_per_s, row.pytorch_tokens_per_s].map((n) => n.toFixed(0)),
          row.ratio.toFixed(2),
          "",
        ]),
        ...(adapter ? [adapter] : []).map((row) => [
          `${row.model}, adapter`,
          ...[row.step_tokens, row.tokens_per_s].map((n) => n.toFixed(0)),
          ...["", "", formatBytes(row.peak_memory_bytes)],
        ]),
      ]));
  });

async function compare(load: Load & { steps: number }) {
  const { kind, model, steps } = load;
  const [maxTokens, threads] = [load.rows * load.rowTokens, kernelThreads()];
  note(`Training ${model} on ${maxTokens} tokens a step`);
  const checkpoint = await (kind === "encoder" ? openEncoderCheckpoint : openCheckpoint)(model);
  using network = await openNetwork(checkpoint, { seed: 1, maxTokens, dropout: 0.1 });
  using peer = startPeer([kind, checkpoint.folder, threads, LEARNING_RATE, ANSWER_TOKENS]);
  const rounds = [];
  for (const round of indices(0, ROUNDS + 1)) {
    const batches = indices(round * steps, (round + 1) * steps).map((step) => batchOf(load, step));
    const theirs = await peer.takeSteps(batches);
    rounds.push({ theirs, ours: await takeSteps(network, load, batches) });
  }
  // The first round takes its memory.
  const timed = rounds.slice(1);
  const speed = (side: "ours" | "theirs") =>
    steps * maxTokens / median(timed.map((round) => round[side].seconds));
  const ratios = timed.map(({ ours, theirs }) => theirs.seconds / ours.seconds);
  return {
    ...{ model, threads, step_tokens: maxTokens, pytorch: rounds[0].theirs.version },
    ...{ tokens_per_s: speed("ours"), pytorch_tokens_per_s: speed("theirs") },
    ...{ ratio: median(ratios), ratio_range: [Math.min(...ratios), Math.max(...ratios)] },
    // An encoder's differ by their dropout.
    losses: rounds.flatMap(({ ours }) => ours.losses),
    pytorch_losses: rounds.flatMap(({ theirs }) => theirs.losses),
  };
}

function startPeer(args: (string | number)[]) {
  const script = fileURLToPath(new URL("trainer/peer.py", import.meta.url));
  const child = spawn(Deno.env.get("LATHE_PYTHON") ?? "python3", [script, ...args.map(String)]);
  let failure = "";
  child.stderr.on("data", (text) => failure = `${text}`.trim().split("\n").at(-1)!);
  for (const source of [child, child.stdin]) {
    source.on("error", ({ message }) => failure ||= message);
  }
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  return {
    async takeSteps(batches: number[][][]): Promise<Round & { version: string }> {
      child.stdin.write(`${JSON.stringify(batches)}\n`);
      const { value } = await lines.next();
      if (value) return JSON.parse(value);
      throw new InputError(`The Python of LATHE_PYTHON needs torch and transformers: ${failure}`);
    },
    [Symbol.dispose]: () => void child.kill(),
  };
}

/** On one batch again and again, so that the loss shows that it learns. */
async function trainAdapter() {
  note(`Training an adapter on ${ADAPTED.model}`);
  const checkpoint = await openCheckpoint(ADAPTED.model);
  const maxTokens = ADAPTED.rows * ADAPTED.rowTokens;
  const options = { seed: 1, maxTokens, adapterRank: ADAPTER_RANK };
  using network = await openNetwork(checkpoint, options);
  const batches = Array(ADAPTER_STEPS).fill(batchOf(ADAPTED, 1));
  const { seconds, losses } = await takeSteps(network, ADAPTED, batches);
  const merged = network.model();
  for (const name of architectureOf(merged.shape).tensors.keys()) merged.read(name);
  return {
    ...{ model: ADAPTED.model, rank: ADAPTER_RANK, threads: kernelThreads(), losses },
    ...{ step_tokens: maxTokens, tokens_per_s: ADAPTER_STEPS * maxTokens / seconds },
    estimated_bytes: trainingBytes(checkpoint.shape, options),
    peak_memory_bytes: 1024 * process.resourceUsage().maxRSS,
  };
}
