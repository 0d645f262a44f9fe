import { Option } from "commander";
import { existsSync } from "node:fs";

import { readJson } from "../../lib/base/files.ts";
import { userPath } from "../../lib/base/paths.ts";
import { formatPercent } from "../../lib/base/units.ts";
import { benchCommand, publish, table } from "../cli.ts";

export default benchCommand(
  "planner",
  "Score the GPU planner on GPUs that it has not seen, and time /recommend",
  "bench planner --out planner.json",
)
  .addOption(
    new Option("--only <part>", "run one part, and keep the other in --out").choices([
      "accuracy",
      "latency",
    ]),
  )
  .action(async (flags: { json?: boolean; out?: string; only?: string }) => {
    const { benchPlannerAccuracy, benchPlannerLatency } = await import(
      "../../lib/bench/planner.ts"
    );
    const { thisHost } = await import("../../lib/host/identity.ts");
    // Latency goes first, while the process is still cold.
    const latency = flags.only === "accuracy" ? undefined : await benchPlannerLatency();
    const accuracy = flags.only === "latency" ? undefined : benchPlannerAccuracy();
    const keep = flags.only && flags.out && existsSync(userPath(flags.out));
    const result = {
      format: 1,
      ...keep ? await readJson(userPath(flags.out!)) as object : {},
      ...latency && { hardware: thisHost(), recommend_latency: latency },
      ...accuracy,
    };
    await publish(flags, result, () => {
      const sections = [];
      if (accuracy) {
        const { by_gpu, held_out_gpu: all } = accuracy;
        const rows = [...by_gpu, { gpu_id: "all", ...all }].map((gpu) => [
          gpu.gpu_id,
          `${gpu.rows}`,
          ...[gpu.median_error, gpu.mean_error, gpu.interval_coverage!].map((v) =>
            formatPercent(v)
          ),
        ]);
        sections.push(
          table([["held out", "rows", "median error", "mean error", "in interval"], ...rows]),
          `Mean over GPU Perf Prophet's five GPUs: ${
            formatPercent(all.prophet_gpus_mean_of_mapes)
          }`,
        );
      }
      if (latency) {
        sections.push(
          `/recommend: median ${latency.median_ms} ms, 99th percentile ${latency.p99_ms} ms`,
        );
      }
      return sections.join("\n\n");
    });
  });
