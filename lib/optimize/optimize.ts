import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { digest } from "../base/files.ts";
import { homePath } from "../base/paths.ts";
import { refuseCalibration } from "../compress/method.ts";
import { thisHost } from "../host/identity.ts";
import { whyNoKernels } from "../math/gemm.ts";
import { isDisturbed } from "../measure/rows.ts";
import { checkContext } from "../measure/workload.ts";
import { exampleOptionsOf } from "../model/example_options.ts";
import { orOnCpu } from "../runtimes/gpu/fallback.ts";
import { isIntact } from "../variant/integrity.ts";
import { type Result, RESULT_FORMAT } from "./result.ts";
import { choicePath, resultPath, saveResult, soundResult } from "./choice.ts";
import { gpuSearchOf } from "./devices.ts";
import { buildDrafts, withFittingDraft, withProvedDraft } from "./draft.ts";
import { withGain } from "./gain.ts";
import { compressionSettingsOf, readInputs } from "./inputs.ts";
import { type OptimizeRequest, type Options, parseOptions } from "./options.ts";
import { type ModelSource, openSource } from "./sources.ts";
import { targetName } from "./target.ts";

const SIGNAL_DELAY_MS = 200;
/** Raise it when the same question would be answered otherwise. */
const SEARCH_VERSION = 2;

/**
 * Finds the best variant of the models for this host and budget, and makes it the one that `serve`
 * uses. The same question on the same host is answered from the last time, unless `remeasure` is set.
 *
 * @param stop Has it give the best so far at once. The step under way runs on, so end the process.
 */
export async function optimize(options: Options = {}, stop?: AbortSignal): Promise<Result> {
  let keepBest: KeepBest | undefined;
  const searching = orOnCpu(options, (asked) => search(asked, (own) => keepBest = own));
  if (!stop) return await searching;
  // A terminal's signal also ends the child processes, and that may be heard first.
  await Promise.race([searching.catch(() => sleep(SIGNAL_DELAY_MS)), once(stop, "abort")]);
  if (!stop.aborted) return await searching;
  return await keepBest?.() ?? Promise.reject(new Error("Stopped before anything was measured"));
}

type KeepBest = () => Promise<Result | undefined>;

async function search(options: Options, onStart: (keepBest: KeepBest) => void): Promise<Result> {
  const asked = parseOptions(options);
  asked.models = await Promise.all(asked.models.map(targetName));
  asked.system = (await exampleOptionsOf(asked)).system;
  delete asked.system_file;
  asked.draft &&= await targetName(asked.draft);
  // Whatever can be refused is refused before the downloads and the builds.
  const inputs = await readInputs(asked);
  const gpu = await gpuSearchOf(asked);
  const request = { ...asked, workload: inputs.workload };
  const settings = compressionSettingsOf(request);
  const calibrates = (request.method ?? "calibrated") === "calibrated";
  const obstacle = calibrates && (request.max_builds !== 0 || request.draft) &&
    await whyNoKernels();
  if (obstacle) {
    refuseCalibration(settings, obstacle);
    request.method = "quick";
  }
  await soundResult(choicePath());
  const sources: ModelSource[] = [];
  for (const name of request.models) {
    const source = await openSource(name, request);
    checkContext(request.workload, source.anchors[0].layout?.shape.contextTokens ?? Infinity);
    if (!sources.some(({ fingerprint }) => fingerprint === source.fingerprint)) {
      sources.push(source);
    }
  }

  // Among ready files, the largest is taken to be the most precise, and so the baseline.
  if (!sources.some(({ compiler }) => compiler?.source.shape)) {
    sources.sort((a, b) => b.anchors[0].bytes - a.anchors[0].bytes);
  }

  const drafts = await buildDrafts(request);
  const searches = request.max_builds !== 0 && sources.some(({ compiler }) => compiler);
  const compresses = searches || (drafts?.length ?? 0) > 1;
  if (!compresses) {
    const reason = request.max_builds === 0
      ? "--max-builds 0 compresses nothing"
      : "The given files are too coarse to be rounded again";
    refuseCalibration(settings, reason);
  }

  const key = keyOf(
    request,
    sources,
    inputs,
    ...drafts?.map(({ id }) => id) ?? [],
    ...gpu ? [gpu] : [],
  );
  let result = request.remeasure ? undefined : await soundResult(resultPath(key));
  if (result?.format !== RESULT_FORMAT || !await stillHolds(result)) {
    const { Run } = await import("./run.ts");
    const run = new Run(request, sources, inputs, gpu);
    onStart(async () => {
      const found = await run.soFar();
      // Under a key of its own, or the same command would take it for its answer.
      const own = digest(key, "stopped");
      const kept = found && await finished(found, own);
      if (kept) await saveResult(own, kept, request.save);
      return kept;
    });
    const found = await run.result();
    if (obstacle && compresses) {
      found.warnings.push(`${obstacle}, so it was used, though it loses more quality.`);
    }
    result = { ...found, report: null };
    if (result.draft && request.max_memory) {
      // Only a draft that the user named is worth a shorter context.
      result = await withFittingDraft(result, drafts ? inputs.contexts.least : Infinity);
    }
    if (result.draft && inputs.traffic) result = await withProvedDraft(result, inputs.traffic);
    result = await finished(result, key);
  }
  await saveResult(key, result, request.save);
  return result;
}

/** With its headline, and the place for a new page. */
async function finished(found: Omit<Result, "report">, key: string): Promise<Result> {
  const report = homePath("reports", `${key}.html`);
  await Deno.remove(report).catch(() => {});
  return withGain({ ...found, report });
}

async function stillHolds({ variants, draft, limits }: Result): Promise<boolean> {
  // What a limit on time ruled out while the host was busy may well meet it now.
  const isTimed = limits.max_latency_ms ?? limits.max_first_token_ms ?? limits.max_p95_ms;
  if (isTimed && variants.some(({ measured, misses }) => misses.length && isDisturbed(measured!))) {
    return false;
  }
  const paths = [variants, draft ?? []].flat().map(({ path }) => path!);
  return (await Promise.all(paths.map((path) => isIntact(path)))).every(Boolean);
}

function keyOf(request: OptimizeRequest, sources: ModelSource[], ...contents: unknown[]): string {
  const { budget, workload, threads, runtime, window, max_tokens, max_builds } = request;
  const models = sources.map(({ model, fingerprint, engine }) => [model, fingerprint, engine]);
  return digest(
    SEARCH_VERSION,
    thisHost().key,
    models,
    budget,
    workload,
    threads,
    runtime,
    window,
    max_tokens,
    max_builds,
    request.engine,
    request.max_minutes,
    request.draft,
    contents,
  );
}
