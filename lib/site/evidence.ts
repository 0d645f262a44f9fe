import { existsSync, readdirSync } from "node:fs";
import { basename } from "node:path";
import { InputError } from "../base/errors.ts";
import { readJson } from "../base/files.ts";
import { homePath, shippedPath } from "../base/paths.ts";
import type { Row } from "../measure/rows.ts";
import { rowsIn } from "../measure/store.ts";
import { storedResults } from "../optimize/choice.ts";
import type { Result } from "../optimize/result.ts";
import type { MainJobResult } from "./benchmarks.ts";

const BENCHMARK_FORMAT = 1;

/** All that the pages are drawn from. */
export interface Evidence {
  rows: Row[];
  /** Results of `optimize`, by a name that is fit for a file. */
  choices: Record<string, Result>;
  /** By the name of the benchmark. Absent for a user's own measurements. */
  benchmarks?: Record<string, unknown>;
}

export async function shippedEvidence(): Promise<Evidence> {
  const benchmarks = await readBenchmarks();
  const choices = Object.fromEntries(
    mainJobs(benchmarks).map(([name, { result }]) => [name, result]),
  );
  // Not data/measurements, whose rows train the policy and are mostly of random weights.
  return { rows: await rowsIn([shippedPath("data", "benchmarks")]), choices, benchmarks };
}

/** `bench optimize` is saved once for each set of arguments. The largest model comes first. */
export function mainJobs(benchmarks: Record<string, unknown>): [string, MainJobResult][] {
  return Object.entries(benchmarks as Record<string, MainJobResult>)
    .filter(([, job]) => job.result?.variants)
    .sort(([, a], [, b]) => b.result.baseline.bytes - a.result.baseline.bytes);
}

/** @param local Adds all that is stored under `LATHE_HOME`. */
export async function ownEvidence(paths: readonly string[], local = false): Promise<Evidence> {
  const stored = local && existsSync(homePath("measurements")) ? [homePath("measurements")] : [];
  const rows = await rowsIn([...paths, ...stored]);
  const results = local ? await storedResults() : [];
  if (!rows.length && !results.length) {
    throw new InputError(
      `There are no measurements in ${paths.join(", ") || homePath()}: run \`lathe sweep\` or ` +
        "`lathe optimize` first",
    );
  }
  return { rows, choices: Object.fromEntries(results.map((result, at) => [at + 1, result])) };
}

/** The benchmark of that name, if it has been run. */
export function benchmark<T>({ benchmarks }: Evidence, name: string): T | undefined {
  return benchmarks?.[name] as T | undefined;
}

async function readBenchmark(path: string): Promise<unknown> {
  const result = await readJson(path) as { format?: unknown } | null;
  if (result?.format === BENCHMARK_FORMAT) return result;
  throw new InputError(
    `${path} has benchmark format ${result?.format}, and this Lathe reads ${BENCHMARK_FORMAT}`,
  );
}

async function readBenchmarks() {
  const path = (name = "") => shippedPath("data", "benchmarks", name);
  const names = readdirSync(path()).filter((name) => name.endsWith(".json"));
  const entries = names.sort()
    .map(async (name) => [basename(name, ".json"), await readBenchmark(path(name))] as const);
  return Object.fromEntries(await Promise.all(entries));
}
