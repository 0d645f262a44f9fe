import { statSync } from "node:fs";
import { rm } from "node:fs/promises";
import { writeAtomically, writeTextAtomically } from "../base/atomic.ts";
import { messageOf } from "../base/errors.ts";
import { homePath } from "../base/paths.ts";
import { note, warn } from "../base/progress.ts";
import { thisHost } from "../host/identity.ts";
import { usableThreads } from "../host/limits.ts";
import { isDisturbed, type TimingRow } from "../measure/rows.ts";
import { appendRows, hostRows } from "../measure/store.ts";
import { timeWorkloads } from "../measure/timing.ts";
import { shapeFromConfig } from "../model/config.ts";
import { engineOf } from "../runtimes/registry.ts";
import { partOf } from "./cost_model.ts";
import { observations } from "./features.ts";
import type { ProbeTarget } from "./predictor.ts";

export const PROBE_MODEL = "probe";
/** For each engine. A probe that is still running then is stopped. */
const LIMIT_MS = 9000;
/** Probes that failed, or met a busy host, are tried again after this long. */
const RETRY_MS = 3600_000;
const EFFORT = { rounds: 2, seconds: 0.2 };
const SHORT = { prompt_tokens: 32, output_tokens: 16, concurrency: 1 };
const BATCH = { prompt_tokens: 32, output_tokens: 16, concurrency: 4 };

/** Most telling first. Each has 60 MB of weights or more, to get past the caches. */
const PROBES = [
  { precision: "q4", layers: 8, workloads: [SHORT, BATCH], alsoOneThread: true },
  { precision: "q8", layers: 5, workloads: [SHORT] },
  { precision: "f32", layers: 2, workloads: [SHORT] },
];

/** Times small synthetic models on each engine's real kernels, once for each host. */
export async function probeHost(
  targets: readonly ProbeTarget[],
  limitMs = LIMIT_MS,
): Promise<void> {
  const good = observations(await hostRows())
    .filter(({ variant, measured }) => variant.model === PROBE_MODEL && !isDisturbed(measured));
  for (const { runtime, engine } of targets) {
    const [part, name] = [partOf({ runtime, settings: { engine } }), engineOf(runtime, { engine })];
    const attempt = homePath("hosts", `${thisHost().key}.${part}-probed`);
    const attemptMs = statSync(attempt, { throwIfNoEntry: false })?.mtimeMs ?? 0;
    if (good.some((row) => partOf(row) === part) || Date.now() - attemptMs < RETRY_MS) continue;
    note(`Timing ${name} on this host, once`);
    try {
      await writeTextAtomically(attempt, "");
      await appendRows(await probeRuntime({ runtime, engine }, limitMs));
    } catch (error) {
      warn(`cannot probe ${name}, so predictions are rougher: ${messageOf(error)}`);
    }
  }
}

export async function probeRuntime(
  { runtime, engine }: ProbeTarget,
  limitMs: number,
): Promise<TimingRow[]> {
  const signal = AbortSignal.timeout(limitMs);
  const { syntheticVariant, writeSyntheticVariant } = await import("./synthetic_variant.ts");
  const rows: TimingRow[] = [];
  for (const { precision, layers, workloads, alsoOneThread } of PROBES) {
    if (signal.aborted) break;
    const shape = shapeFromConfig({
      model_type: "llama",
      vocab_size: 16384,
      hidden_size: 1024,
      intermediate_size: 2560,
      num_hidden_layers: layers,
      num_attention_heads: 16,
      tie_word_embeddings: true,
    }, PROBE_MODEL);
    const recipe = { runtime, precision, prune: 0 };
    await withScratch(async (folder) => {
      await writeSyntheticVariant(folder, PROBE_MODEL, shape, recipe);
      const variant = syntheticVariant(folder, PROBE_MODEL, shape, recipe);
      // A host's cores may be two threads of one, or be shared with a neighbour.
      for (const threads of new Set([usableThreads(), ...alsoOneThread ? [1] : []])) {
        const settings = { threads, sequences: 4, context_tokens: 256, engine };
        rows.push(...await timeWorkloads(variant, settings, workloads, EFFORT, signal));
      }
    }).catch((error) => {
      if (!signal.aborted) throw error;
    });
  }
  return rows;
}

/** Borrows an atomic write's scratch folder, which the next writer clears away after a kill. */
async function withScratch(use: (folder: string) => Promise<void>): Promise<void> {
  const path = homePath("synthetic", `${PROBE_MODEL}-${crypto.randomUUID()}`);
  await writeAtomically(path, use);
  await rm(path, { recursive: true });
}
