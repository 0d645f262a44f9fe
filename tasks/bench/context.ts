import { usableThreads } from "../../lib/host/limits.ts";
import { benchCommand, publish, table } from "../cli.ts";

export default benchCommand(
  "context",
  "time an ONNX decode step at contexts 64 and 512",
  "bench context",
)
  .argument("[model]", "a Hub id or a checkpoint folder", "openai-community/gpt2")
  .action(async (model, flags) => {
    const result = await (await import("../../lib/bench/context.ts")).benchContext(
      model,
      usableThreads(),
    );
    await publish(flags, result, ({ rows }) =>
      table([
        ["precision", "ms at 64", "ms at 512", "ratio"],
        ...rows.map((
          row,
        ) => [
          row.precision,
          ...[row.ms_at_64, row.ms_at_512, row.ratio].map((value) => value.toFixed(2)),
        ]),
      ]));
  });
