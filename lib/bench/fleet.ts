import { join } from "node:path";
import { InputError } from "../base/errors.ts";
import { tempFolder } from "../base/testing.ts";
import { optimizeFleet } from "../fleet/optimize.ts";
import { denoLine, LocalServer, Spawned } from "../fleet/testing.ts";
import { type Host, thisHost } from "../host/identity.ts";
import { allowedCpus } from "../host/limits.ts";
import type { Options } from "../optimize/options.ts";
import type { Result } from "../optimize/result.ts";
import type { Coordination } from "./fleet_coordination.ts";

export interface FleetBenchmark {
  format: 1;
  hardware: Host;
  coordination?: Coordination;
  /** What was asked of `optimize --fleet`, and its result under each CPU mask. */
  options?: Options;
  results?: Result[];
}

export function emptyBenchmark(): FleetBenchmark {
  if (Deno.build.os !== "linux") throw new InputError("This benchmark needs Linux");
  return { format: 1, hardware: thisHost() };
}

/** This machine as two kinds of host: all of its CPUs, and one. They take turns, as they overlap. */
export async function benchChoices(model: string, remeasure: boolean) {
  const cpus = allowedCpus() ?? [];
  if (cpus.length < 2) throw new InputError("This benchmark needs two CPUs");
  const options: Options = { models: [model], method: "nearest", max_builds: 2, max_tokens: 1024 };
  await using folder = await tempFolder();
  await using server = await LocalServer.start(folder.path);
  const results: Result[] = [];
  for (const mask of [cpus.join(), String(cpus[0])]) {
    const line = denoLine(join("tasks", "main.ts"), "worker", "--fleet", server.url);
    await using worker = new Spawned(["taskset", "-c", mask, ...line, "--name", `CPUs ${mask}`]);
    await worker.says(/is ready/);
    const choice = await optimizeFleet({ ...options, remeasure }, { url: server.url });
    results.push(...choice.results.map(withoutPaths));
  }
  return { options, results };
}

function withoutPaths(result: Result): Result {
  return JSON.parse(
    JSON.stringify(result),
    (key, value) => key === "path" || key === "report" ? null : value,
  );
}
