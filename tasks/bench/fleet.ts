import { Option } from "commander";
import { existsSync } from "node:fs";
import { readJson } from "../../lib/base/files.ts";
import { userPath } from "../../lib/base/paths.ts";
import { formatBytes } from "../../lib/base/units.ts";
import type { FleetBenchmark } from "../../lib/bench/fleet.ts";
import { benchCommand, publish, table, wholeNumber } from "../cli.ts";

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
    const { benchChoices, emptyBenchmark } = await import("../../lib/bench/fleet.ts");
    const { benchCoordination } = await import("../../lib/bench/fleet_coordination.ts");
    const kept = flags.only && flags.out && existsSync(userPath(flags.out))
      ? await readJson(userPath(flags.out)) as FleetBenchmark
      : {};
    const result: FleetBenchmark = {
      ...kept,
      ...emptyBenchmark(),
      ...flags.only === "coordination" ? {} : await benchChoices(flags.model, !!flags.remeasure),
    };
    if (flags.only !== "choices") {
      result.coordination = await benchCoordination(flags.jobs, flags.workers);
    }
    await publish(flags, result, asText);
  });

function asText({ coordination, results = [] }: FleetBenchmark): string {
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
