// What a server needs to know of a choice, as it is kept in an exported folder.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { writeTextAtomically } from "../base/atomic.ts";
import { InputError, refuseNewer } from "../base/errors.ts";
import { readJson } from "../base/files.ts";
import { userPath } from "../base/paths.ts";
import { usableThreads } from "../host/limits.ts";
import { type EngineSettings, MAX_SLOTS, SETTINGS } from "../runtimes/engine.ts";
import { engineOf, RUNTIME_NAME } from "../runtimes/registry.ts";
import { isVariantPath } from "../variant/variant.ts";
import type { Outcome, Result } from "./result.ts";

export const DEFAULT_SLOTS = 4;

const FORMAT = 1;
const FILE = "serving.json";

const SERVING = z.object({
  format: z.literal(FORMAT),
  settings: SETTINGS,
  runtime: RUNTIME_NAME,
  concurrency: SETTINGS.shape.sequences,
  /** It met a limit on memory with `concurrency` sequences, so it may not fit with more. */
  memory_limited: z.boolean(),
  /** What the server then took with full contexts. The first two releases did not measure it. */
  memory_bytes: z.number().optional(),
  /** These two are set if replays chose them, for `concurrency` users. */
  slots: SETTINGS.shape.sequences.optional(),
  speculation: z.boolean().optional(),
});
export type Serving = z.infer<typeof SERVING>;

export function servingOf(
  { choice, workload, limits }:
    & { choice: Pick<Outcome, "settings" | "runtime" | "replay" | "capacity"> | null }
    & {
      workload: Pick<Result["workload"], "concurrency">;
      limits: Pick<Result["limits"], "max_memory_bytes">;
    },
): Serving {
  return {
    format: FORMAT,
    settings: choice!.settings,
    runtime: choice!.runtime,
    concurrency: workload.concurrency,
    memory_limited: limits.max_memory_bytes !== undefined,
    memory_bytes: choice!.capacity?.basis === "measured"
      ? choice!.capacity.memory_bytes
      : undefined,
    slots: choice!.replay?.slots,
    speculation: choice!.replay?.speculation,
  };
}

/** What a server takes from a choice, unless it is `asked` for some slots or concurrency. */
export function slotsOf(
  kept: Partial<Pick<Serving, "concurrency" | "memory_limited" | "slots">> = {},
  asked: { slots?: number; concurrency?: number } = {},
): { slots: number; sequences: number } {
  const { concurrency = 0, memory_limited } = kept;
  const wanted = Math.max(concurrency, asked.concurrency ?? 0, memory_limited ? 1 : DEFAULT_SLOTS);
  const proved = (asked.concurrency ?? 0) <= concurrency ? kept.slots : undefined;
  const slots = asked.slots ?? proved ?? Math.min(wanted, MAX_SLOTS);
  // The spare sequence keeps a preempted job's cache, so that it resumes without a new prefill.
  return { slots, sequences: memory_limited ? slots : slots + 1 };
}

/** A choice's settings for this host, which may have fewer cores than the one that made it. */
export function keptSettings(
  { runtime, settings }: Pick<Serving, "runtime" | "settings">,
): EngineSettings {
  // Lathe's engine is the default anyway, and as such it gives way to flags that need llama.cpp.
  const engine = engineOf(runtime, settings) === "llama.cpp" && !settings.gpu_layers
    ? "llama.cpp"
    : undefined;
  return { ...settings, engine, threads: Math.min(settings.threads, usableThreads()) };
}

export function writeServing(folder: string, serving: Serving): Promise<void> {
  return writeTextAtomically(join(folder, FILE), JSON.stringify(serving, null, 2) + "\n");
}

/** Nothing, unless the target is a folder that a choice was exported to. */
export async function readServing(target: string): Promise<Serving | undefined> {
  const path = join(userPath(target), FILE);
  if (!isVariantPath(target) || !existsSync(path)) return undefined;
  const stored = await readJson(path);
  refuseNewer(`${path} has format`, stored, FORMAT);
  const { data, error } = SERVING.safeParse(stored);
  if (!error) return data;
  throw new InputError(
    `${path} is damaged at ${error.issues[0].path.join(".") || "its top"}: mend it, or remove it`,
  );
}
