import { benchCommand, publish, table } from "../cli.ts";

export default benchCommand(
  "calibration",
  "show how calibration time grows with layers and text",
  "bench calibration",
)
  .action(async (flags) => {
    const result = await (await import("../../lib/bench/calibration.ts")).benchCalibration();
    await publish(
      flags,
      result,
      ({ rows }) =>
        table([
          ["layers", "tokens", "CPU seconds"],
          ...rows.map((row) => [row.layers, row.tokens, row.cpu_s].map(String)),
        ], 0),
    );
  });
