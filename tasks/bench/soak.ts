import { benchCommand, publish, table, wholeNumber } from "../cli.ts";

export default benchCommand(
  "soak",
  "Send mixed requests from many clients to a server on loopback, and abort a tenth",
  "bench soak --out soak.json",
)
  .argument("[targets...]", "what to serve (default: a tiny random model on both runtimes)")
  .option("--clients <n>", "clients at once", wholeNumber(1, 256), 64)
  .option("--requests <n>", "requests in all", wholeNumber(20, 100_000), 5000)
  .option("--threads <n>", "threads of the engine", wholeNumber(), 1)
  .action(async (targets: string[], flags) => {
    const { variantsToServe } = await import("../../lib/bench/serving_variants.ts");
    const { benchSoak } = await import("../../lib/bench/soak.ts");
    await using folder = await (await import("../../lib/base/testing.ts")).tempFolder();
    const tiny = await (await import("../../lib/model/testing.ts")).tinyCheckpoint(
      folder.path,
      "llama",
    );
    const variants = (await variantsToServe(targets, tiny, "f32")).map((variant) =>
      targets.length ? variant : { ...variant, model: "a two-layer llama with random weights" }
    );
    const { clients, requests, threads } = flags;
    const result = await benchSoak(variants, { clients, requests, threads });
    await publish(flags, result, ({ rows }) =>
      table([
        [
          "runtime",
          "completed",
          "aborted",
          "refused",
          "5xx",
          "lost",
          "health p99 ms",
          "memory growth",
        ],
        ...rows.map((row) =>
          [
            row.runtime,
            row.completed,
            row.aborted,
            row.refused,
            row.server_errors,
            row.lost,
            row.health.p99_ms,
            row.memory_growth,
          ].map(String)
        ),
      ]));
  });
