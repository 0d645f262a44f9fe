// Reads the host for `serve --adapt`, and makes the moves that adaptation.ts decides.
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../base/errors.ts";
import type { Report } from "../../generate/protocol.ts";
import { availableMemoryBytes, usableThreads } from "../../host/limits.ts";
import { watchLoad } from "../../host/load.ts";
import { median } from "../../math/stats.ts";
import { figuresOf, misses, ranked } from "../../optimize/budget.ts";
import type { Outcome, Result } from "../../optimize/result.ts";
import { keptSettings } from "../../optimize/serving.ts";
import { Adaptation, type LoadReading, type VariantCost } from "./adaptation.ts";
import type { Log } from "../app.ts";
import type { ModelPlan } from "../model_plan.ts";
import type { Deployment, ServedModel } from "./served_model.ts";

const READING_MS = 1000;
const LEAST_STEPS = 3;
const KEPT_CHANGES = 100;

export interface Change {
  time: string;
  from: Deployment["details"];
  to: Deployment["details"];
  reason: string;
}

export interface Alternative extends VariantCost {
  deploy(threads: number): Promise<Deployment>;
}

interface AdaptOptions {
  /** The first is what runs now. */
  alternatives: Alternative[];
  limitMs?: number;
  changes: Change[];
  log: Log;
  signal: AbortSignal;
  readingMs?: number;
  /** Starts a reading of the host, to be ended with the CPU time that the engine took meanwhile. */
  watchHost?: () => (engineCpuMs: number) => Omit<LoadReading, "active" | "latencyMs">;
}

/** What a model may move to: other threads, and other variants if it is a choice. */
export function adaptOptions(
  { target: { result, serving }, threads, deploy }: ModelPlan,
): Pick<AdaptOptions, "alternatives" | "limitMs"> {
  const usual = serving ? keptSettings(serving).threads : usableThreads();
  const alternatives = (result ? eligibleOutcomes(result) : [undefined]).map((outcome) => ({
    threads: threads ?? outcome?.threads ?? usual,
    latencyMs: outcome?.measured?.decode_ms_per_token,
    memoryBytes: outcome?.measured?.peak_memory_bytes,
    deploy: (threads: number) => deploy(threads, outcome),
  }));
  return { alternatives, limitMs: result?.limits.max_latency_ms };
}

/** The choice, then the frontier's built variants that keep every limit but those on speed. */
export function eligibleOutcomes(result: Result): Outcome[] {
  const { max_latency_ms: _latency, max_first_token_ms: _firstToken, ...kept } = result.limits;
  const choice = result.choice!;
  // Only the choice's server was measured, so no other is sure to fit but a smaller form of it.
  const fits = ({ model, engine, bytes }: Outcome) =>
    kept.max_memory_bytes === undefined ||
    (model === choice.model && engine === choice.engine && bytes <= choice.bytes);
  const others = result.frontier.filter(fits).filter((outcome) =>
    outcome.path && outcome.path !== choice.path && existsSync(outcome.path) &&
    outcome.measured && !outcome.check?.fault && !misses(figuresOf(outcome), kept).length
  );
  return [choice, ...ranked(others, figuresOf, { ...result, limits: kept })];
}

/** Keeps a model within its budget until the signal fires. */
export async function adapt(model: ServedModel, options: AdaptOptions): Promise<void> {
  const { alternatives, changes, log, signal, readingMs = READING_MS } = options;
  const adaptation = new Adaptation(
    alternatives,
    options.limitMs,
    model.deployment.details.threads,
  );
  let seen = { cpuMs: 0, steps: [] as Report["steps"] };
  model.on("report", ({ steps }, _info, cpuMs) => {
    if (signal.aborted) return;
    seen.cpuMs += cpuMs;
    seen.steps.push(...steps);
  });
  for (let failures = 0; !signal.aborted;) {
    seen = { cpuMs: 0, steps: [] };
    const readHost = (options.watchHost ?? watchHost)();
    await sleep(readingMs * 2 ** failures, null, { signal }).catch(() => {});
    if (signal.aborted || !model.info) continue;
    const plainMs = seen.steps.flatMap((step) => step.plainMs ?? []);
    const reading = {
      ...readHost(seen.cpuMs),
      active: seen.steps.length > 0,
      latencyMs: plainMs.length >= LEAST_STEPS ? median(plainMs) : undefined,
    };
    const move = adaptation.observe(reading);
    if (!move) continue;
    const from = model.deployment.details;
    try {
      await model.replace(await alternatives[move.index].deploy(move.threads));
    } catch (error) {
      failures = Math.min(failures + 1, 5);
      log("adapt_failed", { model: model.options.name, cause: messageOf(error) });
      continue;
    }
    failures = 0;
    adaptation.moved(move, reading);
    const change = { from, to: model.deployment.details, reason: move.reason };
    if (changes.push({ time: new Date().toISOString(), ...change }) > KEPT_CHANGES) changes.shift();
    log("adapted", { model: model.options.name, ...change });
  }
}

function watchHost(): ReturnType<Required<AdaptOptions>["watchHost"]> {
  const load = watchLoad();
  return (engineCpuMs) => ({
    usableThreads: usableThreads(),
    otherCpus: load(1, engineCpuMs).other_cpus,
    availableBytes: availableMemoryBytes(),
  });
}
