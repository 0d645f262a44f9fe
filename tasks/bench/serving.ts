import { benchCommand, publish, table, wholeNumber } from "../cli.ts";

export default benchCommand(
  "serving",
  "Time the server's start, its cost a token, schemas, preemption and speculation",
  "bench serving --out serving.json",
)
  .argument("[targets...]", "what to serve (default: DistilGPT-2 in q4 on both runtimes)")
  .option("--rounds <n>", "turns that each side takes", wholeNumber(), 5)
  .action(async (targets: string[], flags) => {
    const { variantsToServe } = await import("../../lib/bench/serving_variants.ts");
    const { benchServing } = await import("../../lib/bench/serving.ts");
    const result = await benchServing(await variantsToServe(targets), flags.rounds);
    await publish(flags, result, ({ rows }) =>
      table([
        ["runtime", "start s", "ms/token", "+ schema", "busy/idle first token", "speculation"],
        ...rows.map((row) =>
          [
            row.runtime,
            row.start_s,
            row.overhead.outside_step_ms_per_token,
            row.overhead.schema_adds_ms_per_token,
            row.preemption.map(({ ratio }) => ratio).join(", "),
            row.speculation.map(({ speedup }) => speedup).join(", "),
          ].map(String)
        ),
      ]));
  });
