import { Option } from "commander";
import { InputError } from "../../lib/base/errors.ts";
import { tempFolder } from "../../lib/base/testing.ts";
import { formatBytes } from "../../lib/base/units.ts";
import { optimizeFleet } from "../../lib/fleet/optimize.ts";
import { denoLine, LocalServer, Spawned } from "../../lib/fleet/testing.ts";
import { thisHost } from "../../lib/host/identity.ts";
import { allowedCpus } from "../../lib/host/limits.ts";
import type { Options } from "../../lib/optimize/options.ts";
import type { Result } from "../../lib/optimize/result.ts";
import type { FleetResult } from "../../lib/site/benchmarks.ts";
import { benchCommand, keptParts, publish, table, wholeNumber } from "../cli.ts";
import { benchCoordination } from "./fleet/coordination.ts";

export default benchCommand(
  "fleet",
  "Time a fleet's coordination, and optimize under two CPU masks. Needs Linux and nats-server",
  "bench fleet --only coordination --out fleet.json",
)
  .addOption(
    new Option("--only <part>", "and keep the other part of the --out file")
      .choices(["coordination", "choices"]),
  )
  .option("--jobs <n>", "jobs that do no work", wholeNumber(10, 100_000), 10_000)
  .option("--workers <n>", "worker processes", wholeNumber(1, 200), 20)
  .option("--model <name>", "to optimize", "distilbert/distilgpt2")
  .option("--remeasure", "time the variants again")
  .action(async (flags) => {
    if (Deno.build.os !== "linux") throw new InputError("This benchmark needs Linux");
    const result: FleetResult = {
      ...await keptParts(flags),
      ...flags.only === "coordination" ? {} : await benchChoices(flags.model, !!flags.remeasure),
    };
    if (flags.only !== "choices") {
      result.coordination = await benchCoordination(flags.jobs, flags.workers);
    }
    await publish(flags, { ...result, hardware: thisHost() }, asText);
  });

function asText({ coordination, results = [] }: FleetResult): string {
  const choices = results.map(({ host, choice }) =>
    `Threads ${host.threads}: ${choice?.runtime} ${choice?.precision}, ` +
    `${choice?.measured?.decode_ms_per_token} ms a token`
  );
  if (!coordination) return choices.join("\n");
  const runs = (["one_worker", "queue", "sweep"] as const).map((name) => {
    const { jobs, missing, twice, wall_ms_per_job, cpu_ms_per_job } = coordination[name];
    return [name, jobs, missing, twice, wall_ms_per_job, cpu_ms_per_job.all].map(String);
  });
  const memory = coordination.resident_bytes.map(({ jobs, coordinator, server, workers }) => [
    String(jobs),
    ...[coordinator, server, workers].map(formatBytes),
  ]);
  return [
    table([["Run", "Jobs", "Missing", "Twice", "Wall ms/job", "CPU ms/job"], ...runs]),
    table([["Jobs done", "Coordinator", "Server", "Workers"], ...memory]),
    ...choices,
  ].join("\n\n");
}

/** This machine as two kinds of host: all of its CPUs, and one. They take turns, as they overlap. */
async function benchChoices(model: string, remeasure: boolean) {
  const cpus = allowedCpus() ?? [];
  if (cpus.length < 2) throw new InputError("This benchmark needs two CPUs");
  const options: Options = { models: [model], method: "nearest", max_builds: 2, max_tokens: 1024 };
  await using folder = await tempFolder();
  await using server = await LocalServer.start(folder.path);
  const results: Result[] = [];
  for (const mask of [cpus.join(), String(cpus[0])]) {
    const line = denoLine("tasks/main.ts", "worker", "--fleet", server.url);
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
