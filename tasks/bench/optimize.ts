import { existsSync, readdirSync } from "node:fs";
import { basename } from "node:path";
import { homePath } from "../../lib/base/paths.ts";
import { formatBytes } from "../../lib/base/units.ts";
import type { MainJobResult } from "../../lib/site/benchmarks.ts";
import { benchCommand, publish } from "../cli.ts";
import { timedRun } from "./shared/timed_run.ts";

export default benchCommand(
  "optimize",
  "time the main job and its repeat; an empty LATHE_HOME stands for a new machine",
  "bench optimize -- --objective oes",
)
  .argument("[arguments...]", "for optimize, after --")
  .action(async (args, flags) => {
    await publish(
      flags,
      await benchMainJob(args),
      ({ wall_s, repeat_wall_s, peak_memory_bytes: peak, result }) =>
        [
          `${wall_s} s${peak ? ` in ${formatBytes(peak)}` : ""}, and ${repeat_wall_s} s again`,
          ...result.reasons,
        ].join("\n"),
    );
  });

/** Runs `lathe optimize` as a user would, twice. */
async function benchMainJob(args: string[]): Promise<MainJobResult> {
  const fresh = !existsSync(homePath()) || !readdirSync(homePath()).length;
  const [first, repeat] = [await timedRun("optimize", args), await timedRun("optimize", args)];
  const result = JSON.parse(
    first.stdout,
    (key, value) => value && (key === "path" || key === "report") ? basename(value) : value,
  );
  return {
    arguments: args,
    fresh,
    wall_s: first.seconds,
    repeat_wall_s: repeat.seconds,
    peak_memory_bytes: first.peakBytes || null,
    result,
  };
}
