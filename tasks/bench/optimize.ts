import { formatBytes } from "../../lib/base/units.ts";
import { benchCommand, publish } from "../cli.ts";

export default benchCommand(
  "optimize",
  "time the main job and its repeat; an empty LATHE_HOME stands for a new machine",
  "bench optimize -- --objective oes",
)
  .argument("[arguments...]", "for optimize, after --")
  .action(async (args, flags) => {
    const result = await (await import("../../lib/bench/main_job.ts")).benchMainJob(args);
    await publish(
      flags,
      result,
      ({ wall_s, repeat_wall_s, peak_memory_bytes: peak, result }) =>
        [
          `${wall_s} s${peak ? ` in ${formatBytes(peak)}` : ""}, and ${repeat_wall_s} s again`,
          ...result.reasons,
        ].join("\n"),
    );
  });
