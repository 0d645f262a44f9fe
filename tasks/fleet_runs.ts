// What `--fleet` makes of each command. NATS loads only inside these functions.
import type { OptionValues as Flags } from "commander";
import { InputError } from "../lib/base/errors.ts";
import { userPath } from "../lib/base/paths.ts";
import { warn } from "../lib/base/progress.ts";
import type { FileStore } from "../lib/fleet/file_store.ts";
import type { Task } from "../lib/fleet/messages.ts";
import { exportRows, storePath } from "../lib/measure/store.ts";
import type { Job } from "../lib/optimize/job.ts";
import type { Options } from "../lib/optimize/options.ts";
import type { SweepResult } from "../lib/optimize/sweep.ts";
import type { Result } from "../lib/optimize/result.ts";
import { LIMIT_MISSED, print } from "./cli.ts";
import { accessFrom } from "./fleet_flags.ts";

export async function sweepOnFleet(
  jobs: Job[],
  flags: Flags,
  asText: (result: SweepResult) => string,
): Promise<void> {
  if (flags.prepareOnly) {
    throw new InputError("--prepare-only builds for one machine: leave it out with --fleet");
  }
  const { sweepFleet, sweepTasks } = await import("../lib/fleet/sweep.ts");
  if (flags.fleetCancel) return await cancel(flags, (files) => sweepTasks(jobs, files));
  const { describeKind } = await import("../lib/fleet/roster.ts");
  const { maxJobs, retimeBusy, timeLimit: timeLimitS } = flags;
  const result = await sweepFleet(jobs, fleetFrom(flags), { maxJobs, retimeBusy, timeLimitS });
  if (flags.out) await exportRows(result.rows, userPath(flags.out));
  print(
    flags,
    result,
    ({ hosts, rows, failures }) =>
      hosts.map(({ key, host, ...counts }) =>
        `${host ? describeKind(host) : key}\n` + asText({
          ...counts,
          path: storePath(key),
          rows: rows.filter((row) => row.host.key === key),
          failures: failures.filter((failure) => failure.host === key),
        })
      ).join("\n\n"),
  );
  if (result.failures.length || result.hosts.some(({ stranded }) => stranded)) Deno.exitCode = 1;
}

export async function optimizeOnFleet(
  options: Options,
  flags: Flags,
  asText: (result: Result) => string,
): Promise<void> {
  const { optimizeFleet, optimizeTask } = await import("../lib/fleet/optimize.ts");
  if (flags.fleetCancel) {
    return await cancel(flags, async (files) => [await optimizeTask(options, files)]);
  }
  const { describeKind } = await import("../lib/fleet/roster.ts");
  const choice = await optimizeFleet(options, fleetFrom(flags));
  print(flags, choice, ({ results, report }) =>
    [
      ...results.map((each) => `${describeKind(each.host)}, on ${each.worker}\n${asText(each)}`),
      `comparison  ${report}`,
    ].join("\n\n"));
  for (const { host, warnings, infeasibility } of choice.results) {
    for (const warning of warnings) warn(`${describeKind(host)}: ${warning}`);
    if (!infeasibility) continue;
    console.error(`error: ${describeKind(host)}: ${infeasibility.message}`);
    Deno.exitCode = LIMIT_MISSED;
  }
  for (const { description, error } of choice.failures) {
    console.error(`error: ${description}: ${error}`);
    Deno.exitCode = 1;
  }
}

export async function gatherFromFleet(flags: Flags): Promise<void> {
  await (await import("../lib/fleet/merge.ts")).gatherRows(accessFrom(flags));
}

async function cancel(flags: Flags, tasksOf: (files: FileStore) => Promise<Task[]>): Promise<void> {
  const { cancel } = await import("../lib/fleet/task_set.ts");
  const cancelled = await cancel(fleetFrom(flags), tasksOf);
  print(flags, { cancelled }, () => `Jobs taken off the queue: ${cancelled}`);
}

function fleetFrom(flags: Flags) {
  return { ...accessFrom(flags), waitS: flags.fleetWait };
}
