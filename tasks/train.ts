import { existsSync } from "node:fs";
import { InputError } from "../lib/base/errors.ts";
import { homePath, userPath } from "../lib/base/paths.ts";
import { formatPercent } from "../lib/base/units.ts";
import { rounded } from "../lib/measure/footprint.ts";
import { rowsIn, shippedRows } from "../lib/measure/store.ts";
import { TARGETS } from "../lib/policy/cost_model.ts";
import { localPolicyPath, type Policy, trainedRows, writePolicy } from "../lib/policy/policy.ts";
import { trainPolicy } from "../lib/policy/train.ts";
import { command, print, table } from "./cli.ts";
import { addAccessFlags } from "./fleet_flags.ts";
import { gatherFromFleet } from "./fleet_runs.ts";

export default addAccessFlags(
  command("train", "Train the policy on shipped and local measurements", "train"),
  "first store the rows that wait at this NATS server",
)
  .argument("[measurements...]", "JSON Lines files or folders to use in place of the local ones")
  .option("--no-shipped", "leave out the measurements that come with Lathe")
  .option("--out <file>", "where to write the policy (default: where Lathe looks for it)")
  .action(async (given: string[], flags) => {
    if (flags.fleet !== undefined) await gatherFromFleet(flags);
    const startMs = performance.now();
    const local = [homePath("measurements")].filter((folder) => existsSync(folder));
    const policy = trainPolicy([
      ...flags.shipped ? await shippedRows() : [],
      ...await rowsIn(given.length ? given.map(userPath) : local),
    ]);
    if (!policy.hosts.length) {
      throw new InputError("There are no timings from a quiet host to train on: run `lathe sweep`");
    }
    const path = flags.out ? userPath(flags.out) : localPolicyPath();
    await writePolicy(path, policy);
    const result = {
      policy: policy.hash,
      path,
      rows: trainedRows(policy),
      hosts: policy.hosts.length,
      training_s: rounded((performance.now() - startMs) / 1000, 3),
      held_out: heldOutErrors(policy),
    };
    const percent = (share?: number) => share === undefined ? "unknown" : formatPercent(share);
    print(flags, result, ({ held_out, rows, training_s }) =>
      table([
        ["Runtime", "Target", "Shapes", "Median error", "p90 error"],
        ...held_out.map((each) => [
          each.runtime,
          each.target,
          String(each.shapes),
          percent(each.median_error),
          percent(each.p90_error),
        ]),
      ], 2) + `\nErrors are on model shapes held out whole.\n` +
      `Trained policy ${policy.hash} on ${rows} rows in ${training_s} s: ${path}`);
  });

function heldOutErrors({ runtimes }: Policy) {
  return Object.entries(runtimes).flatMap(([runtime, { shapes, models }]) =>
    TARGETS.map((target) => {
      const { median_error, p90_error } = models[target];
      return { runtime, target, shapes, median_error, p90_error };
    })
  );
}
