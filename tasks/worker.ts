import process from "node:process";
import { command, print, wholeNumber } from "./cli.ts";
import { accessFrom, addAccessFlags } from "./fleet_flags.ts";

const WEEK_S = 7 * 24 * 3600;

export default addAccessFlags(
  command("worker", "Run a fleet's jobs on this host", "worker --fleet nats://10.0.0.5:4222"),
  "the NATS server to take jobs from",
)
  .option("--name <text>", "shown in progress, and never stored (default: host name and pid)")
  .option("--lease <s>", "silence after which a job goes to another", wholeNumber(3, 3600), 20)
  .option("--job-timeout <s>", "stop a job that runs longer", wholeNumber(1, WEEK_S), 6 * 3600)
  .action(async (flags) => {
    const { work } = await import("../lib/fleet/worker.ts");
    const stopped = new AbortController();
    for (const name of ["SIGINT", "SIGTERM"]) {
      process.on(name, () => stopped.signal.aborted ? Deno.exit(1) : stopped.abort());
    }
    const summary = await work(accessFrom(flags), {
      name: flags.name?.slice(0, 100),
      leaseS: flags.lease,
      jobTimeoutS: flags.jobTimeout,
      signal: stopped.signal,
    });
    print(flags, summary, ({ name, completed }) => `${name} stopped. Jobs done: ${completed}`);
  });
