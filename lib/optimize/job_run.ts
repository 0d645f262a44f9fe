import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { requireDiskSpace, writeAtomically } from "../base/atomic.ts";
import { digest } from "../base/files.ts";
import { homePath } from "../base/paths.ts";
import { formatBytes } from "../base/units.ts";
import { Compiler } from "../variant/compile.ts";
import type { Variant } from "../variant/variant.ts";
import { availableMemoryBytes, usableThreads } from "../host/limits.ts";
import { knownHost } from "../host/profile.ts";
import { Evaluator } from "../measure/quality.ts";
import { qualityRow, type Row } from "../measure/rows.ts";
import { timeWorkloads } from "../measure/timing.ts";
import { shapeFromConfig } from "../model/config.ts";
import { syntheticVariant, writeSyntheticVariant } from "../policy/synthetic_variant.ts";
import type { Job } from "./job.ts";

/** Give successive jobs the same one, and those of one model share its calibration and baseline. */
export interface JobMemo {
  compiler?: { key: string; value: Compiler };
  evaluator?: { key: string; value: Evaluator };
}

/** Builds what the job needs, and measures it on this host. Stores no row. */
export async function runJob(job: Job, memo: JobMemo = {}): Promise<Row[]> {
  const variant = await buildJob(job, memo);
  try {
    const rows = job.kind === "timing"
      ? await time(job, variant)
      : [await score(job, variant, memo)];
    return rows.map((row) => ({ ...row, job_id: job.job_id }));
  } finally {
    // Synthetic weights are large, quick to make, and of no other use.
    const folder = synthetic(job)?.folder;
    if (folder) await rm(folder, { recursive: true, force: true });
  }
}

export async function buildJob(job: Job, memo: JobMemo = {}): Promise<Variant> {
  const made = synthetic(job);
  if (!made) return await (await compilerFor(job, memo)).compile(job.recipe);
  const { folder, shape, variant } = made;
  if (existsSync(folder)) return variant;
  if (2 * variant.bytes > availableMemoryBytes()) {
    throw new Error(`Not enough memory for ${formatBytes(variant.bytes)} of weights`);
  }
  await requireDiskSpace(homePath("synthetic"), variant.bytes, job.model);
  await writeAtomically(folder, (to) => writeSyntheticVariant(to, job.model, shape, job.recipe));
  return variant;
}

/** How the id starts of the variant that a job measures now. That changes with the model's files. */
export async function variantIdOf(job: Job, memo: JobMemo = {}): Promise<string> {
  return synthetic(job)?.variant.id ?? (await compilerFor(job, memo)).idPrefix(job.recipe);
}

function synthetic(job: Job) {
  if (job.kind !== "timing" || !job.config) return undefined;
  const folder = homePath("synthetic", digest(job));
  const shape = shapeFromConfig(job.config, job.model);
  return { folder, shape, variant: syntheticVariant(folder, job.model, shape, job.recipe) };
}

async function compilerFor({ model, method }: Job, memo: JobMemo): Promise<Compiler> {
  const key = digest(model, method);
  if (memo.compiler?.key !== key) {
    memo.compiler = { key, value: await Compiler.open(model, { method }) };
  }
  return memo.compiler.value;
}

function time({ settings, workloads, effort }: Job & { kind: "timing" }, variant: Variant) {
  const threads = settings.threads === "all" ? usableThreads() : settings.threads;
  return timeWorkloads(variant, { ...settings, threads }, workloads, effort);
}

async function score(job: Job & { kind: "quality" }, variant: Variant, memo: JobMemo) {
  const compiler = await compilerFor(job, memo);
  const baseline = await compiler.compile(await compiler.recipeFor({}));
  const key = digest(baseline.id, job.max_tokens);
  if (memo.evaluator?.key !== key) {
    memo.evaluator = { key, value: await Evaluator.open({ baseline, maxTokens: job.max_tokens }) };
  }
  const evaluator = memo.evaluator.value;
  const quality = await evaluator.evaluate(variant);
  return qualityRow(await knownHost(), variant, await evaluator.keyFor(variant), quality);
}
