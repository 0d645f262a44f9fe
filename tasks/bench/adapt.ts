import { benchCommand, publish, table, wholeNumber } from "../cli.ts";

export default benchCommand(
  "adapt",
  "Compare serve --adapt with a fixed server while another process hogs a core",
  "bench adapt --out adapt.json",
)
  .argument("[targets...]", "what to serve (default: DistilGPT-2 in q4 on both runtimes)")
  .option("--choice", "also serve the last choice, which may move to another variant")
  .option("--busy-s <n>", "how long the core is hogged", wholeNumber(3, 600), 15)
  .action(async (targets: string[], flags) => {
    const { variantsToServe } = await import("../../lib/bench/serving_variants.ts");
    const { benchAdapt } = await import("../../lib/bench/adapt.ts");
    const result = await benchAdapt(await variantsToServe(targets), flags.busyS, flags.choice);
    await publish(flags, result, ({ rows }) =>
      table([
        ["served", "fixed tokens/s", "adapting", "ratio", "changes", "dropped"],
        ...rows.map((row) =>
          [
            `${row.runtime} ${row.precision}`,
            row.fixed.settled_tokens_per_s,
            row.adapting.settled_tokens_per_s,
            row.speedup,
            row.adapting.changes.length,
            row.adapting.dropped,
          ].map(String)
        ),
      ]));
  });
